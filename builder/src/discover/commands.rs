//! What launch commands say about the files that they use. Nothing is run: this is a reading
//! of plain `helm` and `kubectl` lines, in the commands and in the scripts that they name.

use std::collections::BTreeSet;

use sealift_image::description::{Action, Application, Launch};
use sealift_image::{Description, Result, TreePath};

use super::{Env, MAX_BYSTANDER, read_text};
use crate::files::{Files, Item, Reader, Source, join};

const SETTERS: &[&str] = &["--set", "--set-string", "--set-json", "--set-literal"];

/// One way in which a chart is installed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Install {
    /// Whether sealift installs it, and so with the values that lie beside it.
    pub(super) is_sealifts: bool,
    pub(super) chart: TreePath,
    pub(super) release: String,
    pub(super) values: Vec<TreePath>,
    /// `--set=a=b` and the like.
    pub(super) flags: Vec<String>,
}

impl Install {
    pub(super) fn plain(chart: &TreePath, release: &str) -> Self {
        Self {
            is_sealifts: false,
            chart: chart.clone(),
            release: release.into(),
            values: Vec::new(),
            flags: Vec::new(),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Uses {
    pub(super) installs: Vec<Install>,
    /// Files and folders that are given to `kubectl`. The top is the empty path.
    applied: BTreeSet<Vec<u8>>,
    scripts: BTreeSet<Vec<u8>>,
    /// Scripts that are still to be read, each with the folder that it starts in.
    unread: Vec<(Vec<u8>, Vec<u8>)>,
}

/// Each command of an image, and the application that it starts.
pub(super) fn all(description: &Description) -> Vec<(&str, Option<&Application>)> {
    let mut all = Vec::new();
    for launch in &description.launch {
        if let Launch::Command(text) = launch {
            all.push((text.as_str(), None));
        }
    }
    for application in &description.applications {
        for action in &application.actions {
            if let Action::Command(text) = action {
                all.push((text.as_str(), Some(application)));
            }
        }
    }
    all
}

impl Uses {
    pub(super) fn of(files: &Files, description: &Description, env: &Env) -> Result<Self> {
        let mut uses = Self::default();
        let env_of = |application: Option<&Application>| -> Env {
            env.clone()
                .into_iter()
                .chain(application.iter().flat_map(|it| it.env.clone()))
                .collect()
        };
        for (text, application) in all(description) {
            let (folder, env) =
                (application.map_or(&[][..], |it| it.folder.as_bytes()), env_of(application));
            uses.read(files, text, folder, &env);
            uses.read_scripts(files, &env)?;
        }
        for application in &description.applications {
            for action in &application.actions {
                match action {
                    Action::Chart(chart) => {
                        let install = Install::plain(chart, &application.name);
                        uses.installs.push(Install { is_sealifts: true, ..install });
                    }
                    Action::Script(path) => {
                        uses.unread
                            .push((path.as_bytes().into(), application.folder.as_bytes().into()));
                    }
                    Action::Manifest(_) | Action::Command(_) => {}
                }
            }
            uses.read_scripts(files, &env_of(Some(application)))?;
        }
        Ok(uses)
    }

    /// Whether `kubectl` is given `path` or a folder above it. Of the top, it takes only files.
    pub(super) fn applies(&self, path: &TreePath) -> bool {
        let mut above = std::iter::successors(Some(path.clone()), TreePath::parent);
        !self.applied.is_empty()
            && (above.any(|path| self.applied.contains(path.as_bytes()))
                || path.parent().is_none() && self.applied.contains(&b""[..]))
    }

    fn read_scripts(&mut self, files: &Files, env: &Env) -> Result<()> {
        while let Some((script, folder)) = self.unread.pop() {
            let file =
                files.get(&script).and_then(Item::file).filter(|it| it.size <= MAX_BYSTANDER);
            if let Some(file) = file.filter(|_| self.scripts.insert(script)) {
                self.read(files, &read_text(&mut Reader::default(), file)?, &folder, env);
            }
        }
        Ok(())
    }

    /// Reads shell `text` that starts in `folder`.
    fn read(&mut self, files: &Files, text: &str, folder: &[u8], env: &Env) {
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
                } else {
                    let scripts = command.iter().filter(|word| word.ends_with(".sh"));
                    self.unread
                        .extend(scripts.filter_map(|word| Some((find(word)?, folder.clone()))));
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
    let mut install = Install::plain(&chart, plain[..at].last().unwrap_or(&""));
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
fn expand(text: &str, env: &Env) -> String {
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
