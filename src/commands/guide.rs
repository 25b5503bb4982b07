//! An installer's questions, for an operator who has never used sealift.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use sealift_image::oci::Descriptor;
use sealift_image::report::Size;
use sealift_image::signature::{self, PublicKey};
use sealift_image::{Context, Error, Image, Reference, Result, Source, Store, bundle};
use sealift_runtime::{ClusterFile, HostSpec, Name, Operator, ReadOptions, Role, parse_addresses};

use super::images::Summary;
use super::{run, upgrade};
use crate::app::App;
use crate::ui::{self, printable, prompt};

type Images = [(Reference, Descriptor)];

pub(super) fn run(app: &App) -> Result<()> {
    let installer = app.installer().ok_or_else(|| {
        Error::input("only an installer runs this")
            .with_help("`sealift save --installer` makes one")
    })?;
    let name = installer.file_name().unwrap_or_default().display();
    if !app.can_ask() {
        return Err(Error::input("there is no terminal to ask on")
            .with_help(format!("give a command, as in `./{name} run --masters 10.0.0.11`")));
    }
    let (store, home) = (app.store()?, app.home()?);
    let images = bundle::load(&store, installer, &app.reporter)?;
    say(&format!("\n{name} holds:"));
    for (name, root) in &images {
        say(&describe(&store, name, root)?);
    }
    say("\nPress Enter to take the answer in [brackets], or Ctrl-C to stop.");
    let known = Operator::only_known(&home).map_or("my-cluster".into(), |it| it.to_string());
    let cluster: Name = ask("Name of the cluster", &known, str::parse)?;

    let mut words: Vec<OsString> = vec!["--cluster".into(), cluster.to_string().into()];
    let mut is_upgrade = false;
    if let Some(installed) = Operator::installed(&home, &cluster)? {
        say(&format!("Cluster {cluster} has {installed}."));
        is_upgrade = images
            .iter()
            .any(|(_, root)| installed.images.iter().all(|it| it.digest != root.digest));
        words.extend(images.iter().map(|(name, _)| name.to_string().into()));
    } else {
        words.extend(
            ask_key(&store, &images)?.into_iter().flat_map(|key| ["--key".into(), key.into()]),
        );
        words.extend(["--file".into(), clusterfile(&store, &images, &cluster)?.into()]);
    }
    words.extend(ask_password()?);
    if is_upgrade {
        let mut args: upgrade::Args = parse(words)?;
        args.how.question = Some("The hosts passed the checks. Upgrade now?".into());
        upgrade::run(args, app)?;
    } else {
        let mut args: run::Args = parse(words)?;
        args.how.question = Some("The hosts passed the checks. Install now?".into());
        run::run(args, app)?;
    }
    say(&format!("\n{name} takes every command of sealift: try `status`, or `--help`."));
    Ok(())
}

fn describe(store: &Store, name: &Reference, root: &Descriptor) -> Result<String> {
    let summary = Summary::of(store, name.to_string(), root)?;
    let mut facts = vec![summary.platforms.join(", "), Size(summary.size).to_string()];
    facts.extend(summary.kubernetes_version.map(|version| format!("Kubernetes {version}")));
    facts.push(if summary.signed { "signed" } else { "not signed" }.into());
    let mut text = format!("  {name} ({})\n    {}", root.digest.short(), facts.join(", "));
    for image in Image::open_all(store, root)?.iter().take(1) {
        text.extend(
            image
                .description
                .applications
                .iter()
                .map(|it| format!("\n    application {}", it.name)),
        );
    }
    Ok(text)
}

fn ask_key(store: &Store, images: &Images) -> Result<Option<PathBuf>> {
    let signatures = images.iter().map(|(_, root)| store.signatures(root.digest));
    let signatures = signatures.collect::<Result<Vec<_>>>()?;
    if signatures.iter().all(Vec::is_empty) {
        return Ok(None);
    }
    ask("File with the vendor's public key (Enter: do not check)", "", |answer| {
        let Some(path) = path_in(answer)? else { return Ok(None) };
        let key = PublicKey::read(&path)?;
        for (name, root) in images {
            signature::verify(store, root, &key).with_context(|| format!("cannot trust {name}"))?;
        }
        Ok(Some(path))
    })
}

/// It is kept out of the Clusterfile.
fn ask_password() -> Result<Option<OsString>> {
    let password = prompt::line("Password for SSH and sudo (Enter: use only keys)", true)?;
    Ok((!password.is_empty()).then(|| format!("--passwd={password}").into()))
}

/// Gives the file of an earlier attempt, or one that is written from the answers.
fn clusterfile(store: &Store, images: &Images, cluster: &Name) -> Result<PathBuf> {
    let mut file = ClusterFile::default();
    file.name = Some(cluster.clone());
    file.images = images.iter().map(|(name, _)| name.to_string()).collect();
    // The working directory may be the installer's read-only medium.
    let is_writable = rustix::fs::access(".", rustix::fs::Access::WRITE_OK).is_ok();
    let usual =
        std::env::home_dir().filter(|_| !is_writable).unwrap_or_default().join("Clusterfile");
    if usual.exists() {
        let shown = usual.display();
        match ClusterFile::read(std::slice::from_ref(&usual), &ReadOptions::default()) {
            Err(error) => say(&format!("{shown} is not used: {error}")),
            Ok(other) if other.name != file.name || other.images != file.images => {
                say(&format!("{shown} is not used: it is for another cluster or image."));
            }
            Ok(_) if ask(&format!("Use the answers in {shown}?"), "yes", is_yes)? => {
                return Ok(usual);
            }
            Ok(_) => {}
        }
    }

    say("Give hosts as addresses or ranges: 10.0.0.11,10.0.0.21-10.0.0.23");
    for (role, question) in
        [(Role::Master, "Control-plane hosts"), (Role::Node, "Workers (Enter: none)")]
    {
        let hosts = &mut file.cluster.hosts;
        let addresses = ask(question, "", |answer| {
            let addresses = parse_addresses(answer)?;
            match hosts.iter().find(|host| addresses.contains(&host.address)) {
                Some(host) => {
                    Err(Error::input(format!("{} is a control-plane host", host.address)))
                }
                None if addresses.is_empty() && hosts.is_empty() => {
                    Err(Error::input("name at least one"))
                }
                None => Ok(addresses),
            }
        })?;
        hosts.extend(addresses.into_iter().map(|address| HostSpec::new(address, role)));
    }
    file.cluster.ssh.user =
        Some(ask("SSH user, root or one with sudo", "root", |it| Ok(it.into()))?);
    file.cluster.ssh.key_file = ask("SSH private key (Enter: those in ~/.ssh)", "", |answer| {
        let path = path_in(answer)?;
        path.iter().try_for_each(|it| {
            File::open(it).map(drop).with_context(|| format!("cannot read {answer}"))
        })?;
        Ok(path)
    })?;
    // `run` asks for the secret ones, which the cluster remembers.
    for (_, root) in images {
        let platforms = Image::open_all(store, root)?;
        for input in
            platforms.iter().take(1).flat_map(|it| &it.description.inputs).filter(|it| !it.secret)
        {
            let question = format!("{} ({})", input.name, input.description);
            let default = input.default.as_deref().unwrap_or_default();
            let value = ask(&question, default, |it| input.check(it).map(|()| it.to_owned()))?;
            if input.default.as_ref() != Some(&value) {
                file.cluster.inputs.give(&input.name, &value)?;
            }
        }
    }

    let text = file.to_yaml()?;
    let free = if usual.exists() { String::new() } else { usual.display().to_string() };
    ask("New file to keep these answers in", &free, |answer| {
        let path = path_in(answer)?.ok_or_else(|| Error::input("name a file"))?;
        write_new(&path, &text).with_context(|| format!("cannot write {answer}"))?;
        Ok(path)
    })
}

fn write_new(path: &Path, text: &str) -> std::io::Result<()> {
    let mut file = File::create_new(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}

fn ask<T>(question: &str, default: &str, mut parse: impl FnMut(&str) -> Result<T>) -> Result<T> {
    let shown =
        if default.is_empty() { question.into() } else { format!("{question} [{default}]") };
    prompt::until_valid(|| match prompt::line(&printable(&shown), false)?.trim() {
        "" => parse(default),
        answer => parse(answer),
    })
}

fn is_yes(answer: &str) -> Result<bool> {
    match answer.to_lowercase().as_str() {
        "y" | "yes" => Ok(true),
        "n" | "no" => Ok(false),
        _ => Err(Error::input("answer yes or no")),
    }
}

/// No shell has expanded `~`.
fn path_in(answer: &str) -> Result<Option<PathBuf>> {
    if answer.is_empty() {
        return Ok(None);
    }
    let in_home = answer.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    Ok(Some(std::path::absolute(in_home.unwrap_or_else(|| answer.into()))?))
}

/// The answers are flags of a command, so that its defaults and environment variables apply.
fn parse<A: clap::Args>(words: Vec<OsString>) -> Result<A> {
    let command = A::augment_args(clap::Command::new("guide").no_binary_name(true));
    let args =
        command.try_get_matches_from(words).and_then(|matches| A::from_arg_matches(&matches));
    args.map_err(|error| Error::input(error.to_string()))
}

fn say(text: &str) {
    ui::say(&printable(text));
}
