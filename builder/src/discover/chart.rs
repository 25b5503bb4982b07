//! Charts, rendered by the real `helm`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::Duration;

use sealift_image::description::KUBERNETES_VERSION_LABEL;
use sealift_image::{Context, Error, Result, TreePath};

use super::commands::Install;
use super::manifest::{self, Findings};
use super::yaml::Yaml;
use super::{Search, read_text};
use crate::files::{File, Files, Item, Reader, Source, join, name_of};
use crate::session::Session;
use crate::{cache, program};

const DEADLINE: Duration = Duration::from_secs(300);

impl Search<'_> {
    /// Renders a chart in each way that it is installed, and with the values beside it.
    pub(super) fn chart(
        &mut self,
        files: &Files,
        chart: &TreePath,
        mut installs: BTreeSet<Install>,
        changed: bool,
    ) -> Result<()> {
        let read = |name: &str| {
            let file = files.get(chart.join(name)?).and_then(Item::file);
            file.map(|file| read_text(&mut Reader::default(), file)).transpose()
        };
        let about = Yaml::parse(&read("Chart.yaml")?.unwrap_or_default()).ok();
        let field = |key| about.as_ref().and_then(|about| about.field(&[key]));
        if field("type") == Some("library") || !changed && installs.is_empty() {
            return Ok(());
        }
        let folder = chart.parent().map(|folder| folder.as_bytes().to_vec()).unwrap_or_default();
        let stems = [
            Some(chart.as_bytes().to_vec()),
            field("name").map(|name| join(&folder, name.as_bytes())),
        ];
        let beside = stems
            .into_iter()
            .flatten()
            .map(|stem| TreePath::new([&stem, &b".values.yaml"[..]].concat()));
        let values = Vec::from_iter(beside.flatten().find(|path| files.get(path).is_some()));
        let own: Vec<Install> = installs.extract_if(.., |it| it.is_sealifts).collect();
        installs.extend(own.iter().map(|it| Install { values: values.clone(), ..it.clone() }));
        if own.is_empty() && (installs.is_empty() || !values.is_empty()) {
            installs.insert(Install { values, ..Install::plain(chart, "") });
        }
        let kubernetes = self.stage.image.labels.get(KUBERNETES_VERSION_LABEL).map(String::as_str);
        for install in &installs {
            let found = render(self.session, files, install, &self.env(chart), kubernetes)?;
            self.take(&chart.to_string(), found);
        }
        // Values name images that other settings would use.
        let mut found = Findings::default();
        found.read_manifests(&read("values.yaml")?.unwrap_or_default());
        self.suspect(&format!("{chart}/values.yaml"), found.images);
        Ok(())
    }
}

/// What the chart gives when it is installed and when it is upgraded, hooks included.
fn render(
    session: &Session,
    files: &Files,
    install: &Install,
    env: &BTreeMap<String, String>,
    kubernetes: Option<&str>,
) -> Result<Findings> {
    let inputs = inputs(files, install, env)?;
    let is_release = !install.release.is_empty()
        && install
            .release
            .bytes()
            .all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
        && !install.release.starts_with('-');
    let release = if is_release { &install.release } else { "release" };
    let mut args = ["template", release, "./chart"].map(String::from).to_vec();
    args.extend(kubernetes.map(|version| format!("--kube-version={version}")));
    args.extend((0..install.values.len()).map(|number| format!("--values=values/{number}")));
    args.extend(install.flags.iter().cloned());

    let key = cache::key("chart", &(inputs.digest()?, &args))?;
    if let Some(found) = session.cache.recall(key) {
        return Ok(found);
    }
    let task = session.reporter.task(&install.chart, "render");
    let _span = task.span().entered();
    let scratch = session.store.scratch_folder()?;
    inputs.write_to(scratch.path())?;
    let mut found = Findings::default();
    for upgrade in [None, Some("--is-upgrade")] {
        let mut helm = Command::new("helm");
        // No cluster, repository or plugin of the user's has a say.
        helm.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        helm.env("HOME", scratch.path()).current_dir(scratch.path()).args(&args).args(upgrade);
        match program::output(&mut helm, DEADLINE) {
            Ok(text) => found.read_manifests(&text),
            // Many charts want the live release's passwords for an upgrade.
            Err(error) if upgrade.is_some() => {
                let why =
                    error.output().and_then(|said| said.lines().find(|l| l.starts_with("Error")));
                let why = why.unwrap_or(error.message());
                found.doubts.insert(format!("images of an upgrade alone may be missing: {why}"));
            }
            Err(error) => {
                return Err(error.with_help(format!(
                    "values that it needs go into its values.yaml, or into {}.values.yaml",
                    install.chart
                )));
            }
        }
    }
    task.finish(format!("names {} images", found.images.len()));
    session.cache.remember(key, &found)?;
    Ok(found)
}

/// The chart as `chart` and its values as `values/N`, with no link left for helm to follow.
fn inputs(files: &Files, install: &Install, env: &BTreeMap<String, String>) -> Result<Files> {
    let mut inputs = Files::default();
    let mut left = vec![(b"chart".to_vec(), install.chart.as_bytes().to_vec())];
    let values = install.values.iter().enumerate();
    left.extend(values.map(|(n, path)| (format!("values/{n}").into(), path.as_bytes().to_vec())));
    let mut budget = 100_000u32;
    while let Some((to, from)) = left.pop() {
        budget = budget.checked_sub(1).ok_or(Error::input("it has too many files"))?;
        match files.find(&from)? {
            Some((_, Item::File(file))) => match to.strip_suffix(b".tmpl") {
                Some(to) => {
                    let text = read_text(&mut Reader::default(), &file)?;
                    inputs.put(
                        TreePath::new(to)?,
                        Item::File(File::bytes(manifest::fill_in(&text, env))),
                    )?;
                }
                None if inputs.get(&to).is_some() => {}
                None => inputs.put(TreePath::new(to)?, Item::File(file))?,
            },
            Some((folder, _)) => {
                TreePath::new(&to).context("its links form a loop")?;
                let held = files.list(&folder)?.into_iter().map(|(path, _)| path);
                left.extend(held.map(|path| ([&to, &b"/"[..], name_of(&path)].concat(), path)));
            }
            None => {}
        }
    }
    Ok(inputs)
}
