//! Finding the container images that a stage needs, and saying why it needs each.

mod chart;
mod chart_files;
mod commands;
mod lists;
mod manifest;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use sealift_image::description::{CONTAINER_IMAGES, HostPartKind};
use sealift_image::{Context, Error, Reference, Result, TreePath, text};

pub(crate) use self::chart_files::is_chart;
use self::commands::{Install, Uses};
pub(crate) use self::lists::Private;
use self::manifest::Findings;
pub(crate) use self::manifest::check_pod;
use crate::Dialect;
use crate::files::{AUTH_LIST, File, Files, Item, Reader, Source, join};
use crate::kubefile::{ImageSource, Place};
use crate::session::Session;
use crate::stage::Stage;

const MAX_TEXT: u64 = 32 << 20;
/// A file that nothing is known to apply is looked at only up to this size.
const MAX_BYSTANDER: u64 = 1 << 20;

type Env = BTreeMap<String, String>;

/// Why an image is needed, and where it may be had.
#[derive(Debug, Clone, Default)]
pub(crate) struct Need {
    pub(crate) reasons: BTreeSet<String>,
    /// Its IMAGE line.
    pub(crate) place: Option<Place>,
    pub(crate) source: Option<ImageSource>,
}

#[derive(Default)]
pub(crate) struct Needs {
    pub(crate) images: BTreeMap<Reference, Need>,
    pub(crate) private: Vec<Private>,
}

/// Looks at what the stage adds to its base, and warns of what it cannot be sure of.
pub(crate) fn needs(session: &Session, stage: &Stage) -> Result<Needs> {
    let mut search = Search { session, stage, needs: Needs::default(), suspects: BTreeMap::new() };
    for (place, name, source) in &stage.wanted {
        let need = search.need(name.clone(), "IMAGE");
        if need.source.is_none() || source.is_some() {
            (need.place, need.source) = (Some(place.clone()), source.clone());
        }
    }
    search.commands();
    search.given_lists()?;
    search.tree(&stage.files)?;
    if session.reading.dialect == Some(Dialect::Sealos) {
        search.tree(&uncopied(session, &stage.files)?)?;
    }

    let Search { mut needs, suspects, .. } = search;
    let mut ignored = session.options.ignored_images.clone();
    for path in &session.options.ignored_image_lists {
        ignored.extend(lists::lines(
            &path.display().to_string(),
            &text::read(path, MAX_TEXT)?,
            str::parse,
        )?);
    }
    needs.images.retain(|name, _| !ignored.contains(name));
    let inherited = stage.image.description.container_images.iter().map(|image| &image.name);
    let settled: BTreeSet<&Reference> =
        needs.images.keys().chain(inherited).chain(&ignored).collect();
    for (file, names) in suspects {
        // A name without a version, as in a chart's values, is settled by any version.
        let is_open = |name: &&Reference| {
            let same = |other: &&Reference| other.repository() == name.repository();
            !(settled.contains(name) || name.tag() == Some("latest") && settled.iter().any(same))
        };
        let open: Vec<String> = names.iter().filter(is_open).map(Reference::to_string).collect();
        if !open.is_empty() {
            let advice = "add IMAGE if it is needed, or pass --ignore-image";
            session.warn(
                file,
                format!("looks like an image, and is not bundled: {}; {advice}", open.join(", ")),
            );
        }
    }
    Ok(needs)
}

/// sealos looks in the context, so its files need not copy what names their images.
fn uncopied(session: &Session, copied: &Files) -> Result<Files> {
    let mut files = Files::default();
    for top in ["manifests", "charts", "images/shim", "images/skopeo"] {
        if let (None, Some((folder, Item::Folder { .. }))) =
            (copied.get(top), session.context.find(top.as_bytes())?)
        {
            session.context.walk(&folder, &mut |below, item| {
                files.put(TreePath::new(join(top.as_bytes(), below))?, item)
            })?;
        }
    }
    Ok(files)
}

struct Search<'a> {
    session: &'a Session<'a>,
    stage: &'a Stage,
    needs: Needs,
    suspects: BTreeMap<String, BTreeSet<Reference>>,
}

impl Search<'_> {
    fn need(&mut self, name: Reference, reason: &str) -> &mut Need {
        let need = self.needs.images.entry(name).or_default();
        need.reasons.insert(reason.into());
        need
    }

    fn take(&mut self, file: &str, found: Findings) {
        for name in found.images {
            self.need(name, file);
        }
        found.doubts.into_iter().for_each(|doubt| self.session.warn(file, doubt));
        self.suspect(file, found.suspects);
    }

    fn suspect(&mut self, file: &str, names: BTreeSet<Reference>) {
        if !names.is_empty() {
            self.suspects.entry(file.into()).or_default().extend(names);
        }
    }

    /// The lists that flags name. Their paths stay out of the image, as they differ by machine.
    fn given_lists(&mut self) -> Result<()> {
        let (options, context) = (self.session.options, self.session.context.unfiltered());
        let read =
            |path: &Path| Ok::<_, Error>((path.display().to_string(), text::read(path, MAX_TEXT)?));
        for path in &options.image_lists {
            let (file, text) = read(path)?;
            for name in lists::lines(&file, &text, str::parse)? {
                self.need(name, "--image-list");
            }
        }
        let private = match &options.auth_list {
            Some(path) => Some(read(path)?),
            None => context.text(AUTH_LIST)?.map(|text| (AUTH_LIST.into(), text)),
        };
        if let Some((file, text)) = private {
            let private = lists::private(&file, &text)?;
            for name in private.iter().flat_map(|section| &section.images) {
                self.need(name.clone(), AUTH_LIST);
            }
            self.needs.private = private;
        }
        Ok(())
    }

    fn tree(&mut self, files: &Files) -> Result<()> {
        let Stage { image, base, inherited, .. } = self.stage;
        let is_own = |(path, item): &(&TreePath, &Item)| !item.is(base.get(path));
        let uses = Uses::of(files, &image.description, &image.env)?;
        // What the base does with its own files was settled when the base was built.
        let settled = Uses::of(files, &inherited.description, &inherited.env)?;
        let mut charts = BTreeSet::<&TreePath>::new();
        let mut reader = Reader::default();
        for (path, item) in files.iter().filter(|(path, _)| !path.starts_with(CONTAINER_IMAGES)) {
            let in_chart = |path: &TreePath| {
                std::iter::successors(path.parent(), TreePath::parent).any(|p| charts.contains(&p))
            };
            if !charts.is_empty() && in_chart(path) {
                continue;
            }
            if is_chart(files, path) {
                charts.insert(path);
                let changed =
                    is_own(&(path, item)) || files.below(path).any(|entry| is_own(&entry));
                let is_open = |install: &&Install| {
                    let is_new =
                        |values| files.get(values).is_some_and(|item| is_own(&(values, item)));
                    changed
                        || !settled.installs.contains(install)
                        || install.values.iter().any(is_new)
                };
                let installs = uses.installs.iter().filter(|install| install.chart == *path);
                self.chart(files, path, installs.filter(is_open).cloned().collect(), changed)
                    .with_context(|| format!("cannot find the images of the chart {path}"))?;
                continue;
            }
            let applied = uses.applies(path);
            if !(is_own(&(path, item)) || applied && !settled.applies(path)) {
                continue;
            }
            let binding = applied || self.is_meant(path) || self.is_static_pod(path);
            let read = match item {
                Item::File(file) => self.file(path, file, binding, &mut reader),
                Item::Link(_) => match files.find(path.as_bytes()) {
                    Ok(Some((_, Item::File(file)))) => {
                        self.file(path, &file, binding, &mut Reader::default())
                    }
                    _ => Ok(()),
                },
                Item::Folder { .. } => Ok(()),
            };
            read.with_context(|| format!("cannot find the images of {path}"))?;
        }
        Ok(())
    }

    fn is_static_pod(&self, path: &TreePath) -> bool {
        let mut parts = self.stage.image.description.host_parts.iter();
        parts.any(|part| part.kind == HostPartKind::StaticPod && part.file == *path)
    }

    /// Whether what stands at `path` is there to be installed.
    fn is_meant(&self, path: &TreePath) -> bool {
        let mut applications = self.stage.image.description.applications.iter();
        path.starts_with("manifests") || applications.any(|known| path.starts_with(&known.folder))
    }

    /// The image's env, and that of the application that `path` belongs to.
    fn env(&self, path: &TreePath) -> Env {
        let applications = self.stage.image.description.applications.iter();
        let own = applications
            .filter(|known| path.starts_with(&known.folder))
            .flat_map(|a| a.env.clone());
        self.stage.image.env.clone().into_iter().chain(own).collect()
    }

    /// Looks for suspects in the launch commands and the env.
    fn commands(&mut self) {
        let (image, mut words) = (&self.stage.image, Findings::default());
        for (text, _) in commands::all(&image.description) {
            words.read_words(text, false);
        }
        for (name, value) in &image.env {
            words.read_words(&format!("{name}={value}"), false);
        }
        self.take(&self.session.options.file.display().to_string(), words);
    }

    fn file<'f>(
        &mut self,
        path: &TreePath,
        file: &'f File,
        binding: bool,
        reader: &mut Reader<'f>,
    ) -> Result<()> {
        let plain = path.as_bytes().strip_suffix(b".tmpl");
        let ends = |ends: &[&str]| {
            ends.iter().any(|end| plain.unwrap_or(path.as_bytes()).ends_with(end.as_bytes()))
        };
        let is_list = path.starts_with("manifests/imageList") || path.starts_with("images/shim");
        let is_archives = path.starts_with("images/skopeo/tar.txt");
        let is_manifest = ends(&[".yaml", ".yml"])
            || self.is_static_pod(path)
            || binding && (plain.is_some() || ends(&[".json"]) && holds_objects(file)?);
        let is_bystander = (is_manifest || ends(&[".sh"])) && file.size <= MAX_BYSTANDER;
        if !(is_list || is_archives || is_bystander || is_manifest && binding) {
            return Ok(());
        }
        let (name, mut text) = (path.to_string(), read_text(reader, file)?);
        if plain.is_some() {
            text = manifest::fill_in(&text, &self.env(path));
        }
        let mut found = Findings::default();
        if is_list {
            found.images.extend(lists::lines(&name, &text, str::parse::<Reference>)?);
        } else if is_archives {
            for (source, image) in lists::lines(&name, &text, archive_line)? {
                self.need(image, &name).source = Some(source);
            }
        } else if ends(&[".sh"]) {
            found.read_words(&text, false);
        } else {
            found.read_manifests(&text);
            if !binding {
                found = Findings { suspects: found.images, ..Findings::default() };
            }
        }
        self.take(&name, found);
        Ok(())
    }
}

/// sealos's `docker-archive:FILE@NAME`, with FILE beside the list.
fn archive_line(line: &str) -> Result<(ImageSource, Reference)> {
    match line
        .split_once('@')
        .map(|(source, name)| Ok::<_, Error>((source.parse()?, name)))
        .transpose()?
    {
        Some((ImageSource::Archive { path, tag }, name)) => {
            Ok((ImageSource::Archive { path: format!("images/skopeo/{path}"), tag }, name.parse()?))
        }
        _ => Err(Error::input("write docker-archive:FILE@NAME or oci-archive:FILE@NAME")),
    }
}

pub(crate) fn read_text<'f>(reader: &mut Reader<'f>, file: &'f File) -> Result<String> {
    decode(&reader.whole(file, MAX_TEXT)?)
}

/// A comment in another encoding must not hide the images around it.
fn decode(bytes: &[u8]) -> Result<String> {
    text::decode(bytes).or_else(|_| text::decode(String::from_utf8_lossy(bytes).as_bytes()))
}

/// Whether `path` is YAML or JSON that holds Kubernetes objects, and not settings for a script.
pub(crate) fn is_manifest(files: &Files, path: &TreePath) -> Result<bool> {
    let name = path.name().strip_suffix(b".tmpl").unwrap_or(path.name());
    let fits = [".yaml", ".yml", ".json"].iter().any(|end| name.ends_with(end.as_bytes()));
    let Some((_, Item::File(file))) = files.find(path.as_bytes())?.filter(|_| fits) else {
        return Ok(false);
    };
    holds_objects(&file).with_context(|| format!("cannot read {path}"))
}

fn holds_objects(file: &File) -> Result<bool> {
    let text = decode(&Reader::default().start(file, MAX_BYSTANDER)?)?;
    Ok(text.contains("apiVersion") && text.contains("kind"))
}
