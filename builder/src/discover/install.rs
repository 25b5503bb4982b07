//! The ways in which a chart is installed, and reading one from a `helm` line.

use sealift_image::TreePath;

use super::open::{Open, outside};
use crate::chart::is_chart;
use crate::fetch;
use crate::files::Files;

const SETTERS: &[&str] = &["--set", "--set-string", "--set-json", "--set-literal"];
const HELM_VALUE_FLAGS: &[&str] = &[
    "-f",
    "--values",
    "-n",
    "--namespace",
    "--version",
    "--repo",
    "--timeout",
    "--kubeconfig",
    "--kube-context",
    "--set-file",
    "--description",
    "--history-max",
    "--username",
    "--password",
    "--ca-file",
    "--post-renderer",
    "-o",
    "--output",
];
pub(super) const SKIP_SCHEMA: &str = "--skip-schema-validation";
/// A value with one of these in its key may decide which images a chart uses.
const STEERING: [&str; 6] = ["image", "tag", "registry", "repository", "version", "enable"];

/// One way in which a chart is installed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Install {
    /// The one that it is the chart of, if sealift installs it.
    pub(super) application: Option<String>,
    /// In place of `values`.
    pub(super) takes_values_beside: bool,
    pub(super) skips_schema: bool,
    pub(super) chart: TreePath,
    pub(super) release: String,
    pub(super) values: Vec<TreePath>,
    /// `--set=a=b` and the like.
    pub(super) flags: Vec<String>,
}

impl Install {
    pub(super) fn plain(chart: &TreePath, release: &str) -> Self {
        Self {
            application: None,
            takes_values_beside: false,
            skips_schema: false,
            chart: chart.clone(),
            release: release.into(),
            values: Vec::new(),
            flags: Vec::new(),
        }
    }
}

/// Adds to `open` what the line needs and the tree lacks.
pub(super) fn helm(
    files: &Files,
    arguments: &[(&str, &str)],
    find: impl Fn(&str) -> Option<TreePath>,
    open: &mut Vec<Open>,
) -> Option<Install> {
    let takes_value = |flag| SETTERS.contains(&flag) || HELM_VALUE_FLAGS.contains(&flag);
    let plain = arguments
        .iter()
        .filter(|(flag, _)| !takes_value(flag) && *flag != SKIP_SCHEMA)
        .map(|(_, word)| *word);
    let is_verb =
        |word: &&str| ["install", "upgrade", "template", "repo", "pull", "fetch"].contains(word);
    let plain: Vec<&str> = plain.skip_while(|word| !is_verb(word)).collect();
    let (verb, plain) = plain.split_first()?;
    let chart = |word| find(word).filter(|path| is_chart(files, path));
    let Some((at, chart)) =
        plain.iter().enumerate().rev().find_map(|(at, word)| Some((at, chart(word)?)))
    else {
        let word = plain.get(1).or(plain.first()).map(|word| fetch::public(word));
        open.extend(if *verb == "repo" {
            plain.iter().find_map(|word| outside(word))
        } else {
            word.map(Open::Chart)
        });
        return None;
    };
    let mut install = Install::plain(&chart, plain[..at].last().unwrap_or(&""));
    open.extend(
        plain[at + 1..]
            .iter()
            .filter(|word| word.starts_with('$'))
            .map(|word| Open::Variable((*word).into())),
    );
    for (flag, value) in arguments {
        install.skips_schema |= *flag == SKIP_SCHEMA;
        match *flag {
            "-f" | "--values" => {
                for word in value.split(',') {
                    install.values.extend(find(word));
                    open.extend(
                        find(word)
                            .is_none()
                            .then(|| outside(word).unwrap_or(Open::Values(word.into()))),
                    );
                }
            }
            "-n" | "--namespace" if !value.contains('$') => {
                install.flags.push(format!("--namespace={value}"))
            }
            _ if SETTERS.contains(flag) => {
                install.flags.push(format!("{flag}={value}"));
                let steers =
                    |key: &&str| STEERING.iter().any(|word| key.to_lowercase().contains(word));
                let unknown = value
                    .split(',')
                    .filter(|pair| pair.contains('$'))
                    .filter_map(|pair| pair.split('=').next());
                open.extend(
                    unknown
                        .filter(|key| key.contains('$') || steers(key))
                        .map(|key| Open::Variable(key.into())),
                );
            }
            _ => {}
        }
    }
    Some(install)
}
