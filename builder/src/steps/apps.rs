//! Applications: their folders, and how each is launched.

use std::collections::BTreeSet;

use sealift_image::description::{Action, Application, Capability, Launch};
use sealift_image::foreign::capability_label;
use sealift_image::{ImageContent, Result, TreePath, text};

use super::actions::{self, Brought, Overlay};
use super::{charts, copy};
use crate::chart::is_chart;
use crate::files::{Item, Reader, Source, join};
use crate::kubefile::{App, Copy, Place, Word};
use crate::session::Session;
use crate::stage::Stage;

/// What can be settled only at the end of a stage, since later lines may add to it.
#[derive(Default)]
pub(super) struct Pending {
    /// Each application of this stage, with its sources in order.
    declared: Vec<(Word, Vec<Brought>)>,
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
        App { name, sources, namespace, provides, chart, .. }: App,
    ) -> Result<()> {
        if let Some((earlier, _)) = self.declared.iter().find(|(known, _)| known.text == name.text)
        {
            let message = format!("{} is already declared at {}", name.text, earlier.place);
            return Err(name.place.error(message).with_help("list all its sources on one line"));
        }
        let folder = TreePath::new(format!("application/apps/{}", name.text))?;
        let (mut placed, mut seen) = (Vec::new(), BTreeSet::new());
        for (at, word) in sources.into_iter().enumerate() {
            let place = word.place.clone();
            let brought = match charts::remote(&word, at == 0, &chart)? {
                Some(remote) => {
                    let path = place.blame(charts::fetch(
                        session,
                        stage,
                        &remote,
                        &folder,
                        remote.name,
                    ))?;
                    Brought { paths: Vec::from_iter(path), overlay: None, word }
                }
                None => place.blame(bring(session, stage, from, &folder, word))?,
            };
            for path in &brought.paths {
                // Replacing a chart's values is what a second source is often for.
                let is_file = stage.files.get(path).is_some_and(|item| !item.is_folder());
                if !seen.insert(path.clone()) && is_file && path.name() != b"values.yaml" {
                    session.warn(&place, format!("this replaces {path} of an earlier source"));
                }
            }
            placed.push(brought);
        }
        let own_charts =
            std::iter::once(&folder).chain(&seen).filter(|path| is_chart(&stage.files, path));
        for path in Vec::from_iter(own_charts.filter(|_| chart.skip_schema_validation)) {
            name.place.blame(charts::drop_remote_schemas(session, &mut stage.files, path))?;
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
                application.actions = name.place.blame(actions::derive(
                    session,
                    &mut stage.files,
                    &application.folder,
                    placed,
                ))?;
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

/// Copies one source into `folder`, with what its charts and its kustomization need from elsewhere.
fn bring(
    session: &Session,
    stage: &mut Stage,
    from: Option<&Stage>,
    folder: &TreePath,
    word: Word,
) -> Result<Brought> {
    let copy = Copy::into_folder(vec![word.clone()], word.with(folder.to_string()));
    let paths = copy::each_source(session, stage, from, &copy)?.concat();
    let source: &dyn Source = from.map_or(&session.context, |stage| &stage.files);
    let Ok(Some((origin, Item::Folder { .. }))) = source.find(word.text.as_bytes()) else {
        return Ok(Brought { word, paths, overlay: None });
    };
    if paths.iter().any(|path| path.name() == b"Chart.yaml") {
        charts::add_dependencies(session, stage, folder, source, &origin)?;
    } else {
        for path in &paths {
            if stage.files.get(path.join("Chart.yaml")?).is_some() {
                charts::add_dependencies(
                    session,
                    stage,
                    path,
                    source,
                    &join(&origin, path.name()),
                )?;
            }
        }
    }
    Ok(Brought { overlay: Overlay::read(source, &origin)?, word, paths })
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
