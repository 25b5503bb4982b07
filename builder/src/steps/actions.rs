//! How an application with no APPCMDS starts, going by what its sources brought.

use std::collections::BTreeSet;

use sealift_image::description::Action;
use sealift_image::{Error, Result, TreePath};

use crate::chart::{self, Unpacked};
use crate::discover;
use crate::files::{Files, Item, Source};
use crate::gaps::Gap;
use crate::kubefile::Word;
use crate::kustomization::{self, Kustomization};
use crate::session::Session;

/// What one source put into an application's folder.
pub(super) struct Brought {
    pub(super) word: Word,
    pub(super) paths: Vec<TreePath>,
    /// For a kustomization with bases outside its folder.
    pub(super) overlay: Option<Overlay>,
}

/// A kustomization and its bases, by their paths from the nearest folder that holds them all.
pub(super) struct Overlay {
    place: TreePath,
    bases: Files,
}

impl Overlay {
    pub(super) fn read(source: &dyn Source, folder: &[u8]) -> Result<Option<Self>> {
        // What cannot be read is reported where the images are looked for.
        let (Ok(all), Ok(folder)) = (Kustomization::read(source, folder), TreePath::new(folder))
        else {
            return Ok(None);
        };
        let outside: Vec<_> =
            all.files.iter().filter(|(path, _)| !path.starts_with(&folder)).collect();
        if outside.is_empty() {
            return Ok(None);
        }
        let above = std::iter::successors(folder.parent(), TreePath::parent);
        // A base may be reached by way of any folder between it and the overlay.
        let climbs =
            all.documents.iter().flat_map(|it| it.pairs().flat_map(|(_, list)| list.items()));
        let climbs =
            climbs.filter_map(|item| Some(item.text()?.matches("..").count())).max().unwrap_or(0);
        let top = above
            .skip(climbs.saturating_sub(1))
            .find(|top| outside.iter().all(|(path, _)| path.starts_with(top)));
        let from_top = |path: &TreePath| {
            TreePath::new(
                &path.as_bytes()[top.as_ref().map_or(0, |top| top.as_bytes().len() + 1)..],
            )
        };
        let mut bases = Files::default();
        for (path, file) in outside {
            bases.put(from_top(path)?, Item::File(file.clone()))?;
        }
        Ok(Some(Self { place: from_top(&folder)?, bases }))
    }

    /// Moves the overlay's `paths` down into its place, and puts its bases around it.
    fn pack(&self, files: &mut Files, folder: &TreePath, paths: &[TreePath]) -> Result<()> {
        let mut packed: Vec<(TreePath, Item)> =
            self.bases.iter().map(|(path, item)| (path.clone(), item.clone())).collect();
        for top in paths {
            for (path, item) in
                files.get(top).map(|item| (top, item)).into_iter().chain(files.below(top))
            {
                packed.push((
                    self.place.join(&path.as_bytes()[folder.as_bytes().len() + 1..])?,
                    item.clone(),
                ));
            }
            files.remove(top);
        }
        packed.into_iter().try_for_each(|(path, item)| files.put(folder.join(path)?, item))
    }
}

/// Each source in turn: a chart is installed, a kustomization or a manifest is applied, and a
/// script is run. Anything else is material for them.
pub(super) fn derive(
    session: &Session,
    files: &mut Files,
    folder: &TreePath,
    sources: &[Brought],
) -> Result<Vec<Action>> {
    let is_chart = chart::is_chart(files, folder);
    let heads: &[&str] = if is_chart { &["Chart.yaml"] } else { &kustomization::FILE_NAMES };
    let is_head = |path: &TreePath| heads.iter().any(|name| name.as_bytes() == plain(path.name()));
    let main = sources.iter().position(|source| source.paths.iter().any(is_head));
    let is_whole = is_chart || Kustomization::is_in(files, folder.as_bytes());
    let mut whole = is_whole.then(|| match is_chart {
        true => Action::Chart(folder.clone()),
        false => Action::Command("kubectl apply -k .".into()),
    });
    let parts = Kustomization::read(files, folder.as_bytes()).unwrap_or_default().files;
    let (mut actions, mut seen) =
        (Vec::from_iter(whole.take_if(|_| main.is_none())), BTreeSet::new());
    for (at, source) in sources.iter().enumerate() {
        if Some(at) == main {
            for script in source.paths.iter().filter(|path| plain(path.name()).ends_with(b".sh")) {
                session.warn(
                    &source.word.place,
                    format!("{script} is not run; to run it, name it as a source of its own"),
                );
            }
            actions.extend(whole.take());
            continue;
        }
        // What another source adds to a chart's own folders is the chart's.
        let is_charts = |path: &&TreePath| {
            is_chart && [&b"templates"[..], b"crds", b"charts", b"files"].contains(&path.name())
        };
        for top in source.paths.iter().filter(|path| !is_charts(path)) {
            let mut found = loose(files, top)?;
            found.retain(|(path, _)| {
                !parts.contains_key(path) && seen.insert(plain(path.as_bytes()).to_vec())
            });
            actions.extend(found.into_iter().map(|(_, action)| action));
        }
    }
    if let Some(Brought { overlay: Some(overlay), paths, .. }) =
        main.map(|at| &sources[at]).filter(|_| !is_chart)
    {
        overlay.pack(files, folder, paths)?;
        let place = overlay.place.to_string();
        let place = shlex::try_quote(&place).map_err(|error| Error::input(error.to_string()))?;
        let command = actions.iter_mut().filter(|action| matches!(action, Action::Command(_)));
        command.for_each(|action| *action = Action::Command(format!("kubectl apply -k {place}")));
    }
    check(session, folder, &actions)?;
    if let Some(Action::Chart(chart)) =
        actions.iter().find(|action| matches!(action, Action::Chart(_)))
    {
        let has_scripts = actions.iter().any(|action| matches!(action, Action::Script(_)));
        let others = sources.iter().enumerate().filter(|(at, _)| Some(*at) != main);
        take_values(session, files, folder, chart, others.map(|(_, source)| source), has_scripts)?;
    }
    Ok(actions)
}

fn plain(name: &[u8]) -> &[u8] {
    name.strip_suffix(b".tmpl").unwrap_or(name)
}

/// The charts, scripts and manifests at and below `top`, by name.
fn loose(files: &Files, top: &TreePath) -> Result<Vec<(TreePath, Action)>> {
    let (mut actions, mut charts) = (Vec::new(), Vec::<&TreePath>::new());
    for path in std::iter::once(top).chain(files.below(top).map(|(path, _)| path)) {
        if charts.iter().any(|chart| path.starts_with(chart)) {
            continue;
        }
        let name = plain(path.as_bytes());
        let action = if chart::is_chart(files, path) {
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
        actions.push((path.clone(), action));
    }
    Ok(actions)
}

fn check(session: &Session, folder: &TreePath, actions: &[Action]) -> Result<()> {
    if actions.iter().filter(|action| matches!(action, Action::Chart(_))).count() > 1 {
        return Err(Error::input(format!("{folder} holds several charts"))
            .with_help("give each chart an APP of its own, or say how they start with APPCMDS"));
    }
    for action in actions {
        if let Action::Manifest(path) = action
            && kustomization::FILE_NAMES.iter().any(|name| name.as_bytes() == path.name())
        {
            let problem = "this would be applied as a plain manifest, which Kubernetes refuses";
            session.gaps.add(Gap::new(
                path,
                problem,
                "give APP the directory of the one kustomization that is to be applied",
            ));
        }
    }
    Ok(())
}

/// Puts the values file among `sources` where a host looks for it: at `CHART.values.yaml`.
fn take_values<'a>(
    session: &Session,
    files: &mut Files,
    folder: &TreePath,
    chart: &TreePath,
    sources: impl Iterator<Item = &'a Brought>,
    has_scripts: bool,
) -> Result<()> {
    let mut found = Vec::new();
    for (source, path) in
        sources.flat_map(|source| source.paths.iter().map(move |path| (source, path)))
    {
        let name = String::from_utf8_lossy(plain(path.name())).into_owned();
        let is_yaml = [".yaml", ".yml"].iter().any(|end| name.ends_with(end));
        // That one has replaced the chart's own.
        let is_charts = path.starts_with(chart) && name == "values.yaml";
        let is_meant = name.contains("values") || !has_scripts && source.paths.len() == 1;
        if is_yaml && is_meant && !is_charts && !discover::is_manifest(files, path)? {
            found.push((source, path, name));
        }
    }
    if found.is_empty() {
        return Ok(());
    }
    let about = Unpacked::open(&session.cache, files, chart)?.about()?;
    let stems = [
        chart.name(),
        chart::archive_stem(chart.name()).unwrap_or_default(),
        about.field(&["name"]).unwrap_or_default().as_bytes(),
        folder.name(),
    ];
    let rank = |name: &str| match name.strip_suffix(".values.yaml") {
        Some(stem) => {
            Some(stems.iter().position(|it| *it == stem.as_bytes()).unwrap_or(stems.len()))
        }
        None => (!has_scripts && name.contains("values")).then_some(stems.len() + 1),
    };
    found.sort_by_key(|(.., name)| rank(name).unwrap_or(usize::MAX));
    let first = rank(&found[0].2).filter(|first| !has_scripts || *first < stems.len());
    let is_clear = first.is_some() && found.get(1).is_none_or(|(.., name)| rank(name) != first);
    let wanted = format!("{chart}.values.yaml");
    for (at, (source, path, _)) in found.into_iter().enumerate() {
        let end = &path.name()[plain(path.name()).len()..];
        // Templates are rendered only inside an application's folder.
        let is_usable = end.is_empty() || !path.starts_with(chart);
        if at == 0 && is_clear && is_usable {
            let to = TreePath::new([wanted.as_bytes(), end].concat())?;
            let is_found = *path == to
                || files.get(chart).is_some_and(Item::is_folder)
                    && first == Some(2)
                    && !path.starts_with(chart);
            if let Some((_, item)) = files.find(path.as_bytes())?.filter(|_| !is_found) {
                files.put(to, item)?;
            }
        } else {
            let name = String::from_utf8_lossy(stems[2]);
            let remedy = match is_usable {
                true => format!("a chart takes one values file: put all into {name}.values.yaml"),
                false => "set what a site supplies with INPUT --value, and take .tmpl off the name"
                    .into(),
            };
            let gap = Gap::new(
                &source.word.place,
                format!("the chart is not installed with {path}"),
                remedy,
            );
            session.gaps.add(gap.or_review(&path.to_string()));
        }
    }
    Ok(())
}
