//! The container images of a chart, and what stays unknown about them.

use std::collections::BTreeSet;

use sealift_image::description::KUBERNETES_VERSION_LABEL;
use sealift_image::{Error, Input, Reference, Result, TreePath};

use super::findings::Findings;
use super::helm::{self, Rendered};
use super::install::Install;
use super::rendering::Job;
use super::{Env, Search, lookup, names};
use crate::chart::{self, TOP, Unpacked};
use crate::files::Files;
use crate::gaps::Gap;
use crate::yaml::Yaml;

/// Stands for an input that has no sample and no default.
const SAMPLE: &str = "sample-value";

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
