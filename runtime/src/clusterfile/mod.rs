//! Reading the cluster files of sealift, sealer, sealos and KubeKey into one [`Cluster`].
//!
//! Nothing in a file is dropped in silence. A key is honoured, or draws a warning that it has
//! no effect, or is refused because the cluster would be another without it.

mod application;
mod config;
mod expand;
mod fields;
mod files;
mod kubeadm;
mod kubekey;
mod lookalikes;
pub(crate) mod materials;
mod plugin;
mod rke2;
mod sealer;
mod shape;
#[cfg(test)]
mod tests;
mod write;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sealift_image::{Error, Location, Result, text};
use serde_json::Value;

pub use self::kubekey::manifest::KubekeyManifest;
use self::materials::check_hook;
use crate::spec::cluster::Cluster;
use crate::spec::hook::Hook;
use crate::spec::kubeadm::FILES_KIND;
use crate::spec::names::Name;
use crate::yaml::{self, Yaml};

const MAX_SIZE: u64 = 4 << 20;
const KINDS: [&str; 7] =
    ["Cluster", "Config", "Plugin", "Application", "KubeadmConfig", FILES_KIND, rke2::KIND];

/// What a cluster file asks for.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ClusterFile {
    pub name: Option<Name>,
    /// Names of images, or paths of bundles: the base first.
    pub images: Vec<String>,
    pub cluster: Cluster,
    /// What the file says that has no effect here, and why.
    pub warnings: Vec<String>,
    /// What it asks for that sealift cannot do. The file is sound, and cannot be applied.
    pub refusals: Vec<Error>,
}

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    /// Open no file that the cluster file names.
    pub syntax_only: bool,
    /// Files of `.Values`, for a file that is a template. Later ones win.
    pub values: Vec<PathBuf>,
    /// `a.b=value`, which wins over `values`.
    pub set: Vec<String>,
}

impl ClusterFile {
    /// The JSON Schema of what [`ClusterFile::to_yaml`] writes.
    pub const SCHEMA: &str = include_str!("../../../docs/clusterfile.schema.json");

    /// Reads `paths` as one file.
    pub fn read(paths: &[PathBuf], options: &ReadOptions) -> Result<Self> {
        let texts = paths.iter().map(|path| Ok((path.as_path(), text::read(path, MAX_SIZE)?)));
        Self::parse(&texts.collect::<Result<Vec<_>>>()?, options)
    }

    fn parse(texts: &[(&Path, String)], options: &ReadOptions) -> Result<Self> {
        let named = || texts.iter().map(|(path, text)| (path.display().to_string(), text));
        let explain = |error| {
            named().fold(error, |error, (name, text)| lookalikes::explain(error, &name, text))
        };
        let mut file = Self::from_documents(texts, options).map_err(explain)?;
        file.warnings.extend(named().flat_map(|(name, text)| lookalikes::in_logins(&name, text)));
        Ok(file)
    }

    fn from_documents(texts: &[(&Path, String)], options: &ReadOptions) -> Result<Self> {
        let mut documents = Vec::new();
        for (path, text) in texts {
            let name = path.display().to_string();
            let found = yaml::parse(&expand::expand(text, &name, options)?, &name)?;
            if found.is_empty() {
                return Err(Error::input(format!("{name} is empty")));
            }
            for document in found {
                documents.push((kind_of(&document)?, document, *path));
            }
        }
        // Other documents speak of the Cluster's hosts.
        documents.sort_by_key(|(kind, ..)| !["Cluster", "Inventory"].contains(kind));
        let mut reader = Reader::new(options.syntax_only);
        let mut kinds = Vec::new();
        for (kind, document, path) in &documents {
            if kinds.contains(kind) && !["Config", "Plugin", "KubeSphere"].contains(kind) {
                return Err(document.error(format!("this is the second {kind} in the file")));
            }
            if kinds.contains(&"Cluster") && *kind == "Inventory"
                || kinds.contains(&"Inventory") && *kind == "Cluster"
            {
                return Err(
                    document.error("a Cluster and an Inventory both list the hosts; keep one")
                );
            }
            kinds.push(kind);
            reader.path = path.to_path_buf();
            reader.document(kind, document)?;
        }
        reader.finish()
    }

    /// Fails with all the refusals, if there are any.
    pub fn usable(self) -> Result<Self> {
        match self.refusals.is_empty() {
            true => Ok(self),
            false => {
                Err(Error::several("The file asks for what sealift cannot do.", self.refusals))
            }
        }
    }
}

fn kind_of(document: &Yaml) -> Result<&'static str> {
    document.entries()?;
    let (written, version) = (document.require("kind")?, document.text_at("apiVersion")?);
    let name = written.text()?;
    if version.starts_with("installer.kubesphere.io/")
        || document.text_at("metadata.name").is_ok_and(|name| name == "ks-installer")
    {
        return Ok("KubeSphere");
    }
    match (version.split('/').next().unwrap_or_default(), name) {
        ("kubekey.kubesphere.io", "Inventory") => return Ok("Inventory"),
        ("kubekey.kubesphere.io", "Manifest") => {
            return Err(written
                .error("a Manifest of KubeKey says what to bundle, and names no hosts")
                .with_help("`sealift convert` makes a Kubefile of it"));
        }
        _ if version == "kubekey.kubesphere.io/v1" => {
            return Err(written
                .error(format!("sealift reads the Inventory of KubeKey 4, and not its {name}"))
                .with_help(
                    "the image decides the versions; write other settings as kubeadm's documents",
                ));
        }
        ("k0sctl.k0sproject.io", _) => {
            return Err(written
                .error("this is a file of k0sctl, and sealift does not install k0s")
                .with_help("`sealift init --masters HOSTS --nodes HOSTS` writes a Clusterfile"));
        }
        _ => {}
    }
    if version.starts_with("sealift.io/") && version != "sealift.io/v1" {
        return Err(written
            .error(format!("this document is of {version}, and this sealift reads sealift.io/v1"))
            .with_help("correct its apiVersion, or use a newer sealift"));
    }
    let known = [&KINDS[..], &kubeadm::KINDS].concat();
    let found = known.iter().find(|kind| kind.eq_ignore_ascii_case(name));
    found.copied().ok_or_else(|| written.unknown("kind", name, &known))
}

/// A file on its way into the model.
struct Reader {
    file: ClusterFile,
    /// The file that the present document is in.
    path: PathBuf,
    syntax_only: bool,
    /// New sealer's plugins run in the order of their names, after the other hooks.
    named_hooks: Vec<Hook>,
    /// The size of the settings of all hosts so far.
    host_bytes: usize,
}

impl Reader {
    fn new(syntax_only: bool) -> Self {
        Self {
            file: ClusterFile::default(),
            path: PathBuf::new(),
            syntax_only,
            named_hooks: Vec::new(),
            host_bytes: 0,
        }
    }

    fn document(&mut self, kind: &str, document: &Yaml) -> Result<()> {
        let is_kubekeys = document.text_at("apiVersion")?.starts_with("kubekey.")
            || document.at("spec.roleGroups").is_some();
        match kind {
            "Cluster" if is_kubekeys => self.kubekey(document),
            "Cluster" => self.sealer(document),
            "Inventory" => self.inventory(document),
            "Config" => self.config(document),
            "Plugin" => self.plugin(document),
            "Application" => self.application(document),
            rke2::KIND => self.rke2(document),
            FILES_KIND => self.control_plane_files(document),
            "KubeadmConfig" => self.flat_kubeadm(document),
            "KubeSphere" => {
                self.refuse(
                    document,
                    "sealift does not install KubeSphere",
                    "bundle it as an application with APP, and take this document out",
                );
                Ok(())
            }
            _ => self.kubeadm(kind, document),
        }
    }

    fn finish(mut self) -> Result<ClusterFile> {
        self.named_hooks.sort_by(|a, b| a.name.cmp(&b.name));
        self.file.cluster.settings.hooks.append(&mut self.named_hooks);
        self.check_audit_policy();
        let mut errors = Vec::new();
        for hook in self.file.cluster.settings.hooks.iter().filter(|_| !self.syntax_only) {
            match check_hook(hook) {
                Ok(warnings) => self.file.warnings.extend(warnings),
                Err(error) => errors.push(error),
            }
        }
        match errors.len() {
            0 => Ok(self.file),
            1 => Err(errors.remove(0)),
            count => Err(Error::several(format!("{count} hooks cannot be used."), errors)),
        }
    }

    fn unused(&mut self, at: &Yaml, what: &str, why: &str) {
        let Location { file, line, .. } = at.location();
        self.file.warnings.push(format!("{file}:{line}: {what} has no effect: {why}"));
    }

    /// Warns of each of `keys` that `parent` sets.
    fn unused_keys(&mut self, parent: &Yaml, keys: &[&str], why: &str) {
        let set =
            keys.iter().filter_map(|key| Some((*key, parent.at(key).filter(|it| !it.is_unset())?)));
        let (names, values): (Vec<&str>, Vec<&Yaml>) = set.unzip();
        if let Some(first) = values.first() {
            let each = if names.len() > 1 { "each of " } else { "" };
            self.unused(first, &format!("{each}{}", names.join(", ")), why);
        }
    }

    fn refuse(&mut self, at: &Yaml, what: &str, help: &str) {
        self.file.refusals.push(at.error(what).with_help(help));
    }
}

/// The hooks of the `Plugin` documents in one of an image's files. Other documents are passed over.
pub(crate) fn plugins(files: &[(String, String)]) -> Result<(Vec<Hook>, Vec<String>)> {
    let mut reader = Reader::new(true);
    for (name, text) in files {
        let documents = yaml::parse(text, name)?;
        for document in documents.iter().filter(|it| kind_of(it).is_ok_and(|kind| kind == "Plugin"))
        {
            reader.plugin(document)?;
        }
    }
    let file = reader.finish()?.usable()?;
    Ok((file.cluster.settings.hooks, file.warnings))
}

/// kubeadm's documents in `text`, which is an image's or a running cluster's, and so is not
/// held to what a user may write.
pub(crate) fn kubeadm_documents(text: &str, name: &str) -> Result<BTreeMap<String, Value>> {
    let mut reader = Reader::new(true);
    for document in yaml::parse(text, name)? {
        if let Some(kind) = kind_of(&document).ok().filter(|kind| kubeadm::KINDS.contains(kind)) {
            reader.kubeadm(kind, &document)?;
        }
    }
    Ok(reader.file.cluster.settings.kubeadm)
}

/// Takes out what says nothing, and tells whether anything is left.
fn prune(value: &mut Value) -> bool {
    match value {
        Value::Null => false,
        Value::Array(items) => {
            items.retain_mut(prune);
            !items.is_empty()
        }
        Value::Object(keys) => {
            keys.retain(|_, value| prune(value));
            !keys.is_empty()
        }
        _ => true,
    }
}
