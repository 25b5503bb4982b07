//! The files that a kustomization is made of, wherever they lie.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use sealift_image::{Context, Result, TreePath};

use crate::files::{File, Item, Reader, Source, join};
use crate::yaml::{self, Yaml};

pub(crate) const FILE_NAMES: [&str; 3] =
    ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const RESOURCES: [&str; 3] = ["resources", "bases", "components"];
/// These name files of settings, which may name more files.
const PLUGINS: [&str; 3] = ["generators", "transformers", "validators"];

#[derive(Default)]
pub(crate) struct Kustomization {
    pub(crate) files: BTreeMap<TreePath, File>,
    /// Its own and those of its bases.
    pub(crate) folders: BTreeSet<Vec<u8>>,
    /// The files that it takes whole.
    pub(crate) resources: BTreeSet<TreePath>,
    /// Each kustomization's content, an overlay before its bases.
    pub(crate) documents: Vec<Rc<Yaml>>,
    /// What kustomize would fetch.
    pub(crate) remote: BTreeSet<String>,
    /// What it names and the tree lacks, as it was written.
    pub(crate) missing: BTreeSet<String>,
}

impl Kustomization {
    pub(crate) fn is_in(source: &dyn Source, folder: &[u8]) -> bool {
        own_file(source, folder).is_some()
    }

    /// It is empty if `folder` holds none.
    pub(crate) fn read(source: &dyn Source, folder: &[u8]) -> Result<Self> {
        let (mut all, mut left) = (Self::default(), vec![folder.to_vec()]);
        while let Some(folder) = left.pop() {
            let Some((path, file)) =
                own_file(source, &folder).filter(|_| all.folders.insert(folder.clone()))
            else {
                continue;
            };
            let document = Yaml::parse(&Reader::default().text(&file)?)
                .with_context(|| format!("cannot read {path}"))?;
            all.files.insert(path, file);
            all.take_named(source, &folder, &document);
            for key in RESOURCES.iter().chain(&PLUGINS) {
                // A plugin's settings may stand in the list itself.
                let names = document.list(key).iter().filter_map(|item| item.text());
                for name in names.filter(|name| !name.contains('\n')) {
                    match (
                        file_at(source, &folder, name),
                        source.find(&join(&folder, name.as_bytes())),
                    ) {
                        _ if is_remote(name) => all.remote.extend([name.into()]),
                        (Some((path, _)), _) if RESOURCES.contains(key) => {
                            all.resources.extend([path])
                        }
                        (Some((_, file)), _) => {
                            let text = Reader::default().text(&file)?;
                            for settings in yaml::documents(&text).into_iter().flat_map(Yaml::parse)
                            {
                                all.take_named(source, &folder, &settings);
                            }
                        }
                        (None, Ok(Some((base, _)))) if Self::is_in(source, &base) => {
                            left.push(base)
                        }
                        _ => all.missing.extend([name.into()]),
                    }
                }
            }
            all.documents.push(document);
        }
        Ok(all)
    }

    /// Paths stand under many keys, so every value that is the path of a file counts.
    fn take_named(&mut self, source: &dyn Source, folder: &[u8], document: &Yaml) {
        let (mut left, mut seen) = (vec![("", document)], BTreeSet::new());
        while let Some((key, node)) = left.pop() {
            if !seen.insert(std::ptr::from_ref(node)) {
                continue;
            }
            left.extend(node.pairs().chain(node.items().iter().map(|item| (key, &**item))));
            let Some(text) = node.text() else { continue };
            let name =
                text.split_once('=').filter(|_| key == "files").map_or(text, |(_, path)| path);
            if is_remote(name)
                && ["path", "paths", "files", "envs", "patchesStrategicMerge", "crds"]
                    .contains(&key)
            {
                self.remote.insert(name.into());
            }
            self.files.extend(file_at(source, folder, name));
        }
    }
}

fn is_remote(name: &str) -> bool {
    let is_git = ["git@", "git::", "github.com/"].iter().any(|start| name.starts_with(start));
    (is_git || name.contains("://")) && !name.contains(char::is_whitespace)
}

fn own_file(source: &dyn Source, folder: &[u8]) -> Option<(TreePath, File)> {
    FILE_NAMES.iter().find_map(|name| file_at(source, folder, name))
}

/// The file `name`, or the template that makes it.
fn file_at(source: &dyn Source, folder: &[u8], name: &str) -> Option<(TreePath, File)> {
    ["", ".tmpl"].iter().find_map(|end| {
        let written = join(folder, format!("{name}{end}").as_bytes());
        match source.find(&written) {
            Ok(Some((real, Item::File(file)))) => {
                Some((TreePath::new(written).or(TreePath::new(real)).ok()?, file))
            }
            _ => None,
        }
    })
}
