//! Making an application's chart whole: from where it lives, and with its dependencies.

use std::collections::BTreeSet;

use sealift_image::{Context, Error, Result, TreePath};

use crate::chart::{self, Unpacked};
use crate::fetch::charts::Remote;
use crate::files::{AUTH_LIST, Files, Item, Source, join};
use crate::kubefile::{ChartFlags, Word};
use crate::session::Session;
use crate::stage::Stage;

const MAX_DEPTH: usize = 16;

/// The chart that the source `word` names, if it is one on the network.
pub(super) fn remote<'a>(
    word: &'a Word,
    is_first: bool,
    flags: &'a ChartFlags,
) -> Result<Option<Remote<'a>>> {
    let mut remote = match flags.repo.as_ref().filter(|_| is_first) {
        Some(repo) => Remote { repository: &repo.text, name: &word.text, version: "" },
        None if word.text.starts_with("oci://") => Remote::of_url(&word.text),
        None => return Ok(None),
    };
    if remote.repository.strip_prefix("oci://").is_some_and(|rest| rest.contains('@')) {
        return Err(word
            .place
            .error("an oci:// URL takes no login")
            .with_help("log in with `sealift login`"));
    }
    if remote.name.is_empty() || remote.name.contains(['/', ':']) {
        return Err(word.place.error("this is not the name of a chart").with_help(
            "write APP NAME oci://HOST/CHART:VERSION, or APP --repo=URL --version=VERSION NAME CHART",
        ));
    }
    match &flags.version {
        Some(version) if remote.version.is_empty() => remote.version = &version.text,
        Some(version) => return Err(version.place.error("the chart's URL has a version too")),
        None => {}
    }
    Ok(Some(remote))
}

/// Puts the chart into `folder`, and gives its path unless it cannot be had while validating.
pub(super) fn fetch(
    session: &Session,
    stage: &mut Stage,
    remote: &Remote,
    folder: &TreePath,
    stem: &str,
) -> Result<Option<TreePath>> {
    let Some(file) = remote.fetch(session)? else {
        session.warn(
            folder,
            format!("the chart {} is not in the cache, so it was not checked", remote.name),
        );
        stage.partial = true;
        return Ok(None);
    };
    let path = folder.join(format!("{stem}.tgz"))?;
    stage.files.put(path.clone(), Item::File(file))?;
    match chart::is_chart(&stage.files, &path) {
        true => Ok(Some(path)),
        false => Err(Error::failed(format!("what was fetched as {} is not a chart", remote.name))),
    }
}

/// Adds what the chart in `folder` depends on and lacks, as `helm dependency build` would.
/// It was copied from `origin` in `source`, where `file://` starts.
pub(super) fn add_dependencies(
    session: &Session,
    stage: &mut Stage,
    folder: &TreePath,
    source: &dyn Source,
    origin: &[u8],
) -> Result<()> {
    let mut left = vec![(folder.clone(), origin.to_vec(), 0)];
    while let Some((chart, origin, depth)) = left.pop() {
        if depth > MAX_DEPTH {
            return Err(Error::input(format!("{folder} has dependencies deeper than {MAX_DEPTH}")));
        }
        let inside = chart.join("charts")?;
        for (number, dependency) in lacking(session, &stage.files, &chart)?.iter().enumerate() {
            let Dependency { name, version, repository } = dependency;
            let mut add = || {
                let Some(path) = repository.strip_prefix("file://") else {
                    let remote = Remote { repository, name, version };
                    let fetched =
                        fetch(session, stage, &remote, &inside, &format!("{name}-{number}"))?;
                    stage.unfetched.extend(fetched.is_none().then(|| folder.clone()));
                    return Ok(());
                };
                let (from, to) = (join(&origin, path.as_bytes()), inside.join(name)?);
                let (from, _) = source
                    .find(&from)?
                    .ok_or_else(|| source.missing(&String::from_utf8_lossy(&from)))?;
                // A link to it leads nowhere in the image.
                stage.files.remove(&to);
                chart::copy(source, &from, &mut stage.files, to.as_bytes())?;
                stage.files.remove(to.join(AUTH_LIST)?);
                left.push((to, from, depth + 1));
                Ok::<_, Error>(())
            };
            add().with_context(|| format!("cannot add the dependency {name} of {chart}"))?;
        }
    }
    Ok(())
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Dependency {
    name: String,
    version: String,
    repository: String,
}

fn lacking(session: &Session, files: &Files, chart: &TreePath) -> Result<BTreeSet<Dependency>> {
    let listed = |names: [&str; 2]| {
        let mut all = Vec::new();
        for name in names {
            for item in chart::read(files, chart, name)?.list("dependencies") {
                let field = |key| item.field(&[key]).unwrap_or_default().to_owned();
                all.push(Dependency {
                    name: field("name"),
                    version: field("version"),
                    repository: field("repository"),
                });
            }
        }
        Ok::<_, Error>(all)
    };
    let mut wanted = listed(["Chart.yaml", "requirements.yaml"])?;
    wanted.retain(|it| !it.repository.is_empty());
    if wanted.is_empty() {
        return Ok(BTreeSet::new());
    }
    let unpacked = Unpacked::open(&session.cache, files, chart)?;
    for present in unpacked.charts.iter().filter(|path| path.as_path().iter().count() == 3) {
        let about = chart::read(&unpacked.files, present, "Chart.yaml")?;
        wanted.retain(|it| Some(it.name.as_str()) != about.field(&["name"]));
    }
    let locked =
        if wanted.is_empty() { Vec::new() } else { listed(["Chart.lock", "requirements.lock"])? };
    for dependency in &mut wanted {
        let range = dependency.version.parse::<crate::version_range::VersionRange>();
        let fits = |it: &&Dependency| {
            (&it.name, &it.repository) == (&dependency.name, &dependency.repository)
                && range.as_ref().is_ok_and(|range| range.allows(&it.version).is_ok_and(|yes| yes))
        };
        if let Some(exact) = locked.iter().find(fits) {
            dependency.version.clone_from(&exact.version);
        }
    }
    Ok(wanted.into_iter().collect())
}

/// Takes out the schemas that helm could not check with no network. An archive becomes a folder.
pub(super) fn drop_remote_schemas(
    session: &Session,
    files: &mut Files,
    chart: &TreePath,
) -> Result<()> {
    let mut unpacked = Unpacked::open(&session.cache, files, chart)?;
    let schemas = unpacked.remote_schemas()?;
    if schemas.is_empty() {
        return Ok(());
    }
    schemas.iter().for_each(|(path, _)| unpacked.files.remove(path));
    // Under its old name, so that the values beside it stay its own.
    files.remove(chart);
    chart::copy(&unpacked.files, chart::TOP.as_bytes(), files, chart.as_bytes())?;
    Ok(())
}
