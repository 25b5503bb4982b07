//! Making an installer of this sealift, and being started by one.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::builder::{ArgPredicate, OsStr};
use sealift_image::bundle::Installer;
use sealift_image::oci::Descriptor;
use sealift_image::report::Reporter;
use sealift_image::{Context, Error, Image, Platform, Reference, Result, Store};

/// An installer's script puts this and its own path before the user's arguments.
const FLAG: &str = "--from-installer";

/// Takes this binary, and `sealift-linux-<arch>` beside it for the images' other architectures.
pub(crate) fn of(
    store: &Store,
    images: &[(Reference, Descriptor)],
    reporter: &Reporter,
) -> Result<Installer> {
    let own = std::env::current_exe().context("cannot find sealift's own file")?;
    let mut binaries = BTreeMap::new();
    for (name, root) in images {
        for Platform { architecture, .. } in
            Image::open_all(store, root)?.iter().map(|it| &it.platform)
        {
            let path = match own.with_file_name(format!("sealift-linux-{architecture}")) {
                _ if *architecture == Platform::local().architecture => "/proc/self/exe".into(),
                beside if beside.exists() => beside,
                beside => {
                    let problem = format!(
                        "{name} is for {architecture}, and there is no {}",
                        beside.display()
                    );
                    return Err(Error::input(problem).with_help(
                        "install sealift from a release archive, or choose one --platform",
                    ));
                }
            };
            binaries.insert(architecture.clone(), path);
        }
    }
    Installer::new(&binaries, reporter)
}

/// Gives the installer that started this process, if one did, and leaves the command line that
/// the user typed.
pub(crate) fn take_from(words: &mut Vec<OsString>) -> Option<PathBuf> {
    if words.len() < 3 || words[1] != FLAG {
        return None;
    }
    words.drain(..2);
    if words.len() == 1 {
        words.push("guide".into());
    }
    Some(words[0].clone().into())
}

/// Makes `installer` the image of each command that takes a bundle in place of one.
pub(crate) fn as_default_image(mut program: clap::Command, installer: &Path) -> clap::Command {
    let places = [
        ("run", "images"),
        ("preflight", "images"),
        ("upgrade", "images"),
        ("stage", "image"),
        ("adopt", "image"),
        ("load", "input"),
    ];
    for (command, argument) in places {
        let default = |it: clap::Arg| {
            let it =
                it.required(false).default_value(OsStr::from(installer.as_os_str().to_owned()));
            match command {
                "run" | "preflight" => it.default_value_if("image", ArgPredicate::IsPresent, None),
                _ => it,
            }
        };
        // `mut_arg` would move the argument behind the others.
        let set = |it: clap::Arg| if it.get_id() == argument { default(it) } else { it };
        program = program.mut_subcommand(command, |it| it.mut_args(set));
    }
    program
}
