//! The files of a release that are made for one host: rendered templates, and what Config
//! documents change. They are no part of the release's listing, so they are never passed on.

mod edit;
mod nesting;
pub(crate) mod template;

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealift_image::{Digest, Error, Image, Result, Tree, TreePath, oci, text};
use sealift_transfer::Command;

pub use edit::FileEdit;
pub(crate) use edit::Strategy;

use crate::contents::Content;
use crate::layout::BASE_SLOT;
use crate::record::{Member, Record};

const MAX_FILE: u64 = 16 << 20;
const TEMPLATE_FOLDERS: [&str; 4] = ["etc", "charts", "manifests", "scripts"];

/// What a host last got for one slot.
#[derive(Debug, Clone, Default)]
pub(crate) struct FoundLayer {
    /// `None` if a file has changed since.
    pub(crate) inputs: Option<Digest>,
    pub(crate) paths: Vec<TreePath>,
}

/// The files that a host should get for one slot.
#[derive(Clone)]
pub(crate) struct HostLayer {
    inputs: Digest,
    files: BTreeMap<TreePath, (u32, String)>,
    /// Those of the last layer that are no longer wanted.
    stale: Vec<TreePath>,
    pub(crate) warnings: Vec<String>,
}

/// Each template of an image, with the file that it makes.
pub(crate) fn templates(image: &Image, tree: &Tree) -> Vec<(TreePath, TreePath)> {
    let applications = image.description.applications.iter().map(|app| app.folder.as_bytes());
    let folders = TEMPLATE_FOLDERS.iter().map(|name| name.as_bytes()).chain(applications);
    let mut found = BTreeMap::new();
    for (path, _) in folders.flat_map(|folder| tree.below(folder)) {
        let Some(made) = path.as_bytes().strip_suffix(b".tmpl") else { continue };
        // What lies deeper in a chart is helm's to render, or a file that the chart ships.
        let above = std::iter::successors(path.parent(), TreePath::parent).skip(1);
        let is_charts =
            above.filter_map(|it| it.join("Chart.yaml").ok()).any(|it| tree.file(it).is_some());
        if let (Ok(made), Some(_), false) = (TreePath::new(made), tree.file(path), is_charts) {
            found.insert(path.clone(), made);
        }
    }
    found.into_iter().filter(|(path, _)| path.name() != b".tmpl").collect()
}

/// Gives each image the edits that are for it, with their paths from its top.
pub(crate) fn share_out(edits: &[FileEdit], contents: &mut [Content]) -> Result<Vec<String>> {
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
                    "it is a folder, a static pod or a service; change it in the image",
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
    record: &Record,
    content: &Content,
    image: &Image,
    member: &Member,
    path: &TreePath,
) -> Result<Option<String>> {
    let tree = content.whole_tree(image)?;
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
        let mut env = record.env(&content.installed.slot, member)?;
        let applications = image.description.applications.iter();
        for application in applications.filter(|app| path.starts_with(&app.folder)) {
            env.0.extend(application.env.clone());
            let config = record.settings.configs.get(&application.name).map(|config| &config.env);
            [&record.settings.env, &member.env]
                .into_iter()
                .chain(config)
                .for_each(|it| env.extend(it));
        }
        let text = edited(source, &|| read(source))?.unwrap_or_default();
        template::render_with_env(&text, &source.to_string(), &env).map(Some)
    })
}

impl HostLayer {
    /// `None` if the host has what it should.
    pub(crate) fn wanted(
        record: &Record,
        content: &Content,
        image: &Image,
        member: &Member,
        found: Option<&FoundLayer>,
    ) -> Result<Option<Self>> {
        let slot = &content.installed.slot;
        let contract = record.contract().filter(|_| slot == BASE_SLOT && member.is_master());
        let made = content.made_for_hosts(image)?;
        if made.is_empty() && contract.is_none() && found.is_none_or(|it| it.paths.is_empty()) {
            return Ok(None);
        }
        let configs: Vec<_> = record.settings.configs.values().map(|config| &config.env).collect();
        let inputs = (image.digest(), &content.edits, record.env(slot, member)?, configs, contract);
        let inputs = Digest::of(&oci::to_bytes(&inputs)?);
        if found.is_some_and(|found| found.inputs == Some(inputs)) {
            return Ok(None);
        }
        let (tree, mut files, mut warnings) =
            (content.whole_tree(image)?, BTreeMap::new(), Vec::new());
        for path in made {
            if path.to_string().contains(['\n', '\\', '\u{fffd}']) {
                return Err(Error::input(format!("{path:?} is no name for a rendered file")));
            }
            let text = file(record, content, image, member, &path)?.unwrap_or_default();
            if text.contains(template::NO_VALUE) {
                warnings.push(format!(
                    "{path} gets {}: its template names a variable that env lacks",
                    template::NO_VALUE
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
        for (path, text) in
            contract.map(|contract| contract.hub.files()).transpose()?.into_iter().flatten()
        {
            files.entry(path).or_insert((0o600, text));
        }
        let had = found.iter().flat_map(|found| &found.paths);
        let stale = had.filter(|path| !files.contains_key(*path) && tree.get(path).is_none());
        Ok(Some(Self { inputs, stale: stale.cloned().collect(), files, warnings }))
    }

    pub(crate) fn command(&self, record: &Record, slot: &str) -> Command {
        let stale = self.stale.iter().map(|path| format!("gone - {path}\n"));
        let files = self.files.iter();
        let files = files
            .map(|(path, (mode, text))| format!("{mode:o} -{} {path}\n", STANDARD.encode(text)));
        let layout = record.layout();
        Command::script(include_str!("write.sh"))
            .args([layout.release(slot), layout.rendered(slot), self.inputs.hex()])
            .stdin(stale.chain(files).collect::<String>())
            .timeout(std::time::Duration::from_secs(600))
    }
}

impl std::fmt::Debug for HostLayer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.files.keys()).finish()
    }
}
