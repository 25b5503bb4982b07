//! Carrying out steps. A stage is built only once another needs it.

mod actions;
mod apps;
mod architecture;
mod charts;
mod copy;
mod diagnostics;
mod host_parts;
mod inputs;
mod run;

use std::collections::BTreeMap;
use std::sync::Arc;

use sealift_image::description::{KUBERNETES_VERSION_LABEL, Launch};
use sealift_image::foreign::Maker;
use sealift_image::{Context, Error, Image, ImageContent, Platform, Reference, Result, text};

use crate::files::Files;
use crate::kubefile::{Compiler, Step, Word};
use crate::session::Session;
use crate::stage::Stage;
use crate::version_range::{RANGE_LABEL, VersionRange};
use crate::{fetch, packages};

/// The stage that becomes the image, before it has container images or layers.
pub(crate) fn target(session: &Session, platform: &Platform) -> Result<Stage> {
    let compiler = session.compiler(platform)?;
    Stages::new(session, &compiler, platform)?.target()
}

/// The stages of one file for one platform.
struct Stages<'a> {
    session: &'a Session<'a>,
    compiler: &'a Compiler<'a>,
    platform: &'a Platform,
    names: Vec<Option<String>>,
    built: BTreeMap<usize, Arc<Stage>>,
}

impl<'a> Stages<'a> {
    fn new(
        session: &'a Session<'a>,
        compiler: &'a Compiler<'a>,
        platform: &'a Platform,
    ) -> Result<Self> {
        let names = compiler.stage_names()?;
        Ok(Self { session, compiler, platform, names, built: BTreeMap::new() })
    }

    /// Builds the stage that was asked for, or else the last.
    fn target(mut self) -> Result<Stage> {
        let count = self.names.len();
        let number = match &self.session.options.target {
            None => count - 1,
            Some(name) => self.number(name, count).ok_or_else(|| {
                Error::input(format!("there is no stage {name}")).with_help(self.known(name, count))
            })?,
        };
        let mut stage = self.build(number)?;
        if !self.platform.accepts(&stage.image.platform) {
            let (made, wanted) = (&stage.image.platform, self.platform);
            return Err(Error::input(format!(
                "FROM makes an image for {made}, and {wanted} is wanted"
            ))
            .with_help(format!("pass --platform {made}, or take --platform off the last FROM")));
        }
        stage.image.platform = self.platform.clone();
        architecture::check(&stage)?;
        Ok(stage)
    }

    fn number(&self, name: &str, before: usize) -> Option<usize> {
        let name = Some(name.to_lowercase());
        self.names[..before].iter().position(|known| *known == name)
    }

    fn known(&self, typed: &str, before: usize) -> String {
        let names: Vec<&str> = self.names[..before].iter().flatten().map(String::as_str).collect();
        match text::nearest(typed, &names) {
            Some(near) => format!("did you mean the stage {near}?"),
            None if names.is_empty() => "a stage gets its name by FROM IMAGE AS NAME".into(),
            None => format!("the stages are {}", names.join(", ")),
        }
    }

    /// The stage or image that a `--from` of the stage `number` names.
    fn origin(&mut self, from: Option<&Word>, number: usize) -> Result<Option<Arc<Stage>>> {
        from.map(|name| self.source(name, number, self.platform)).transpose()
    }

    /// What FROM or `--from` names in the stage `user`: an earlier stage, or an image.
    fn source(&mut self, name: &Word, user: usize, platform: &Platform) -> Result<Arc<Stage>> {
        let by_number = name.text.parse().ok().filter(|&number| number < user);
        if let Some(number) = self.number(&name.text, user).or(by_number) {
            if !self.built.contains_key(&number) {
                let stage = self.build(number)?;
                self.built.insert(number, Arc::new(stage));
            }
            return Ok(self.built[&number].clone());
        }
        if name.text == "scratch" {
            return Ok(Arc::new(Stage::empty(platform)));
        }
        if self.number(&name.text, self.names.len()).is_some() && !name.text.contains([':', '/']) {
            return Err(name
                .place
                .error(format!("the stage {} is not above this line", name.text)));
        }
        let names = self.names[..user].iter().flatten();
        if !name.text.contains([':', '/']) && text::nearest(&name.text, names).is_some() {
            let error = name.place.error(format!("there is no stage {}", name.text));
            return Err(error.with_help(self.known(&name.text, user)));
        }
        name.place.blame(self.base(name, platform)).map(Arc::new)
    }

    fn base(&self, word: &Word, platform: &Platform) -> Result<Stage> {
        let name: Reference = word.parse()?;
        self.session.warn_if_floating(&word.place, &name);
        let session = self.session;
        if session.is_validating() && session.store.find(&name)?.is_none() {
            session.warn(&word.place, format!("{name} is not in the store, so it was not checked"));
            return Ok(Stage { partial: true, ..Stage::empty(platform) });
        }
        let root = fetch::base(session, &name)?;
        let open = || {
            let image = Image::open(session.store, &root, platform)?;
            // sealer's bases pass on no launch list, and a container image's command is none.
            let forgets = image.is_foreign() && image.maker() != Some(Maker::Sealos);
            let (base, mut image) = (Arc::new(image.tree()?), (*image).clone());
            if forgets {
                image.description.launch.clear();
            }
            let inherited = Arc::new(image.clone());
            Ok::<_, Error>(Stage {
                image,
                inherited,
                files: Files::of(&base),
                base,
                ..Stage::empty(platform)
            })
        };
        open().with_context(|| format!("cannot build on {name}"))
    }

    fn has(&self, image: &Word) -> Result<bool> {
        Ok(self.session.store.find(&image.parse()?)?.is_some())
    }

    fn build(&mut self, number: usize) -> Result<Stage> {
        let mut header = self.compiler.header(number)?;
        if let Some(fallback) = header.fallback.take()
            && self.has(&fallback)?
            && !self.has(&header.base)?
        {
            let note =
                format!("building on {}, as the store lacks {}", fallback.text, header.base.text);
            self.session.note(&fallback.place, note);
            header.base = fallback;
        }
        let platform = header.platform.as_ref().unwrap_or(self.platform);
        let mut stage = Arc::unwrap_or_clone(self.source(&header.base, number, platform)?);
        let mut apps = apps::Pending::default();
        let (mut ranges, mut inputs, mut runs) = (Vec::new(), Vec::new(), 0);
        let (mut checks, mut collectors) = (Vec::new(), Vec::new());
        for (place, step) in self.compiler.steps(number, &stage.image.env)? {
            let (session, image) = (self.session, &mut stage.image);
            match step {
                Step::Copy(copy) => {
                    let from = self.origin(copy.from.as_ref(), number)?;
                    place.blame(copy::apply(session, &mut stage, from.as_deref(), &copy))?;
                }
                Step::Run(_) if session.is_validating() => stage.partial = true,
                Step::Run(run) => {
                    runs += 1;
                    place.blame(run::apply(
                        session,
                        &mut stage,
                        &run,
                        self.platform,
                        (number, runs),
                    ))?;
                }
                Step::Packages { platform: Some(only), .. } if !only.accepts(self.platform) => {
                    if !session.platforms().iter().any(|built| only.accepts(built)) {
                        session.warn(place, format!("this is skipped, as {only} is not built"));
                    }
                }
                Step::Packages { source, systems, install, .. } => {
                    let mut found = Stage::empty(self.platform);
                    copy::apply(session, &mut found, None, &source)?;
                    if !found.partial {
                        let added =
                            packages::add(session, &mut stage, &found.files, systems, &install);
                        let word = &source.sources[0];
                        let name = fetch::public(&word.text);
                        word.place.blame(
                            added.context(format!("cannot bundle the packages of {name}")),
                        )?;
                    }
                }
                Step::Folder(path) => place.blame(copy::make_folder(&mut stage.files, &path))?,
                Step::Env(name, value) => drop(image.env.insert(name, value)),
                Step::Label(name, value) => drop(image.labels.insert(name, value)),
                Step::Image { name, from } => stage.wanted.push((place, name, from)),
                Step::IgnoreImage(name) => stage.ignored.push(name),
                Step::Reviewed(subject) => stage.reviewed.push(subject),
                Step::Input { input, sample } => inputs.push((place, input, sample)),
                Step::App(app) => {
                    let from = self.origin(app.from.as_ref(), number)?;
                    place.blame(apps.declare(session, &mut stage, from.as_deref(), app))?;
                }
                Step::AppCommand { name, .. } | Step::AppEnv { name, .. }
                    if stage.partial && apps::find(image, &name).is_err() => {}
                Step::AppCommand { name, command } => apps::command(image, &name, command)?,
                Step::AppEnv { name, env } => apps::find(image, &name)?.env.extend(env),
                Step::HostPart(part) => {
                    let from = self.origin(part.from.as_ref(), number)?;
                    host_parts::declare(session, &mut stage, from.as_deref(), part)?;
                }
                Step::PreflightCheck(check) => checks.push((place, check)),
                Step::Collector(collector) => collectors.push((place, collector)),
                Step::ForgetLaunch => {
                    image.description.launch.clear();
                    apps.replaced = Some(place);
                }
                Step::LaunchApp(name) => apps.launch(image, name),
                Step::LaunchCommand(command) => {
                    let (launch, old) = (&mut image.description.launch, session.is_old());
                    let command = Launch::Command(command);
                    if !(old && launch.contains(&command)) {
                        launch.push(command);
                    }
                }
                Step::KubeVersion(range) => ranges.push((place, range)),
                Step::Warning(message) => session.warn(place, message),
            }
        }
        apps.finish(self.session, &mut stage)?;
        inputs::declare(&mut stage, inputs)?;
        diagnostics::declare(&mut stage.image.description.preflight_checks, &checks)?;
        diagnostics::declare(&mut stage.image.description.collectors, &collectors)?;
        for (place, range) in ranges {
            place.blame(require_kubernetes(&mut stage.image, range, &header.base.text))?;
        }
        Ok(stage)
    }
}

impl Session<'_> {
    fn is_old(&self) -> bool {
        self.reading.dialect == Some(crate::Dialect::Old)
    }
}

fn require_kubernetes(image: &mut ImageContent, range: String, base: &str) -> Result<()> {
    if let Some(version) = image.labels.get(KUBERNETES_VERSION_LABEL)
        && !range.parse::<VersionRange>()?.allows(version)?
    {
        return Err(Error::input(format!(
            "KUBEVERSION asks for {range}, and {base} has Kubernetes {version}"
        )));
    }
    image.labels.insert(RANGE_LABEL.into(), range);
    Ok(())
}
