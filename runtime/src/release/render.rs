//! The files of a release that are made for one host: rendered templates, and what Config
//! documents change. They are no part of the release's listing, so they are never passed on.

use std::collections::BTreeMap;

use sealift_image::{Digest, Error, Image, Result, TreePath, oci, text};

use super::image::ClusterImage;
use super::variables::Variables;
use crate::spec::patch::{FileEdit, Strategy};
use crate::state::member::Member;
use crate::state::paths::BASE_SLOT;
use crate::template::go;

const MAX_FILE: u64 = 16 << 20;

/// The files that a host should get for one slot.
#[derive(Clone)]
pub(crate) struct RenderedFiles {
    pub(crate) inputs: Digest,
    pub(crate) files: BTreeMap<TreePath, (u32, String)>,
    /// Those that it last got, and that are no longer wanted.
    pub(crate) stale: Vec<TreePath>,
    pub(crate) warnings: Vec<String>,
}

/// Gives each image the edits that are for it, with their paths from its top.
pub(crate) fn share_out(edits: &[FileEdit], contents: &mut [ClusterImage]) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for edit in edits {
        let mut takers = Vec::new();
        for (at, content) in contents.iter().enumerate() {
            let is_named =
                |name: &String| name.parse().ok().as_ref() == Some(&content.installed.name);
            let path = match edit.app_name.as_ref().map(|name| content.application(name)) {
                _ if !edit.image.iter().all(is_named) => continue,
                Some(Err(_)) => continue,
                Some(Ok(application)) => application.folder.join(&edit.path)?,
                None => edit.path.clone(),
            };
            let tree = content.whole_tree(content.image())?;
            if content.image().description.host_parts.iter().any(|part| part.file == path)
                || tree.is_folder(&path)
            {
                return Err(Error::input(format!("a Config cannot change {path}")).with_help(
                    "it is a directory, a static pod or a service; change it in the image",
                ));
            }
            let has = |suffix: &[u8]| tree.get([path.as_bytes(), suffix].concat()).is_some();
            takers.push((has(b"") || has(b".tmpl"), at, path));
        }
        if takers.is_empty() {
            warnings.push(format!(
                "the change to {} has no effect: it is for no image of the cluster",
                edit.path
            ));
        }
        let any_has = takers.iter().any(|(has, ..)| *has);
        for (_, at, path) in takers.into_iter().filter(|(has, ..)| *has == any_has) {
            contents[at].edits.push(FileEdit { path, ..edit.clone() });
        }
    }
    Ok(warnings)
}

/// The text of one of an image's files for `member`, rendered and edited.
pub(crate) fn file(
    variables: Variables,
    content: &ClusterImage,
    image: &Image,
    member: &Member,
    path: &TreePath,
) -> Result<Option<String>> {
    let (record, tree) = (variables.record, content.whole_tree(image)?);
    let edited = |path: &TreePath, original: &dyn Fn() -> Result<Option<String>>| {
        let edits: Vec<_> = content.edits.iter().filter(|edit| edit.path == *path).collect();
        let replaced = edits.iter().any(|edit| edit.strategy == Strategy::Overwrite);
        let start = if replaced { Some(String::new()) } else { original()? };
        edits.iter().try_fold(start, |text, edit| edit.apply(text).map(Some))
    };
    let read = |path: &TreePath| {
        tree.reader().read(path, MAX_FILE)?.map(|it| text::decode(&it)).transpose()
    };
    edited(path, &|| {
        let templates = content.templates(image)?;
        let Some((source, _)) = templates.iter().find(|(_, made)| made == path) else {
            return read(path);
        };
        let mut env = variables.env(&content.installed.slot, member);
        let applications = image.description.applications.iter();
        for application in applications.filter(|app| path.starts_with(&app.folder)) {
            env.0.extend(application.env.clone());
            let config = record.settings.configs.get(&application.name).map(|config| &config.env);
            [&record.env(), &member.env].into_iter().chain(config).for_each(|it| env.extend(it));
        }
        let text = edited(source, &|| read(source))?.unwrap_or_default();
        go::render_with_env(&text, &source.to_string(), &env).map(Some)
    })
}

impl RenderedFiles {
    /// `None` if the host has what it should.
    pub(crate) fn wanted(
        variables: Variables,
        content: &ClusterImage,
        image: &Image,
        member: &Member,
        found: Option<&ObservedRender>,
    ) -> Result<Option<Self>> {
        let (record, slot) = (variables.record, &content.installed.slot);
        let legacy_base = record.legacy_base().filter(|_| slot == BASE_SLOT && member.is_master());
        let made = content.made_for_hosts(image)?;
        if made.is_empty() && legacy_base.is_none() && found.is_none_or(|it| it.paths.is_empty()) {
            return Ok(None);
        }
        let configs: Vec<_> = record.settings.configs.values().map(|config| &config.env).collect();
        let inputs =
            (image.digest(), &content.edits, variables.env(slot, member), configs, legacy_base);
        let inputs = Digest::of(&oci::to_bytes(&inputs)?);
        if found.is_some_and(|found| {
            found.inputs == Some(inputs) && !(found.is_writable && content.scripts_of.is_none())
        }) {
            return Ok(None);
        }
        let (tree, mut files, mut warnings) =
            (content.whole_tree(image)?, BTreeMap::new(), Vec::new());
        for path in made {
            if path.to_string().contains(['\n', '\\', '\u{fffd}']) {
                return Err(Error::input(format!("{path:?} is no name for a rendered file")));
            }
            let text = file(variables, content, image, member, &path)?.unwrap_or_default();
            if text.contains(go::NO_VALUE) {
                warnings.push(format!(
                    "{path} gets {}: its template names a variable that env lacks",
                    go::NO_VALUE
                ));
            }
            let sources =
                [&b""[..], b".tmpl"].map(|end| tree.file([path.as_bytes(), end].concat()));
            let runs = sources.iter().flatten().any(|file| file.mode & 0o100 != 0);
            files.insert(
                path.clone(),
                (if runs || path.starts_with("scripts") { 0o700 } else { 0o600 }, text),
            );
        }
        for (path, text) in legacy_base
            .map(|legacy_base| legacy_base.registry.files())
            .transpose()?
            .into_iter()
            .flatten()
        {
            files.entry(path).or_insert((0o600, text));
        }
        let had = found.iter().flat_map(|found| &found.paths);
        let stale = had.filter(|path| !files.contains_key(*path) && tree.get(path).is_none());
        Ok(Some(Self { inputs, stale: stale.cloned().collect(), files, warnings }))
    }
}

impl std::fmt::Debug for RenderedFiles {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.files.keys()).finish()
    }
}

/// What a host last got for one slot.
#[derive(Debug, Clone, Default)]
pub(crate) struct ObservedRender {
    /// `None` if a file has changed since.
    pub(crate) inputs: Option<Digest>,
    pub(crate) paths: Vec<TreePath>,
    /// Whether any user can write to a file. Other changes of mode are left to the image's scripts.
    pub(crate) is_writable: bool,
}
