//! Applications: their folders, and how each is launched.

use std::collections::BTreeSet;

use sealift_image::description::{Action, Application, Capability, Launch};
use sealift_image::foreign::capability_label;
use sealift_image::{Error, ImageContent, Result, TreePath, text};

use super::copy;
use crate::discover;
use crate::files::{Files, Item, Reader};
use crate::kubefile::{App, Copy, Place, Word};
use crate::session::Session;
use crate::stage::Stage;

/// What can be settled only at the end of a stage, since later lines may add to it.
#[derive(Default)]
pub(super) struct Pending {
    /// Each application of this stage, and what its sources put into its folder, in order.
    declared: Vec<(Word, Vec<TreePath>)>,
    launched: Vec<Word>,
    /// The line that dropped the base's launch list.
    pub(super) replaced: Option<Place>,
}

impl Pending {
    pub(super) fn declare(
        &mut self,
        session: &Session,
        stage: &mut Stage,
        from: Option<&Stage>,
        App { name, sources, namespace, provides, .. }: App,
    ) -> Result<()> {
        if let Some((earlier, _)) = self.declared.iter().find(|(known, _)| known.text == name.text)
        {
            let message = format!("{} is already declared at {}", name.text, earlier.place);
            return Err(name.place.error(message).with_help("list all its sources on one line"));
        }
        let folder = TreePath::new(format!("application/apps/{}", name.text))?;
        let copy = Copy::into_folder(sources, name.with(folder.to_string()));
        let (mut placed, mut seen) = (Vec::new(), BTreeSet::new());
        for (word, paths) in
            copy.sources.iter().zip(copy::each_source(session, stage, from, &copy)?)
        {
            for path in paths {
                // Replacing a chart's values is what a second source is often for.
                let is_file = stage.files.get(&path).is_some_and(|item| !item.is_folder());
                if !seen.insert(path.clone()) && is_file && path.name() != b"values.yaml" {
                    session.warn(&word.place, format!("this replaces {path} of an earlier source"));
                }
                placed.push(path);
            }
        }
        if let Some(capability) = provides {
            stage.image.labels.insert(capability_label(capability, &name.text), "true".into());
        }
        let applications = &mut stage.image.description.applications;
        applications.retain(|inherited| inherited.name != name.text);
        let (actions, env) = Default::default();
        applications.push(Application {
            name: name.text.clone(),
            folder,
            actions,
            env,
            namespace,
            provides,
        });
        self.declared.push((name, placed));
        Ok(())
    }

    pub(super) fn launch(&mut self, image: &mut ImageContent, name: Word) {
        image.description.launch.push(Launch::Application(name.text.clone()));
        self.launched.push(name);
    }

    pub(super) fn finish(self, session: &Session, stage: &mut Stage) -> Result<()> {
        for name in self.launched.iter().filter(|_| !stage.partial) {
            find(&mut stage.image, name)?;
        }
        for (name, placed) in &self.declared {
            let application = find(&mut stage.image, name)?;
            if application.actions.is_empty() {
                application.actions =
                    name.place.blame(actions(&stage.files, &application.folder, placed))?;
            }
            for action in &application.actions {
                if let Action::Script(path) = action
                    && let Some(file) = stage.files.get(path).and_then(Item::file)
                {
                    let start = Reader::default().start(file, 4096)?;
                    let first = start.split(|&byte| byte == b'\n').next().unwrap_or_default();
                    if first.ends_with(b"\r") || first.starts_with("\u{feff}".as_bytes()) {
                        let fault =
                            "Windows line ends or a byte-order mark, which bash cannot read";
                        session.warn(&name.place, format!("{path} has {fault}"));
                    }
                }
            }
            if application.actions.is_empty() && !stage.partial {
                let name_text = &name.text;
                return Err(name
                    .place
                    .error(format!("{name_text} has no chart, manifest or script to launch"))
                    .with_help(format!("say how it starts: APPCMDS {name_text} [\"COMMAND\"]")));
            }
        }
        let description = &stage.image.description;
        for application in &description.applications {
            let name = &application.name;
            if description.launch.contains(&Launch::Application(name.clone())) {
                continue;
            }
            let declared = self.declared.iter().find(|(known, _)| known.text == *name);
            match (declared, &self.replaced) {
                (Some((word, _)), _) if self.launched.is_empty() => {
                    session
                        .warn(&word.place, format!("no LAUNCH names {name}, so it does not start"));
                }
                (_, Some(place)) if application.provides == Some(Capability::Cni) => {
                    session.warn(place, format!("this leaves out the pod network {name}"));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

pub(super) fn find<'a>(image: &'a mut ImageContent, name: &Word) -> Result<&'a mut Application> {
    let applications = &mut image.description.applications;
    if let Some(found) = applications.iter().position(|known| known.name == name.text) {
        return Ok(&mut applications[found]);
    }
    let names: Vec<&str> = applications.iter().map(|known| known.name.as_str()).collect();
    let help = match text::nearest(&name.text, &names) {
        Some(near) => format!("did you mean {near}?"),
        None if names.is_empty() => format!("declare it first: APP {} local://PATH", name.text),
        None => format!("the applications are {}", names.join(", ")),
    };
    Err(name.place.error(format!("there is no application {}", name.text)).with_help(help))
}

pub(super) fn command(image: &mut ImageContent, name: &Word, command: String) -> Result<()> {
    find(image, name)?.actions = vec![Action::Command(command)];
    Ok(())
}

/// A chart is installed. Otherwise manifests are applied and scripts run in the order of the
/// sources, and anything else is material for them.
fn actions(files: &Files, folder: &TreePath, placed: &[TreePath]) -> Result<Vec<Action>> {
    if discover::is_chart(files, folder) {
        return Ok(vec![Action::Chart(folder.clone())]);
    }
    if files.get(folder.join("kustomization.yaml")?).is_some() {
        return Ok(vec![Action::Command("kubectl apply -k .".into())]);
    }
    let (mut actions, mut seen) = (Vec::new(), BTreeSet::new());
    for top in placed {
        let mut charts: Vec<&TreePath> = Vec::new();
        for path in std::iter::once(top).chain(files.below(top).map(|(path, _)| path)) {
            if charts.iter().any(|chart| path.starts_with(chart)) {
                continue;
            }
            let name = path.as_bytes().strip_suffix(b".tmpl").unwrap_or(path.as_bytes());
            let action = if discover::is_chart(files, path) {
                charts.push(path);
                Action::Chart(path.clone())
            } else if files.get(path).is_none_or(Item::is_folder) {
                continue;
            } else if name.ends_with(b".sh") {
                Action::Script(TreePath::new(name)?)
            } else if discover::is_manifest(files, path)? {
                Action::Manifest(TreePath::new(name)?)
            } else {
                continue;
            };
            if seen.insert(name) {
                actions.push(action);
            }
        }
    }
    if actions.iter().filter(|action| matches!(action, Action::Chart(_))).count() > 1 {
        return Err(Error::input(format!("{folder} holds several charts"))
            .with_help("give each chart an APP of its own, or say how they start with APPCMDS"));
    }
    Ok(actions)
}
