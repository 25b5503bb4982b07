//! What launch commands say about the files that they use. Nothing is run: this is a reading
//! of plain `helm` and `kubectl` lines, in the commands and in the scripts that they name.

use std::collections::BTreeSet;

use sealift_image::description::{Action, Application, Launch};
use sealift_image::{Description, Result, TreePath};

use super::install::{Install, SKIP_SCHEMA, helm};
use super::open::{Open, outside};
use super::{Env, MAX_BYSTANDER, shell};
use crate::files::{Files, Item, Reader, Source, join};

#[derive(Debug, Default)]
pub(super) struct Uses {
    pub(super) installs: Vec<Install>,
    /// Files and folders that are given to `kubectl`. The top is the empty path.
    applied: BTreeSet<Vec<u8>>,
    pub(super) kustomized: BTreeSet<Vec<u8>>,
    /// Each with the script that it is in, or with nothing for a launch command.
    pub(super) open: BTreeSet<(String, Open)>,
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
            uses.read(files, "", text, folder, &env);
            uses.read_scripts(files, &env)?;
        }
        for application in &description.applications {
            for action in &application.actions {
                match action {
                    Action::Chart(chart) => {
                        uses.installs.push(Install {
                            application: Some(application.name.clone()),
                            takes_values_beside: true,
                            flags: Vec::from_iter(
                                application.namespace.iter().map(|it| format!("--namespace={it}")),
                            ),
                            ..Install::plain(chart, &application.name)
                        });
                    }
                    Action::Script(path) => {
                        uses.unread
                            .push((path.as_bytes().into(), application.folder.as_bytes().into()));
                    }
                    Action::Manifest(path) => uses.applied.extend([path.as_bytes().into()]),
                    Action::Command(_) => {}
                }
            }
            uses.read_scripts(files, &env_of(Some(application)))?;
        }
        Ok(uses)
    }

    /// Whether `kubectl` is given `path` or a folder above it. Of the top, it takes only files.
    pub(super) fn applies(&self, path: &TreePath) -> bool {
        let made = path.as_bytes().strip_suffix(b".tmpl").and_then(|made| TreePath::new(made).ok());
        let mut above = std::iter::successors(made.or(Some(path.clone())), TreePath::parent);
        !self.applied.is_empty()
            && (above.any(|path| self.applied.contains(path.as_bytes()))
                || path.parent().is_none() && self.applied.contains(&b""[..]))
    }

    /// Whether `kubectl` is given this very file, which it then reads whatever its name.
    pub(super) fn names(&self, path: &TreePath) -> bool {
        self.applied.contains(path.as_bytes())
    }

    fn read_scripts(&mut self, files: &Files, env: &Env) -> Result<()> {
        while let Some((script, folder)) = self.unread.pop() {
            let template = [&script, &b".tmpl"[..]].concat();
            let file = files
                .get(&script)
                .or(files.get(template))
                .and_then(Item::file)
                .filter(|it| it.size <= MAX_BYSTANDER);
            let name = String::from_utf8_lossy(&script).into_owned();
            if let Some(file) = file.filter(|_| self.scripts.insert(script)) {
                let text = super::template::fill_in(&Reader::default().text(file)?, env);
                self.read(files, &name, &text, &folder, env);
            }
        }
        Ok(())
    }

    /// Reads shell `text` that starts in `folder`. `place` is its file, or empty for a launch command.
    fn read(&mut self, files: &Files, place: &str, text: &str, folder: &[u8], env: &Env) {
        let (mut folder, mut env) = (folder.to_vec(), env.clone());
        for line in text.replace("\\\n", " ").lines() {
            for command in shell::commands(line, &mut env) {
                let find = |word: &str| {
                    let at = |end: &str| {
                        files.find(&join(&folder, format!("{word}{end}").as_bytes())).ok().flatten()
                    };
                    let made = || Some(at(".tmpl")?.0.strip_suffix(b".tmpl")?.to_vec());
                    at("")
                        .map(|(path, _)| path)
                        .or_else(made)
                        .filter(|_| !word.is_empty() && !word.starts_with('/'))
                };
                let is_message = command
                    .first()
                    .is_some_and(|first| ["echo", "printf"].contains(&first.as_str()));
                let after = |programs: &[&str]| {
                    let at = command.iter().position(|word| {
                        word.rsplit('/').next().is_some_and(|it| programs.contains(&it))
                    });
                    at.filter(|_| !is_message).map(|at| arguments(&command[at + 1..]))
                };
                let mut open = Vec::new();
                if let Some(arguments) = after(&["helm"]) {
                    self.installs.extend(helm(
                        files,
                        &arguments,
                        |word| TreePath::new(find(word)?).ok(),
                        &mut open,
                    ));
                } else if let Some(arguments) = after(&["kubectl", "kustomize"]) {
                    let is_build = after(&["kustomize"]).is_some();
                    let makes = arguments
                        .iter()
                        .any(|(_, word)| ["apply", "create", "replace"].contains(word));
                    for (flag, word) in arguments
                        .iter()
                        .flat_map(|(flag, list)| list.split(',').map(move |word| (*flag, word)))
                    {
                        let is_kustomization =
                            matches!(flag, "-k" | "--kustomize") || is_build && flag.is_empty();
                        if is_kustomization || matches!(flag, "-f" | "--filename") {
                            let mut paths = Vec::from_iter(find(word));
                            if paths.is_empty() && word.contains('*') {
                                paths = files
                                    .matches(&String::from_utf8_lossy(&join(
                                        &folder,
                                        word.as_bytes(),
                                    )))
                                    .unwrap_or_default();
                            }
                            let is_lost = paths.is_empty()
                                && makes
                                && !["-", "/dev/stdin"].contains(&word)
                                && !word.contains("://");
                            open.extend(
                                outside(word).or(is_lost.then(|| Open::Manifest(word.into()))),
                            );
                            if is_kustomization { &mut self.kustomized } else { &mut self.applied }
                                .extend(paths);
                        }
                    }
                } else if let Some(arguments) = after(&["curl", "wget", "git"]) {
                    open.extend(arguments.iter().filter_map(|(_, word)| outside(word)));
                } else if let [cd, to] = &command[..]
                    && cd == "cd"
                {
                    folder = find(to).unwrap_or(folder);
                } else {
                    let scripts = command.iter().filter(|word| word.ends_with(".sh"));
                    self.unread
                        .extend(scripts.filter_map(|word| Some((find(word)?, folder.clone()))));
                }
                self.open.extend(open.into_iter().map(|it| (place.to_owned(), it)));
            }
        }
    }
}

/// Each word that is no flag, with the flag before it, if there is one.
fn arguments(words: &[String]) -> Vec<(&str, &str)> {
    let (mut pairs, mut flag) = (Vec::new(), "");
    for word in words {
        match word.split_once('=') {
            _ if !word.starts_with('-') || word == "-" => {
                pairs.push((std::mem::take(&mut flag), word.as_str()))
            }
            Some(pair) => {
                pairs.push(pair);
                flag = "";
            }
            None if word == SKIP_SCHEMA => pairs.push((word, "")),
            None => flag = word,
        }
    }
    pairs
}
