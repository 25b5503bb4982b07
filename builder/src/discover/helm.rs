//! One run of the real `helm template`.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use sealift_image::{Error, Result};
use serde::{Deserialize, Serialize};

use super::findings::Findings;
use crate::files::Files;
use crate::session::Session;
use crate::{cache, program};

const DEADLINE: Duration = Duration::from_secs(300);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Rendered {
    pub(super) found: Findings,
    /// The names of the subcharts that gave anything.
    pub(super) subcharts: BTreeSet<String>,
}

/// The flags that tell helm of Kubernetes `version`, if that is known, and of the `added` APIs.
/// helm itself knows groups and no kinds, while a cluster tells it both.
pub(super) fn capabilities(version: Option<&str>, added: &BTreeSet<String>) -> Vec<String> {
    let minor =
        version.and_then(|version| version.split('.').nth(1)?.parse().ok()).unwrap_or(u32::MAX);
    let mut apis = added.clone();
    for line in include_str!("apis.txt").lines() {
        if let [since, api, kinds @ ..] = &line.split(' ').collect::<Vec<_>>()[..]
            && since.parse().is_ok_and(|since: u32| since <= minor)
        {
            apis.extend(kinds.iter().map(|kind| format!("{api}/{kind}")).chain([(*api).into()]));
        }
    }
    let apis = apis.into_iter().map(|api| format!("--api-versions={api}"));
    version.map(|version| format!("--kube-version={version}")).into_iter().chain(apis).collect()
}

/// What the chart in `inputs` gives when it is installed and when it is upgraded, hooks included.
pub(super) fn template(
    session: &Session,
    name: &str,
    inputs: &Files,
    args: &[String],
) -> Result<Rendered> {
    let key = cache::key("rendered chart", &(inputs.digest()?, args))?;
    if let Some(rendered) = session.cache.recall(key) {
        return Ok(rendered);
    }
    let task = session.reporter.task(name, "render");
    let _span = task.span().entered();
    let scratch = session.store.scratch_folder()?;
    inputs.write_to(scratch.path())?;
    let Rendered { mut found, mut subcharts } = Rendered::default();
    for occasion in ["--include-crds", "--is-upgrade"] {
        let mut helm = Command::new("helm");
        // No cluster, repository or plugin of the user's has a say.
        helm.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        helm.env("HOME", scratch.path())
            .current_dir(scratch.path())
            .arg("template")
            .args(args)
            .arg(occasion);
        match program::output(&mut helm, DEADLINE) {
            Ok(text) => {
                found.read_manifests(&text);
                let sources = text.lines().filter_map(|line| line.strip_prefix("# Source: "));
                let inner = sources.flat_map(|path| path.split("/charts/").skip(1));
                subcharts.extend(inner.filter_map(|path| path.split('/').next()).map(String::from));
            }
            // Many charts want the live release's passwords for an upgrade.
            Err(error) if occasion == "--is-upgrade" => {
                found.doubts.insert(format!(
                    "images of an upgrade alone may be missing: {}",
                    complaint(&error)
                ));
            }
            Err(error) => return Err(error),
        }
    }
    task.finish(format!("names {} images", found.bundled().count()));
    let rendered = Rendered { found, subcharts };
    session.cache.remember(key, &rendered)?;
    Ok(rendered)
}

/// The first line of a program's own error.
pub(super) fn complaint(error: &Error) -> &str {
    let is_error = |line: &&str| line.starts_with("Error") || line.starts_with("error");
    error.output().and_then(|said| said.lines().find(is_error)).unwrap_or(error.message())
}
