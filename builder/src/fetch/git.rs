//! Git repositories as sources, by the real `git`.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use sealift_image::layer::Layer;
use sealift_image::{Context, Error, Result, Tree, report};

use super::public;
use crate::files::{Files, Folder};
use crate::lock::Kind;
use crate::session::Session;
use crate::{cache, program};

const DEADLINE: Duration = Duration::from_secs(3600);

/// A branch, a tag or a commit may follow the address, after `#`.
pub(crate) fn is_repository(text: &str) -> bool {
    let address = text.split('#').next().unwrap_or_default();
    address.starts_with("git@")
        || address.starts_with("git://")
        || super::is_url(address) && address.ends_with(".git")
}

/// The files of one commit, without `.git`, which differs from clone to clone.
pub(crate) fn files(session: &Session, source: &str) -> Result<Files> {
    let (name, cache) = (public(source), &session.cache);
    let fetch = || {
        let last = cache::key("repository", &name)?;
        let pin = session.lock.text(Kind::Commits, &name)?;
        let pin = pin.or_else(|| cache.recall(last).filter(|_| session.options.offline));
        let known = match &pin {
            Some(commit) => cache.layer(cache::key("commit", commit)?).map(|l| (commit.clone(), l)),
            None => None,
        };
        let (commit, layer) = known.map_or_else(|| clone(session, source, pin.as_deref()), Ok)?;
        cache.remember(cache::key("commit", &commit)?, &layer)?;
        cache.remember(last, &commit)?;
        session.lock.pin(Kind::Commits, &name, commit)?;
        let mut tree = Tree::default();
        tree.apply(&cache.blobs, &layer)?;
        Ok::<_, Error>(Files::of(&Arc::new(tree)))
    };
    fetch().with_context(|| format!("cannot fetch {name}"))
}

fn clone(session: &Session, source: &str, commit: Option<&str>) -> Result<(String, Layer)> {
    session.client()?;
    let task = session.reporter.task(public(source), "fetch");
    let _task = task.span().entered();
    let _request = report::request_span("the Git server").entered();
    let (address, branch) = source.split_once('#').unwrap_or((source, "HEAD"));
    let scratch = session.store.scratch_folder()?;
    let work = scratch.path().join("work");
    std::fs::create_dir(&work)?;
    let git = |args: &[&str]| {
        let mut command = Command::new("git");
        command.args(["-c", "core.autocrlf=false", "-c", "core.hooksPath=/dev/null"]).args(args);
        command.env("GIT_DIR", scratch.path().join("git")).env("GIT_WORK_TREE", &work);
        // The address may hold a password, which must not be an argument.
        command.env("GIT_CONFIG_COUNT", "1").env("GIT_CONFIG_KEY_0", "remote.origin.url");
        command.env("GIT_CONFIG_VALUE_0", address).env("GIT_TERMINAL_PROMPT", "0");
        program::output(command.current_dir(Path::new(&work)), DEADLINE)
    };
    git(&["init", "--quiet"])?;
    let shallow = git(&["fetch", "--quiet", "--depth=1", "origin", "--", commit.unwrap_or(branch)]);
    if shallow.is_err() {
        // Not every server gives a single commit.
        git(&["fetch", "--quiet", "origin", "--", branch])?;
    }
    let wanted = format!("{}^{{commit}}", commit.unwrap_or("FETCH_HEAD"));
    let commit = git(&["rev-parse", "--verify", "--end-of-options", &wanted])?.trim().to_owned();
    git(&["checkout", "--quiet", "--detach", &commit])?;
    let files = Files::read(&Folder::plain(&work)?)?;
    let layer =
        session.cache.add_layer(&Vec::from_iter(files.iter().map(|(p, i)| (p, Some(i)))))?;
    task.finish(commit.as_str());
    Ok((commit, layer))
}
