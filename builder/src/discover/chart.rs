//! Charts, rendered as they will be installed.

use std::collections::BTreeSet;

use sealift_image::description::KUBERNETES_VERSION_LABEL;
use sealift_image::{Error, Input, Reference, Result, TreePath};

use super::commands::Install;
use super::findings::Findings;
use super::helm::{self, Rendered};
use super::{Env, Search, lookup, names, template};
use crate::chart::{self, TOP, Unpacked};
use crate::files::{File, Files, Item, Source, join};
use crate::gaps::Gap;
use crate::session::Session;
use crate::version_range::{RANGE_LABEL, VersionRange};
use crate::yaml::Yaml;

/// The minor versions that are tried for an image that has no Kubernetes of its own.
const MINORS: std::ops::RangeInclusive<u32> = 16..=37;
/// Stands for an input that has no sample and no default.
const SAMPLE: &str = "sample-value";

/// A chart that is ready for helm.
struct Job {
    name: String,
    chart: Unpacked,
    /// Those that refer to URLs, which `inputs` leaves out.
    schemas: Vec<(TreePath, BTreeSet<String>)>,
    inputs: Files,
    args: Vec<String>,
    apis: BTreeSet<String>,
    /// Of Kubernetes: the one to go by, and perhaps one to compare with.
    versions: Vec<String>,
}

impl Job {
    fn render(&self, session: &Session, version: Option<&String>) -> Result<Rendered> {
        let args = [self.args.clone(), helm::capabilities(version.map(String::as_str), &self.apis)];
        helm::template(session, &self.name, &self.inputs, &args.concat())
    }
}

impl Search<'_> {
    /// Renders one way in which a chart is installed, into a cluster that has the `added` APIs.
    pub(super) fn chart(
        &mut self,
        files: &Files,
        install: &Install,
        added: &BTreeSet<String>,
    ) -> Result<Findings> {
        let Some(job) = self.job(files, install, added, &self.samples())? else {
            return Ok(Findings::default());
        };
        let Job { chart, schemas, versions, .. } = &job;
        let (path, render) = (&install.chart, |version| job.render(self.session, version));
        let Rendered { mut found, subcharts } =
            render(versions.first()).map_err(|error| advise(error, install))?;
        let varies = |other: Rendered| !other.found.bundled().eq(found.bundled());
        if versions.get(1).is_some_and(|other| render(Some(other)).is_ok_and(varies)) {
            let problem = format!(
                "its images depend on the version of Kubernetes, and these are for {}",
                versions[0]
            );
            let remedy = format!("name the site's with `LABEL {KUBERNETES_VERSION_LABEL}=VERSION`");
            self.session.gaps.add(Gap::new(path, problem, remedy).or_review(&path.to_string()));
        }

        self.vary_inputs(files, install, added, &mut found)?;

        let used = used_charts(chart, &subcharts)?;
        let shown = |inner: &TreePath| format!("{path}{}", &inner.to_string()[TOP.len()..]);
        for (schema, urls) in schemas
            .iter()
            .filter(|(schema, _)| schema.parent().is_some_and(|it| used.contains(&it)))
        {
            let urls: Vec<String> = urls.iter().map(|url| crate::fetch::public(url)).collect();
            let problem =
                format!("helm fetches this schema's {} at every install", urls.join(", "));
            let remedy = "add --skip-schema-validation to its APP or its helm command";
            if !install.skips_schema {
                self.session
                    .gaps
                    .add(Gap::new(shown(schema), problem, remedy).or_review(&shown(schema)));
            }
        }
        for template in looks_up(chart, &used)? {
            let problem = "its images may depend on lookup, which finds nothing at build time";
            self.session.gaps.add(Gap::unknown_images(&shown(&template), problem));
        }
        self.listed_images(chart, &used, path, &mut found)?;
        Ok(found)
    }

    /// What a chart of the base adds to the API. All else about it was settled when that was built.
    pub(super) fn apis_of(
        &self,
        files: &Files,
        install: &Install,
        added: &BTreeSet<String>,
    ) -> Result<BTreeSet<String>> {
        let Some(job) = self.job(files, install, added, &self.samples())? else {
            return Ok(BTreeSet::new());
        };
        let rendered = job.render(self.session, job.versions.first());
        Ok(rendered.map(|it| it.found.apis).unwrap_or_else(|error| {
            let why = helm::complaint(&error);
            self.session.note(
                &install.chart,
                format!("later charts are rendered without the APIs of its templates: {why}"),
            );
            job.apis
        }))
    }

    /// `None` for a library, which is never installed.
    fn job(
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

    /// A chart's annotations may list the images that its operator starts.
    fn listed_images(
        &mut self,
        chart: &Unpacked,
        used: &[TreePath],
        path: &TreePath,
        found: &mut Findings,
    ) -> Result<()> {
        let (mut listed, mut in_values) = (BTreeSet::<Reference>::new(), BTreeSet::new());
        for folder in used {
            let mut values = Findings::default();
            values.read_manifests(
                &chart.files.text(folder.join("values.yaml")?)?.unwrap_or_default(),
            );
            in_values.extend(values.bundled().chain(&values.switched_off).cloned());
            let about = chart::read(&chart.files, folder, "Chart.yaml")?;
            for key in ["helm.sh/images", "artifacthub.io/images", "images"] {
                let text =
                    about.get("annotations").and_then(|it| it.field(&[key])).unwrap_or_default();
                let Ok(list) = Yaml::parse(text) else {
                    found.doubts.insert(format!("its annotation {key} is not valid YAML"));
                    continue;
                };
                for item in list.items() {
                    let name =
                        item.field(&["image"]).and_then(|name| name.parse::<Reference>().ok());
                    let is_optional = item.field(&["condition", "dependency"]).is_some();
                    if is_optional { &mut found.switched_off } else { &mut listed }.extend(name);
                }
            }
        }
        // Whether one that the values name is used, the rendered templates have shown.
        listed.retain(|name| {
            !in_values.iter().chain(found.bundled()).any(|it| names::is_of(name, it.repository()))
        });
        found.inferred.extend(listed);
        self.optional.entry(format!("{path}/values.yaml")).or_default().extend(in_values);
        Ok(())
    }

    /// What each input stands for at build time.
    fn samples(&self) -> Env {
        let sample = |input: &Input| {
            self.stage
                .samples
                .get(&input.name)
                .or(input.default.as_ref())
                .map_or(SAMPLE.into(), Clone::clone)
        };
        self.stage
            .image
            .description
            .inputs
            .iter()
            .map(|input| (input.name.clone(), sample(input)))
            .collect()
    }

    /// Renders the chart with other values for the inputs, to see whether a site can change its images.
    fn vary_inputs(
        &self,
        files: &Files,
        install: &Install,
        added: &BTreeSet<String>,
        found: &mut Findings,
    ) -> Result<()> {
        let other = |sample: &str| match sample {
            "true" => "false".into(),
            "false" | "" | SAMPLE => "true".into(),
            text => format!("{text}1"),
        };
        let images = |samples: &Env| {
            let Some(job) = self.job(files, install, added, samples)? else { return Ok(None) };
            // A chart may refuse the other value, and so could a site not give it.
            let rendered = job.render(self.session, job.versions.first()).ok();
            Ok::<_, Error>(
                rendered
                    .map(|it| it.found.bundled().cloned().collect::<BTreeSet<_>>())
                    .filter(|it| *it != found.bundled().cloned().collect()),
            )
        };
        let all: Env =
            self.samples().into_iter().map(|(name, sample)| (name, other(&sample))).collect();
        let Some(varied) = (!all.is_empty()).then(|| images(&all)).transpose()?.flatten() else {
            return Ok(());
        };
        let mut deciding = Vec::new();
        for (name, value) in all {
            let one = self.samples().into_iter().chain([(name.clone(), value)]).collect();
            deciding.extend(images(&one)?.map(|_| name));
        }
        found.doubts.insert(format!(
            "its images depend on what a site gives for {}",
            deciding.join(" and ")
        ));
        // One that is made of a sample need not exist.
        found.inferred.extend(found.images.extract_if(.., |name| !varied.contains(name)));
        Ok(())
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

/// The chart and its subcharts, less those that a condition or a tag has switched off.
fn used_charts(chart: &Unpacked, rendered: &BTreeSet<String>) -> Result<Vec<TreePath>> {
    let (mut used, mut off) = (Vec::new(), BTreeSet::new());
    for folder in &chart.charts {
        let about = chart::read(&chart.files, folder, "Chart.yaml")?;
        let parent = folder.parent().and_then(|charts| charts.parent());
        let name = about.field(&["name"]).unwrap_or_default().to_owned();
        if parent.is_some_and(|parent| {
            !used.contains(&parent) || off.contains(&name) && !rendered.contains(&name)
        }) {
            continue;
        }
        let is_off = |it: &&std::rc::Rc<Yaml>| {
            it.get("condition").or(it.get("tags")).is_some()
                && it.field(&["alias", "name"]).is_some_and(|name| !rendered.contains(name))
        };
        off.extend(
            about
                .list("dependencies")
                .iter()
                .filter(is_off)
                .filter_map(|it| it.field(&["name"]))
                .map(String::from),
        );
        used.push(folder.clone());
    }
    Ok(used)
}

fn looks_up(chart: &Unpacked, used: &[TreePath]) -> Result<Vec<TreePath>> {
    let paths = used.iter().flat_map(|folder| chart.files.below(format!("{folder}/templates")));
    let paths: Vec<String> = paths.map(|(path, _)| path.to_string()).collect();
    let texts =
        paths.iter().map(|path| Ok((path.as_str(), chart.files.text(path)?.unwrap_or_default())));
    lookup::steered(&texts.collect::<Result<Vec<_>>>()?).into_iter().map(TreePath::new).collect()
}

fn advise(error: Error, install: &Install) -> Error {
    let (said, chart) = (error.output().unwrap_or_default(), &install.chart);
    let help = if said.contains("kubeVersion") {
        format!(
            "use a version of the chart that suits the image's {KUBERNETES_VERSION_LABEL} or KUBEVERSION"
        )
    } else if said.contains("missing in charts/") {
        "run `helm dependency build` on it, or name it in APP, which fetches its dependencies"
            .into()
    } else {
        let name =
            String::from_utf8_lossy(chart::archive_stem(chart.name()).unwrap_or(chart.name()));
        let input = match &install.application {
            Some(application) => format!(
                "`INPUT --secret --sample=TEXT --value={application}:KEY.PATH NAME DESCRIPTION`"
            ),
            None => {
                "`INPUT --secret --sample=TEXT NAME DESCRIPTION`, and pass $NAME to helm".into()
            }
        };
        format!(
            "for a value that each site supplies, such as a password, add {input}; \
             one that is the same for all goes into {name}.values.yaml beside the chart"
        )
    };
    error.with_help(help)
}
