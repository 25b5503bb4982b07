//! What helm is given, so that it renders a chart as a host will.

use std::collections::BTreeSet;

use sealift_image::description::KUBERNETES_VERSION_LABEL;
use sealift_image::{Result, TreePath};

use super::findings::Findings;
use super::helm::{self, Rendered};
use super::install::Install;
use super::{Env, Search, template};
use crate::chart::{self, TOP, Unpacked};
use crate::files::{File, Files, Item, Source, join};
use crate::session::Session;
use crate::version_range::{RANGE_LABEL, VersionRange};
use crate::yaml::Yaml;

/// The minor versions that are tried for an image that has no Kubernetes of its own.
const MINORS: std::ops::RangeInclusive<u32> = 16..=37;

/// A chart that is ready for helm.
pub(super) struct Job {
    name: String,
    pub(super) chart: Unpacked,
    /// Those that refer to URLs, which `inputs` leaves out.
    pub(super) schemas: Vec<(TreePath, BTreeSet<String>)>,
    inputs: Files,
    args: Vec<String>,
    pub(super) apis: BTreeSet<String>,
    /// Of Kubernetes: the one to go by, and perhaps one to compare with.
    pub(super) versions: Vec<String>,
}

impl Job {
    pub(super) fn render(&self, session: &Session, version: Option<&String>) -> Result<Rendered> {
        let args = [self.args.clone(), helm::capabilities(version.map(String::as_str), &self.apis)];
        helm::template(session, &self.name, &self.inputs, &args.concat())
    }
}

impl Search<'_> {
    /// `None` for a library, which is never installed.
    pub(super) fn job(
        &self,
        files: &Files,
        install: &Install,
        added: &BTreeSet<String>,
        samples: &Env,
    ) -> Result<Option<Job>> {
        let path = &install.chart;
        let mut chart = Unpacked::open(&self.session.cache, files, path)?;
        let about = chart.about()?;
        if about.field(&["type"]) == Some("library") {
            return Ok(None);
        }
        let (mut inputs, mut apis) = (Files::default(), added.clone());
        // helm would fetch what they refer to.
        let schemas = chart.remote_schemas()?;
        schemas.iter().for_each(|(schema, _)| chart.files.remove(schema));
        match schemas.is_empty() {
            true => chart::copy(files, path.as_bytes(), &mut inputs, TOP.as_bytes())?,
            false => inputs.clone_from(&chart.files),
        }
        let args = self.arguments(files, install, &about, samples, &mut inputs)?;
        // helm installs these before it renders the rest.
        for (file, _) in chart.files.below(format!("{TOP}/crds")) {
            let mut found = Findings::default();
            found.read_manifests(&chart.files.text(file)?.unwrap_or_default());
            apis.extend(found.apis);
        }

        let versions = self.kubernetes_versions(&about);
        Ok(Some(Job { name: path.to_string(), chart, schemas, inputs, args, apis, versions }))
    }

    /// helm's arguments, with the files that they name put into `inputs`.
    fn arguments(
        &self,
        files: &Files,
        install: &Install,
        about: &Yaml,
        samples: &Env,
        inputs: &mut Files,
    ) -> Result<Vec<String>> {
        let path = &install.chart;
        let env: Env = self.env(path).into_iter().chain(samples.clone()).collect();
        let filled = |text: Option<String>| {
            Item::File(File::bytes(template::fill_in(&text.unwrap_or_default(), &env)))
        };
        // A host renders the templates at the top of a chart, and leaves deeper ones to helm.
        for (template, _) in inputs.list(TOP.as_bytes())? {
            if let Some(made) = template.strip_suffix(b".tmpl") {
                inputs.put(TreePath::new(made)?, filled(inputs.text(&template)?))?;
            }
        }
        let is_release = install
            .release
            .bytes()
            .all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
            && install.release.starts_with(|c| c != '-');
        let mut args = vec![
            if is_release { install.release.clone() } else { "release".into() },
            format!("./{TOP}"),
        ];

        let is_there = |path: &Vec<u8>| {
            [&b""[..], b".tmpl"].iter().any(|end| files.get([path, *end].concat()).is_some())
        };
        let values = match install.takes_values_beside {
            true => Vec::from_iter(beside(path, about).into_iter().find(is_there)),
            false => install.values.iter().map(|path| path.as_bytes().to_vec()).collect(),
        };
        let mut items = Vec::new();
        for path in values {
            match files.text([&path[..], b".tmpl"].concat())? {
                template @ Some(_) => items.push(filled(template)),
                None => items.extend(files.find(&path)?.map(|(_, item)| item)),
            }
        }
        if let Some(application) = &install.application {
            let mut values = serde_json::json!({});
            for input in &self.stage.image.description.inputs {
                input.set_in(&mut values, application, &samples[&input.name]);
            }
            items.push(Item::File(File::bytes(values.to_string())));
        }
        for (number, item) in items.into_iter().enumerate() {
            inputs.put(TreePath::new(format!("values/{number}"))?, item)?;
            args.push(format!("--values=values/{number}"));
        }
        Ok([args, install.flags.clone()].concat())
    }

    /// The image's own version. If it has none, the two newest that it and the chart allow.
    fn kubernetes_versions(&self, about: &Yaml) -> Vec<String> {
        let labels = &self.stage.image.labels;
        if let Some(version) = labels.get(KUBERNETES_VERSION_LABEL) {
            return vec![version.clone()];
        }
        let ranges = labels
            .get(RANGE_LABEL)
            .map(String::as_str)
            .into_iter()
            .chain(about.field(&["kubeVersion"]));
        let ranges: Vec<VersionRange> = ranges.flat_map(str::parse).collect();
        let fits = |version: &String| {
            ranges.iter().all(|range| range.allows(version).is_ok_and(|yes| yes))
        };
        let first_of = |minor| (0..40).map(|patch| format!("v1.{minor}.{patch}")).find(fits);
        MINORS.rev().filter_map(first_of).take(2).collect()
    }
}

/// Where a host looks for the image's own values, in order.
pub(super) fn beside(chart: &TreePath, about: &Yaml) -> Vec<Vec<u8>> {
    let folder = chart.parent().map(|folder| folder.as_bytes().to_vec()).unwrap_or_default();
    let by_name = about.field(&["name"]).filter(|_| chart::archive_stem(chart.name()).is_none());
    let stems =
        [Some(chart.as_bytes().to_vec()), by_name.map(|name| join(&folder, name.as_bytes()))];
    stems.into_iter().flatten().map(|stem| [&stem, &b".values.yaml"[..]].concat()).collect()
}
