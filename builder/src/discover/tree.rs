//! Going through a tree: its plain files, its kustomizations, and then its charts in launch order.

use std::collections::BTreeSet;

use sealift_image::description::{Action, Application, CONTAINER_IMAGES, HostPartKind, Launch};
use sealift_image::{Context, Error, Reference, Result, TreePath};

use super::commands::Uses;
use super::findings::Findings;
use super::install::Install;
use super::{MAX_BYSTANDER, Search, holds_objects, lists, names, template};
use crate::chart::{Unpacked, is_chart};
use crate::files::{File, Files, Item, Reader, Source};
use crate::kubefile::ImageSource;
use crate::kustomization::Kustomization;

/// How the image uses its files, and how its base did.
struct Both {
    now: Uses,
    /// What the base does with its own files was settled when the base was built.
    settled: Uses,
}

impl Search<'_> {
    pub(super) fn tree(&mut self, files: &Files) -> Result<()> {
        let (image, inherited) = (&self.stage.image, &self.stage.inherited);
        let uses = Both {
            now: Uses::of(
                files,
                &image.description,
                &self.image_env().into_iter().chain(self.stage.samples.clone()).collect(),
            )?,
            settled: Uses::of(files, &inherited.description, &inherited.env)?,
        };
        for (place, open) in uses.now.open.difference(&uses.settled.open) {
            if open.is_beyond_files() || !self.stage.partial {
                let kubefile = self.session.options.file.display().to_string();
                self.session.gaps.add(open.gap(if place.is_empty() { &kubefile } else { place }));
            }
        }
        let built = self.kustomizations(files, &uses)?;
        let charts = self.plain_files(files, &uses, &built)?;
        self.charts(files, &uses, &charts)
    }

    fn is_own(&self, files: &Files, path: &TreePath) -> bool {
        files.get(path).is_some_and(|item| !item.is(self.stage.base.get(path)))
    }

    /// Gives all the files and folders that they are made of.
    fn kustomizations(&mut self, files: &Files, uses: &Both) -> Result<Kustomization> {
        let mut built = Kustomization::default();
        for folder in &uses.now.kustomized {
            let name = if folder.is_empty() { ".".into() } else { String::from_utf8_lossy(folder) };
            let all = Kustomization::read(files, folder).unwrap_or_else(|error| {
                self.take(
                    &name,
                    Findings { doubts: [error.to_string()].into(), ..Findings::default() },
                );
                Kustomization::default()
            });
            let is_open = !uses.settled.kustomized.contains(folder)
                || all.files.keys().any(|path| self.is_own(files, path));
            if is_open && !all.files.is_empty() {
                let found = self
                    .kustomization(&name, folder, &all)
                    .with_context(|| format!("cannot find the images of {name}"))?;
                self.take(&name, found);
            }
            built.files.extend(all.files);
            built.folders.extend(all.folders);
        }
        Ok(built)
    }

    /// Gives the charts that it passes over.
    fn plain_files<'f>(
        &mut self,
        files: &'f Files,
        uses: &Both,
        built: &Kustomization,
    ) -> Result<BTreeSet<&'f TreePath>> {
        let (mut charts, mut reader) = (BTreeSet::<&TreePath>::new(), Reader::default());
        let scripts: BTreeSet<&TreePath> = self
            .stage
            .image
            .description
            .applications
            .iter()
            .flat_map(|it| &it.actions)
            .filter_map(|action| if let Action::Script(path) = action { Some(path) } else { None })
            .collect();
        for (path, item) in files.iter().filter(|(path, _)| !path.starts_with(CONTAINER_IMAGES)) {
            let applied = uses.now.applies(path);
            let mut above = std::iter::successors(path.parent(), TreePath::parent);
            // A manifest or a script may lie at the top of a chart.
            let is_beside = |chart: &TreePath| {
                path.parent().as_ref() == Some(chart) && (applied || scripts.contains(path))
            };
            if !charts.is_empty() && above.any(|it| charts.contains(&it) && !is_beside(&it)) {
                continue;
            } else if is_chart(files, path) {
                charts.insert(path);
                continue;
            }
            let is_open =
                !item.is(self.stage.base.get(path)) || applied && !uses.settled.applies(path);
            if !is_open || built.files.contains_key(path) && !applied {
                continue;
            }
            let is_left_out = built.folders.iter().any(|folder| path.starts_with(folder));
            let binding =
                applied || self.is_meant(path) && !is_left_out || self.is_static_pod(path);
            let read = match item {
                Item::File(file) => {
                    self.file(path, file, binding, uses.now.names(path), &mut reader)
                }
                Item::Link(_) => match files.find(path.as_bytes()) {
                    Ok(Some((_, Item::File(file)))) => self.file(
                        path,
                        &file,
                        binding,
                        uses.now.names(path),
                        &mut Reader::default(),
                    ),
                    _ => Ok(()),
                },
                Item::Folder { .. } => Ok(()),
            };
            read.with_context(|| format!("cannot find the images of {path}"))?;
        }
        Ok(charts)
    }

    /// A chart sees the APIs that earlier applications define. One that a command installs sees all.
    fn charts(&mut self, files: &Files, uses: &Both, charts: &BTreeSet<&TreePath>) -> Result<()> {
        let mut open = BTreeSet::new();
        for chart in charts.iter().filter(|chart| {
            !self.stage.unfetched.iter().any(|it| it.starts_with(chart) || chart.starts_with(it))
        }) {
            open.extend(
                self.open_installs(files, uses, chart).with_context(|| cannot_find(chart))?,
            );
        }
        let (description, mut apis) = (&self.stage.image.description, BTreeSet::new());
        let launched = description.launch.iter().filter_map(|item| match item {
            Launch::Application(name) => {
                description.applications.iter().find(|it| it.name == *name)
            }
            Launch::Command(_) => None,
        });
        // What commands apply is taken to come first, as the order inside a script is not known.
        let of_applications = |file: &String| {
            description.applications.iter().any(|it| file.starts_with(&format!("{}/", it.folder)))
        };
        apis.extend(
            self.found
                .iter()
                .filter(|(file, _)| !of_applications(file))
                .flat_map(|(_, found)| found.apis.clone()),
        );
        for application in launched {
            for action in
                application.actions.iter().take_while(|_| !open.is_empty()).collect::<Vec<_>>()
            {
                let mut found = Findings::default();
                match action {
                    Action::Manifest(path) => {
                        found.read_manifests(&files.text(path)?.unwrap_or_default())
                    }
                    Action::Chart(chart) => {
                        let install = uses.now.installs.iter().find(|it| {
                            it.chart == *chart && it.application.as_ref() == Some(&application.name)
                        });
                        match install {
                            Some(install) if open.remove(install) => {
                                found = self.render(files, install, &apis)?
                            }
                            Some(install) if uses.settled.installs.contains(install) => {
                                found.apis = self.apis_of(files, install, &apis)?
                            }
                            _ => {}
                        }
                    }
                    Action::Script(_) | Action::Command(_) => {}
                }
                apis.extend(found.apis);
            }
            let own = self.found.iter().filter(|(file, _)| {
                TreePath::new(file).is_ok_and(|it| it.starts_with(&application.folder))
            });
            apis.extend(own.flat_map(|(_, found)| found.apis.clone()));
        }
        // One that needs another's definitions gets a second try, after the others.
        let mut left = Vec::new();
        for install in &open {
            match self.render(files, install, &apis) {
                Ok(found) => apis.extend(found.apis),
                Err(error) if open.len() == 1 => return Err(error),
                Err(_) => left.push(install),
            }
        }
        left.into_iter().try_for_each(|install| self.render(files, install, &apis).map(drop))
    }

    fn render(
        &mut self,
        files: &Files,
        install: &Install,
        apis: &BTreeSet<String>,
    ) -> Result<Findings> {
        let found =
            self.chart(files, install, apis).with_context(|| cannot_find(&install.chart))?;
        self.take(&install.chart.to_string(), found.clone());
        Ok(found)
    }

    /// The ways in which `chart` is installed that the base's build has not seen.
    fn open_installs(&self, files: &Files, uses: &Both, chart: &TreePath) -> Result<Vec<Install>> {
        let about = Unpacked::open(&self.session.cache, files, chart)?.about()?;
        let beside = super::rendering::beside(chart, &about)
            .into_iter()
            .flat_map(|path| [[&path, &b".tmpl"[..]].concat(), path]);
        let beside: Vec<&TreePath> = beside.filter_map(|path| files.key(&path)).collect();
        let has_new_values = beside.iter().any(|path| self.is_own(files, path));
        let has_new_inputs =
            self.stage.image.description.inputs != self.stage.inherited.description.inputs;
        let changed = self.is_own(files, chart)
            || has_new_values
            || files.below(chart).any(|(path, _)| self.is_own(files, path));
        let all: Vec<&Install> =
            uses.now.installs.iter().filter(|install| install.chart == *chart).collect();
        let is_open = |install: &&Install| {
            let takes_input = |name: &String| {
                let inputs = self.stage.image.description.inputs.iter();
                has_new_inputs
                    && inputs.flat_map(|it| &it.chart_values).any(|it| it.application == *name)
            };
            changed
                || !uses.settled.installs.contains(install)
                || install.values.iter().any(|path| self.is_own(files, path))
                || install.application.as_ref().is_some_and(takes_input)
        };
        let mut open: Vec<Install> = all.iter().copied().filter(is_open).cloned().collect();
        // As sealos does, for a chart that no command names or that has values beside it.
        if changed
            && (all.is_empty()
                || !beside.is_empty() && all.iter().all(|it| it.application.is_none()))
        {
            open.push(Install { takes_values_beside: true, ..Install::plain(chart, "") });
        }
        Ok(open)
    }

    /// Whether it holds values for an application's chart, whose rendering shows what they come to.
    fn is_values(&self, path: &TreePath, file: &File) -> Result<bool> {
        let is_its = |it: &Application| {
            let has_only_chart = it.actions.iter().any(|it| matches!(it, Action::Chart(_)))
                && !it.actions.iter().any(|it| matches!(it, Action::Script(_)));
            let is_beside = |action: &Action| matches!(action, Action::Chart(chart) if path.as_bytes().starts_with(format!("{chart}.values.yaml").as_bytes()));
            it.actions.iter().any(is_beside)
                || has_only_chart
                    && path.starts_with(&it.folder)
                    && path.to_string().contains("values")
        };
        Ok(self.stage.image.description.applications.iter().any(is_its)
            && !holds_objects(path, file)?)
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

    fn file<'f>(
        &mut self,
        path: &TreePath,
        file: &'f File,
        binding: bool,
        is_named: bool,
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
            || is_named && !ends(&[".sh"])
            || binding && (plain.is_some() || ends(&[".json"]) && holds_objects(path, file)?);
        let is_bystander = (is_manifest || ends(&[".sh"])) && file.size <= MAX_BYSTANDER;
        let is_rules = path.name() == super::rules::FILE.as_bytes();
        if !(is_list || is_archives || is_bystander || is_manifest && binding) || is_rules {
            return Ok(());
        }
        let (name, mut text) = (path.to_string(), reader.text(file)?);
        if plain.is_some() {
            text = template::fill_in(&text, &self.env(path));
        }
        let mut found = Findings::default();
        if is_list {
            for image in lists::lines(&name, &text, str::parse::<Reference>)? {
                self.need(image, &name);
            }
        } else if is_archives {
            for (source, image) in lists::lines(&name, &text, archive_line)? {
                self.need(image, &name).source = Some(source);
            }
        } else if ends(&[".sh"]) {
            found.suspects = names::in_script(&text);
        } else {
            found.read_manifests(&text);
            if self.is_values(path, file)? {
                self.optional.entry(name).or_default().extend(found.bundled().cloned());
                return Ok(());
            } else if !binding {
                found = Findings {
                    suspects: found.bundled().cloned().collect(),
                    ..Findings::default()
                };
            }
        }
        self.take(&name, found);
        Ok(())
    }
}

fn cannot_find(chart: &TreePath) -> String {
    format!("cannot find the images of the chart {chart}")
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
