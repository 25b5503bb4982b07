//! Images that sealer or sealos made, read as a [`Description`].

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::description::{Action, Application, Capability, Launch};
use crate::oci::{self, Settings};
use crate::{Description, Error, ImageContent, Result, TreePath};

const SEALER: &str = "sealer.image.extension";
/// The label by which sealos tells a base from an application.
pub const SEALOS_TYPE: &str = "sealos.io.type";
/// Where both keep container images: the storage of a distribution registry.
pub const REGISTRY: &str = "registry/docker/registry/v2";

/// The tool that made an image, or the base that it was built on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Maker {
    Sealer,
    Sealos,
}

impl ImageContent {
    pub fn maker(&self) -> Option<Maker> {
        if self.annotations.contains_key(SEALER) {
            return Some(Maker::Sealer);
        }
        self.labels.keys().any(|key| key.contains("sealos.io")).then_some(Maker::Sealos)
    }
}

#[derive(Deserialize)]
struct Extension {
    applications: Option<Vec<App>>,
    launch: Option<LaunchList>,
}

#[derive(Default, Deserialize)]
struct LaunchList {
    cmds: Option<Vec<String>>,
    app_names: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct App {
    name: String,
    #[serde(rename = "type", default)]
    kind: String,
    files: Option<Vec<String>>,
    env: Option<BTreeMap<String, String>>,
    cmds: Option<Vec<String>>,
}

/// An application image of sealos's has no mark, so any image that is not sealer's is read as one.
pub(crate) fn describe(image: &ImageContent, config: &Settings) -> Result<Description> {
    let Some(json) = image.annotations.get(SEALER) else {
        let words = config.entrypoint.iter().chain(&config.cmd);
        let commands = words.filter(|word| !["", "/bin/sh", "-c"].contains(&word.as_str()));
        let launch = commands.map(|text| Launch::Command(references_to_shell(text, &image.env)));
        return Ok(Description { launch: launch.collect(), ..Description::default() });
    };
    let Extension { applications, launch } =
        oci::parse(json.as_bytes(), format_args!("the annotation {SEALER}"))?;
    let applications = applications.into_iter().flatten().map(|app| application(image, app));
    let LaunchList { cmds, app_names } = launch.unwrap_or_default();
    let launch = match cmds.filter(|cmds| !cmds.is_empty()) {
        Some(cmds) => cmds.into_iter().map(Launch::Command).collect(),
        None => app_names.into_iter().flatten().map(Launch::Application).collect(),
    };
    Ok(Description {
        applications: applications.collect::<Result<_>>()?,
        launch,
        ..Description::default()
    })
}

fn application(image: &ImageContent, app: App) -> Result<Application> {
    let App { name, kind, files, env, cmds } = app;
    let folder = TreePath::new(format!("application/apps/{name}"))?;
    let files = files.iter().flatten().map(|file| folder.join(file));
    let actions = match (cmds.filter(|words| !words.is_empty()), kind.as_str()) {
        (Some(words), _) => vec![Action::Command(words.join(" "))],
        (None, "helm") => vec![Action::Chart(folder.clone())],
        (None, "shell") => files.map(|path| path.map(Action::Script)).collect::<Result<_>>()?,
        (None, _) => files.map(|path| path.map(Action::Manifest)).collect::<Result<_>>()?,
    };
    let provides = [Capability::Cni, Capability::Csi]
        .into_iter()
        .find(|&capability| image.labels.contains_key(&capability_label(capability, &name)));
    Ok(Application {
        name,
        folder,
        actions,
        env: env.unwrap_or_default(),
        namespace: None,
        provides,
    })
}

/// The label by which sealer says what an application provides.
pub fn capability_label(capability: Capability, application: &str) -> String {
    let kind = if capability == Capability::Cni { "cni" } else { "csi" };
    format!("cluster.alpha.sealer.io/kube-{kind}-{application}")
}

/// Refuses the config of an image that sealer 0.8 or older made.
pub(crate) fn refuse_old(config: &[u8]) -> Result<()> {
    let config: serde_json::Value = serde_json::from_slice(config).unwrap_or_default();
    let is_old = config["rootfs"].is_null() && config["spec"]["layers"].is_array();
    if is_old { Err(old_format()) } else { Ok(()) }
}

pub(crate) fn old_format() -> Error {
    Error::failed("sealer 0.8 or older made it, and its images are not OCI's")
        .with_help("build the image again from its Kubefile with `sealift build`")
}

/// Turns sealos's `$(NAME)` into the shell's `${NAME}`, so that a value is never run as code.
/// A name that is neither in `env` nor in capitals is a program, as in `$(hostname)`.
pub fn references_to_shell(text: &str, env: &BTreeMap<String, String>) -> String {
    let (mut out, mut rest, mut quote) = (String::new(), text, None);
    while let Some(c) = rest.chars().next() {
        let reference = rest.strip_prefix("$(").and_then(|after| {
            let (name, after) =
                after.split_at(after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?);
            let capitals = name.starts_with(|c: char| c.is_ascii_uppercase())
                && !name.contains(|c: char| c.is_ascii_lowercase());
            Some((name, after.strip_prefix(')')?)).filter(|_| capitals || env.contains_key(name))
        });
        if let Some((name, after)) = reference {
            let (open, close) = if quote == Some('\'') { ("'\"", "\"'") } else { ("", "") };
            out.extend([open, "${", name, "}", close]);
            rest = after;
            continue;
        }
        let mut length = c.len_utf8();
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (None, '"' | '\'') => quote = Some(c),
            (None | Some('"'), '\\') => {
                length += rest[1..].chars().next().map_or(0, char::len_utf8)
            }
            _ => {}
        }
        out.push_str(&rest[..length]);
        rest = &rest[length..];
    }
    out
}
