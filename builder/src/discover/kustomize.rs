//! Kustomizations, built by the real kustomize.

use std::process::Command;
use std::time::Duration;

use sealift_image::{Error, Reference, Result, TreePath};

use super::findings::Findings;
use super::{Search, helm, template};
use crate::files::{File, Files, Item, Reader};
use crate::gaps::Gap;
use crate::kustomization::Kustomization;
use crate::yaml::Yaml;
use crate::{cache, fetch, program};

const DEADLINE: Duration = Duration::from_secs(300);
/// kubectl has kustomize built in.
const PROGRAMS: [[&str; 2]; 2] = [["kustomize", "build"], ["kubectl", "kustomize"]];

impl Search<'_> {
    /// `name` is how warnings call the one in `folder`.
    pub(super) fn kustomization(
        &self,
        name: &str,
        folder: &[u8],
        all: &Kustomization,
    ) -> Result<Findings> {
        let mut inputs = Files::default();
        for (path, file) in &all.files {
            let made = path.as_bytes().strip_suffix(b".tmpl").map(TreePath::new).transpose()?;
            let file = match made {
                Some(_) => {
                    let text = template::fill_in(&Reader::default().text(file)?, &self.env(path));
                    File::bytes(template::blank_actions(&text))
                }
                None => file.clone(),
            };
            inputs.put(made.unwrap_or(path.clone()), Item::File(file))?;
        }
        let gaps = &self.session.gaps;
        for url in all.remote.iter().map(|url| fetch::public(url)) {
            let remedy =
                format!("add `ADD {url} {name}/`, and name that copy in the kustomization");
            gaps.add(
                Gap::new(name, format!("kustomize fetches {url} at every install"), remedy)
                    .or_review(&url),
            );
        }
        for path in &all.missing {
            let remedy = "name the kustomization's folder in APP, which packs its bases, or COPY what is missing";
            gaps.add(
                Gap::new(name, format!("it is made of {path}, which is not in the image"), remedy)
                    .or_review(name),
            );
        }
        if all.remote.is_empty() && all.missing.is_empty() {
            match self.kustomize(name, folder, &inputs) {
                Ok(found) => return Ok(found),
                Err(error) => {
                    let problem = format!(
                        "its patches may change its images, and it cannot be built: {}",
                        helm::complaint(&error)
                    );
                    let remedy =
                        error.help().unwrap_or("`kubectl apply -k` will fail alike, so correct it");
                    gaps.add(Gap::new(name, problem, remedy).or_review(name));
                }
            }
        }
        let mut found = Findings::default();
        for path in &all.resources {
            let path = path.as_bytes().strip_suffix(b".tmpl").unwrap_or(path.as_bytes());
            found.read_manifests(&inputs.text(path)?.unwrap_or_default());
        }
        for edit in all.documents.iter().rev().flat_map(|document| document.list("images")) {
            found.images = found
                .images
                .iter()
                .map(|name| edited(name, edit).unwrap_or(name.clone()))
                .collect();
        }
        Ok(found)
    }

    fn kustomize(&self, name: &str, folder: &[u8], inputs: &Files) -> Result<Findings> {
        let key = cache::key("kustomization", &(inputs.digest()?, folder))?;
        if let Some(found) = self.session.cache.recall(key) {
            return Ok(found);
        }
        let path = std::env::var_os("PATH").unwrap_or_default();
        let is_installed = |[program, _]: &[&str; 2]| {
            std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
        };
        let [program, verb] = PROGRAMS.into_iter().find(is_installed).ok_or_else(|| {
            Error::failed("there is no kustomize or kubectl on PATH")
                .with_help("install either on this machine")
        })?;
        let task = self.session.reporter.task(name, "render");
        let _span = task.span().entered();
        let scratch = self.session.store.scratch_folder()?;
        inputs.write_to(scratch.path())?;
        let place = TreePath::new(folder)
            .map_or(scratch.path().into(), |it| scratch.path().join(it.as_path()));
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", path)
            .env("HOME", scratch.path())
            .current_dir(place)
            .args([verb, "."]);
        let mut found = Findings::default();
        found.read_manifests(&program::output(&mut command, DEADLINE)?);
        task.finish(format!("names {} images", found.bundled().count()));
        self.session.cache.remember(key, &found)?;
        Ok(found)
    }
}

/// What one item of a kustomization's `images` makes of `name`, if it is about that.
fn edited(name: &Reference, edit: &Yaml) -> Option<Reference> {
    let about: Reference = edit.field(&["name"])?.parse().ok()?;
    let old = format!("{}/{}", name.registry(), name.repository());
    let (tag, digest) = (
        edit.field(&["newTag"]).map(|it| format!(":{it}")),
        edit.field(&["digest"]).map(|it| format!("@{it}")),
    );
    let version = match (tag, digest) {
        (None, None) => name.qualified()[old.len()..].into(),
        (tag, digest) => tag.into_iter().chain(digest).collect::<String>(),
    };
    let is_about = (about.registry(), about.repository()) == (name.registry(), name.repository());
    format!("{}{version}", edit.field(&["newName"]).unwrap_or(&old))
        .parse()
        .ok()
        .filter(|_| is_about)
}
