//! What launch commands say about the files that they use. Nothing is run: this is a reading
//! of plain `helm` and `kubectl` lines.

use std::collections::BTreeMap;

use sealift_image::TreePath;

use crate::files::{Files, Source, join};

const SETTERS: &[&str] = &["--set", "--set-string", "--set-json", "--set-literal"];

/// One way in which a chart is installed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Install {
    pub(super) chart: TreePath,
    pub(super) release: String,
    pub(super) values: Vec<TreePath>,
    /// `--set=a=b` and the like.
    pub(super) flags: Vec<String>,
}

#[derive(Debug, Default)]
pub(super) struct Uses {
    pub(super) installs: Vec<Install>,
    /// Files and folders that are given to `kubectl`. The top is the empty path.
    pub(super) applied: Vec<Vec<u8>>,
}

impl Uses {
    /// Reads shell `text` that starts in `folder`.
    pub(super) fn read(
        &mut self,
        files: &Files,
        text: &str,
        folder: &[u8],
        env: &BTreeMap<String, String>,
    ) {
        let mut folder = folder.to_vec();
        for line in expand(&text.replace("\\\n", " "), env).lines() {
            let words =
                shlex::split(&line.replace("&&", " ; ").replace(';', " ; ")).unwrap_or_default();
            for command in words.split(|word| [";", "|", "||"].contains(&word.as_str())) {
                let find = |word: &str| {
                    let found = files.find(&join(&folder, word.as_bytes())).ok().flatten();
                    found
                        .map(|(path, _)| path)
                        .filter(|_| !word.is_empty() && !word.starts_with('/'))
                };
                let after = |program: &str| {
                    let at =
                        command.iter().position(|word| word.rsplit('/').next() == Some(program));
                    at.map(|at| arguments(&command[at + 1..]))
                };
                if let Some(arguments) = after("helm") {
                    self.installs
                        .extend(helm(files, &arguments, |word| TreePath::new(find(word)?).ok()));
                } else if let Some(arguments) = after("kubectl") {
                    let is_file = |flag| matches!(flag, "-f" | "--filename" | "-k" | "--kustomize");
                    let lists = arguments.iter().filter(|(flag, _)| is_file(flag));
                    self.applied
                        .extend(lists.flat_map(|(_, list)| list.split(',')).filter_map(find));
                } else if let [cd, to] = command
                    && cd == "cd"
                {
                    folder = find(to).unwrap_or(folder);
                }
            }
        }
    }
}

/// Each word that is no flag, with the flag before it, if there is one.
fn arguments(words: &[String]) -> Vec<(&str, &str)> {
    let (mut pairs, mut flag) = (Vec::new(), "");
    for word in words {
        match word.split_once('=') {
            _ if !word.starts_with('-') => pairs.push((std::mem::take(&mut flag), word.as_str())),
            Some(pair) => {
                pairs.push(pair);
                flag = "";
            }
            None => flag = word,
        }
    }
    pairs
}

fn helm(
    files: &Files,
    arguments: &[(&str, &str)],
    find: impl Fn(&str) -> Option<TreePath>,
) -> Option<Install> {
    let takes_value =
        |flag| SETTERS.contains(&flag) || matches!(flag, "-f" | "--values" | "-n" | "--namespace");
    let plain = arguments.iter().filter(|(flag, _)| !takes_value(flag)).map(|(_, word)| *word);
    let verb = |word: &&str| ["install", "upgrade", "template"].contains(word);
    let plain: Vec<&str> = plain.skip_while(|word| !verb(word)).skip(1).collect();
    let chart = |word| find(word).filter(|path| super::is_chart(files, path));
    let (at, chart) =
        plain.iter().enumerate().rev().find_map(|(at, word)| Some((at, chart(word)?)))?;
    let release = plain[..at].last().copied().unwrap_or_default().into();
    let mut install = Install { chart, release, values: Vec::new(), flags: Vec::new() };
    for (flag, value) in arguments {
        match *flag {
            "-f" | "--values" => install.values.extend(value.split(',').filter_map(&find)),
            "-n" | "--namespace" => install.flags.push(format!("--namespace={value}")),
            _ if SETTERS.contains(flag) => install.flags.push(format!("{flag}={value}")),
            _ => {}
        }
    }
    Some(install)
}

/// Replaces `$NAME`, `${NAME}` and `${NAME:-default}` by what they are unless `run` is told otherwise.
fn expand(text: &str, env: &BTreeMap<String, String>) -> String {
    let mut parts = text.split('$');
    let mut out = String::from(parts.next().unwrap_or_default());
    for part in parts {
        let end = part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len());
        let braced = part.strip_prefix('{').and_then(|inner| inner.split_once('}'));
        let (inner, rest) = braced.unwrap_or(part.split_at(end));
        let (name, default) = inner.split_once(":-").map_or((inner, None), |(n, d)| (n, Some(d)));
        match env.get(name).map(String::as_str).or(default) {
            Some(value) => out.extend([value, rest]),
            None => out.extend(["$", part]),
        }
    }
    out
}
