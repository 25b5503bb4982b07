//! KubeKey's `Manifest`, which lists what goes into an artifact, as a Kubefile.

use std::path::Path;

use sealift_image::{Reference, Result, text};

use crate::clusterfile::{MAX_SIZE, Reader, fields, shape};
use crate::yaml::{self, Yaml};

/// The base has these, under the names that its kubeadm asks for.
const IN_THE_BASE: [&str; 7] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kube-proxy",
    "pause",
    "coredns",
    "etcd",
];

/// Others' images of those names, such as `bitnami/etcd`, are for applications.
const OWNERS: [&str; 4] = ["kubesphere", "kubesphereio", "coredns", "google_containers"];

/// What KubeKey's `kind: Manifest` comes to.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct KubekeyManifest {
    pub kubefile: String,
    /// What the file says that has no effect here, and why.
    pub warnings: Vec<String>,
}

impl KubekeyManifest {
    /// `None` if the file is something else.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        // What does not parse may be a template of a cluster file, whose reader will say more.
        let documents = yaml::parse(&text::read(path, MAX_SIZE)?, &path.display().to_string())
            .unwrap_or_default();
        let is_one =
            |document: &&Yaml| document.text_at("kind").is_ok_and(|kind| kind == "Manifest");
        let Some(document) = documents.iter().find(is_one) else { return Ok(None) };
        if documents.len() > 1 {
            return Err(document.error("a Manifest must be the only document in its file"));
        }
        let spec = fields::spec(document)?.ok_or_else(|| document.error("spec is missing here"))?;
        let mut reader = Reader::new(true);
        reader.shaped(spec, &shape::table(include_str!("manifest.yaml"), "manifest.yaml")?)?;

        let arches = spec.list("arches").iter().map(|arch| Ok(format!("linux/{}", word(arch)?)));
        let arches =
            Some(arches.collect::<Result<Vec<_>>>()?.join(",")).filter(|it| !it.is_empty());
        let platforms = arches.map(|it| format!(" --platform {it}")).unwrap_or_default();
        let mut lines =
            vec![format!("# sealift build{platforms} -t NAME ."), "# dialect=new".into()];
        lines.extend(reader.base(spec)?);
        for system in spec.list("operatingSystems") {
            lines.extend(reader.packages(system)?);
        }
        for item in spec.list("images") {
            let name: Reference = item.checked(|name| name.trim().parse())?;
            let (owner, last) =
                name.repository().rsplit_once('/').unwrap_or(("", name.repository()));
            let is_in_base = IN_THE_BASE.contains(&last)
                && (OWNERS.contains(&owner) || name.registry() == "registry.k8s.io");
            let start = if is_in_base { "# The base has its own: " } else { "" };
            lines.push(format!("{start}IMAGE {}", name.qualified()));
        }
        Ok(Some(Self { kubefile: lines.join("\n") + "\n", warnings: reader.file.warnings }))
    }
}

impl Reader {
    fn base(&mut self, spec: &Yaml) -> Result<[String; 2]> {
        let mut versions = Vec::new();
        for item in spec.list("kubernetesDistributions") {
            if let Some(kind) =
                item.get("type").filter(|kind| !kind.text().is_ok_and(|it| it == "kubernetes"))
            {
                return Err(kind.error(format!("sealift does not install {}", kind.text()?)));
            }
            let written = item.require("version")?;
            let version = written.text()?.trim_start_matches('v').parse::<semver::Version>();
            versions.push((
                version.map_err(|_| written.error("this is not a version such as v1.34.3"))?,
                written,
            ));
        }
        versions.sort_by(|(one, _), (other, _)| one.cmp(other));
        let (newest, _) =
            versions.pop().ok_or_else(|| spec.error("kubernetesDistributions names no version"))?;
        for (version, written) in versions {
            let why = format!(
                "an image has one Kubernetes; build another with --build-arg VERSION=v{version}"
            );
            self.unused(written, &format!("v{version}"), &why);
        }
        Ok([format!("ARG VERSION=v{newest}"), "FROM kubernetes:${VERSION}".into()])
    }

    fn packages(&mut self, system: &Yaml) -> Result<Option<String>> {
        let Some(iso) = system.at("repository.iso.localPath").or(system.at("repository.iso.url"))
        else {
            self.unused(system, "this operating system", "it has no repository.iso");
            return Ok(None);
        };
        let (id, version) = (word(system.require("id")?)?, word(system.require("version")?)?);
        let mut line = format!("PACKAGES --os={id}:{version}");
        line.extend(system.optional("arch", word)?.map(|arch| format!(" --arch={arch}")));
        line.extend(
            system
                .optional("repository.iso.checksum", word)?
                .map(|sum| format!(" --checksum={sum}")),
        );
        let source = iso.text()?.trim();
        if source.contains(['\'', '\n']) {
            return Err(iso.error("this has a quote or a line end in it"));
        } else if source.starts_with('/') || source.starts_with("..") {
            self.file.warnings.push(format!(
                "move {source} beside the Kubefile, as a build reads nothing outside its context"
            ));
        }
        // KubeKey installs these two and refuses to go on without them.
        Ok(Some(format!(
            "{line} '{source}' socat conntrack{}",
            if is_debian(&id) { "" } else { "-tools" }
        )))
    }
}

fn is_debian(id: &str) -> bool {
    ["debian", "ubuntu"].contains(&id)
}

/// Text that is safe as a word of a Kubefile.
fn word(value: &Yaml) -> Result<String> {
    let text = value.text()?.trim();
    match text.chars().all(|c| c.is_ascii_alphanumeric() || "._-:".contains(c)) {
        true => Ok(text.to_lowercase()),
        false => Err(value.error("this must be letters, digits and . _ -")),
    }
}
