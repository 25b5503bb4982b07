//! What all dialects are compiled to. Variables are expanded by now.

use std::collections::BTreeMap;
use std::str::FromStr;

use sealift_image::description::{Capability, Diagnostic, HostPartKind};
use sealift_image::{Digest, Error, Input, Platform, Reference, Result};

use super::Word;

#[derive(Debug)]
pub(crate) enum Step {
    Copy(Copy),
    Run(Run),
    Folder(String),
    Env(String, String),
    Label(String, String),
    Image {
        name: Reference,
        from: Option<ImageSource>,
    },
    /// Neither bundles this container image nor warns of it.
    IgnoreImage(Word),
    Input {
        input: Input,
        sample: Option<String>,
    },
    /// Accepts the warnings about completeness that have this subject.
    Reviewed(Word),
    App(App),
    AppCommand {
        name: Word,
        command: String,
    },
    AppEnv {
        name: Word,
        env: Vec<(String, String)>,
    },
    HostPart(Part),
    PreflightCheck(Diagnostic),
    Collector(Diagnostic),
    /// Drops what the base would launch.
    ForgetLaunch,
    LaunchApp(Word),
    LaunchCommand(String),
    KubeVersion(String),
    Packages {
        source: Copy,
        systems: Vec<String>,
        platform: Option<Platform>,
        install: Vec<Word>,
    },
    Warning(String),
}

#[derive(Debug)]
pub(crate) struct App {
    pub(crate) name: Word,
    pub(crate) sources: Vec<Word>,
    /// The stage that has the sources, if not the context.
    pub(crate) from: Option<Word>,
    pub(crate) namespace: Option<String>,
    pub(crate) provides: Option<Capability>,
    pub(crate) chart: ChartFlags,
}

/// helm's own flags, with its meanings.
#[derive(Debug, Default)]
pub(crate) struct ChartFlags {
    /// The URL of a chart repository, of whose charts the first source names one.
    pub(crate) repo: Option<Word>,
    pub(crate) version: Option<Word>,
    pub(crate) skip_schema_validation: bool,
}

/// A static pod or a service.
#[derive(Debug)]
pub(crate) struct Part {
    pub(crate) name: Word,
    pub(crate) kind: HostPartKind,
    pub(crate) sources: Vec<Word>,
    pub(crate) from: Option<Word>,
    pub(crate) roles: Vec<String>,
    pub(crate) after_launch: bool,
}

#[derive(Debug)]
pub(crate) struct Copy {
    pub(crate) sources: Vec<Word>,
    pub(crate) destination: Word,
    pub(crate) rules: Rules,
    /// A stage or an image, instead of the context.
    pub(crate) from: Option<Word>,
    pub(crate) mode: Option<u32>,
    pub(crate) checksum: Option<Checksum>,
    /// Whether to unpack tar archives. `None` is ADD's habit: local ones, and no downloads.
    pub(crate) unpack: Option<bool>,
    /// A source that matches nothing is no fault.
    pub(crate) optional: bool,
    /// The text of each source that is a here-document, by its name.
    pub(crate) heredocs: BTreeMap<String, String>,
}

impl Copy {
    /// From the context or the network into `folder`, by Docker's rules and with no flags.
    pub(crate) fn into_folder(sources: Vec<Word>, folder: Word) -> Self {
        Self {
            sources,
            destination: folder.with(format!("{}/", folder.text)),
            rules: Rules::Docker,
            from: None,
            mode: None,
            checksum: None,
            unpack: Some(false),
            optional: false,
            heredocs: BTreeMap::new(),
        }
    }
}

/// Where COPY puts what it copies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rules {
    /// The destination is a folder, and sources keep their names.
    Old,
    /// A folder's content is copied, and the destination may name a file.
    Docker,
    /// The dialect is unknown, which is fine as long as both give the same.
    Either,
}

#[derive(Debug)]
pub(crate) enum Checksum {
    Digest(Digest),
    /// The URL of a file of checksums.
    File(String),
}

#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) command: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) folder: String,
    pub(crate) network: bool,
    /// Whether the programs are the build machine's. `None`: only if the image has no shell.
    pub(crate) machine_programs: Option<bool>,
}

/// Where IMAGE takes a container image from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum ImageSource {
    Registry(Reference),
    /// A layout's folder or an archive, in the context.
    Archive {
        path: String,
        tag: Option<String>,
    },
}

impl FromStr for ImageSource {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some(name) = text.strip_prefix("docker://") {
            return name.parse().map(Self::Registry);
        }
        let mut parts = text.splitn(3, ':');
        match (parts.next(), parts.next()) {
            (Some("oci" | "oci-archive" | "docker-archive"), Some(path)) if !path.is_empty() => {
                Ok(Self::Archive { path: path.into(), tag: parts.next().map(Into::into) })
            }
            _ => Err(Error::input(format!("{text:?} is not a source of a container image"))
                .with_help(
                    "write docker://NAME, oci:FOLDER:TAG, oci-archive:FILE or docker-archive:FILE",
                )),
        }
    }
}
