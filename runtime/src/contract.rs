//! A base image of sealer's or sealos's. Its own scripts install the container runtime, the
//! kubelet and a registry. They become hooks, and sealift runs kubeadm after them.

use std::collections::BTreeMap;
use std::fmt;

use sealift_image::foreign::{Maker, SEALOS_TYPE};
use sealift_image::{Context, Error, Image, Result, Tree, TreePath, text};
use serde::{Deserialize, Serialize};

use crate::cluster::{Env, LocalRegistry};
use crate::clusterfile::kubeadm_documents;
use crate::contents::Content;
use crate::hooks::{Hook, Moment};
use crate::names::HostPath;
use crate::record::{Member, Record};
use crate::render;
use crate::yaml::yaml_documents;

const SEALER_RUNTIME: &str = "cluster.alpha.sealer.io/container-runtime-type";
const SEALER_DISTRIBUTION: &str = "cluster.alpha.sealer.io/cluster-runtime-type";
const SEALER_VERSION: &str = "cluster.alpha.sealer.io/cluster-runtime-version";
const KUBEADM_FILE: &str = "etc/kubeadm.yml";
/// The names under which their registries answer by default.
pub(crate) const HUBS: [&str; 2] = ["sea.hub:5000", "sealos.hub:5000"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Contract {
    pub(crate) maker: Maker,
    /// `containerd`, `docker` or `crio`.
    pub(crate) runtime: String,
    pub(crate) socket: HostPath,
    /// The image's own documents, which lie under the Clusterfile's.
    pub(crate) kubeadm: BTreeMap<String, serde_json::Value>,
    pub(crate) has_etcdctl: bool,
    pub(crate) hub: Hub,
}

/// The registry that the scripts start on each control-plane host.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Hub {
    pub(crate) domain: String,
    pub(crate) port: u16,
    pub(crate) login: Option<(String, String)>,
    /// A certificate and its key, in PEM. `None` for plain HTTP.
    pub(crate) keys: Option<(String, String)>,
}

/// Whose scripts install `image`, if it is such a base.
pub(crate) fn maker_of(image: &Image, tree: &Tree) -> Result<Option<Maker>> {
    let label = |name: &str| image.labels.get(name).map(String::as_str);
    let refuse = |what: &str| Err(Error::input(format!("it is {what}")));
    match (label(SEALOS_TYPE).or(label("apps.sealos.io/type")), label(SEALER_DISTRIBUTION)) {
        _ if label(sealift_image::description::DISTRIBUTION_LABEL).is_some() => Ok(None),
        (Some("patch"), _) => refuse("a patch image of sealos's, which changes the base's files")
            .map_err(|e| e.with_help("build one image FROM the base, with those files in it")),
        (Some("rootfs"), _) => match label("apps.sealos.io/distribution") {
            Some(other @ ("k3s" | "k0s")) => {
                refuse(&format!("a base with {other}, which sealift does not install"))
            }
            _ => Ok(Some(Maker::Sealos)),
        },
        (_, Some(other @ ("k3s" | "k0s"))) => {
            refuse(&format!("a base with {other}, which sealift does not install"))
        }
        _ => Ok(tree
            .file("scripts/init-kube.sh")
            .map(|_| Maker::Sealer)
            .filter(|_| tree.file("scripts/init-registry.sh").is_some())),
    }
}

/// The Kubernetes version that such a base names, wherever it does.
pub(crate) fn version_of(image: &Image, tree: &Tree) -> Result<Option<String>> {
    if let Some(version) = image.labels.get(SEALER_VERSION).or(image.labels.get("version")) {
        return Ok(Some(version.clone()));
    }
    for (path, key) in [
        (KUBEADM_FILE, "kubernetesVersion:"),
        ("etc/kubeadm.yml.tmpl", "kubernetesVersion:"),
        ("Metadata", "\"version\":"),
    ] {
        let Some(bytes) = tree.reader().read(path, 1 << 20)? else { continue };
        if let Some((_, rest)) = text::decode(&bytes)?.split_once(key) {
            return Ok(rest
                .split(['\n', ',', '}'])
                .next()
                .map(|it| it.trim().trim_matches(['"', '\'']).into()));
        }
    }
    Ok(None)
}

impl Contract {
    /// `had` is what the cluster has so far, whose certificate stays.
    pub(crate) fn new(
        maker: Maker,
        base: &Content,
        record: &Record,
        had: Option<&Self>,
    ) -> Result<Self> {
        let (image, version) = (base.image(), base.kubernetes()?.map(|(_, version)| version));
        let tree = base.whole_tree(image)?;
        let ships = |word: &str| tree.below("cri").any(|(path, _)| path.to_string().contains(word));
        let runtime = match (maker, image.labels.get(SEALER_RUNTIME)) {
            (Maker::Sealer, Some(named)) if named == "containerd" => "containerd",
            (Maker::Sealer, _)
                if record.settings.wants_containerd
                    && tree.file("scripts/containerd.sh").is_some() =>
            {
                "containerd"
            }
            (Maker::Sealer, _) if tree.file("scripts/docker.sh").is_some() => "docker",
            (Maker::Sealos, _) if ships("docker") => "docker",
            (Maker::Sealos, _) if ships("cri-o") => "crio",
            _ => "containerd",
        };
        let socket = match runtime {
            "docker" if maker == Maker::Sealer && version.is_some_and(|it| it.minor < 24) => {
                "/var/run/dockershim.sock"
            }
            "docker" => "/var/run/cri-dockerd.sock",
            "crio" => "/run/crio/crio.sock",
            _ => "/run/containerd/containerd.sock",
        };
        let mut hub = match maker {
            Maker::Sealer => {
                Hub::sealers(&record.settings.local_registry.clone().unwrap_or_default())?
            }
            Maker::Sealos => Hub::sealoss(&rendered(record, base, "etc/registry.yml")?)?,
        };
        match had.map(|had| &had.hub) {
            Some(had)
                if (&had.domain, had.port, &had.login) == (&hub.domain, hub.port, &hub.login) =>
            {
                hub = had.clone()
            }
            Some(_) if record.is_running() => {
                return Err(Error::input(
                    "an installed cluster cannot change its registry's name or login",
                ));
            }
            _ => {}
        }
        let has_etcdctl = tree.file("bin/etcdctl").is_some();
        Ok(Self {
            maker,
            runtime: runtime.into(),
            socket: socket.parse()?,
            kubeadm: BTreeMap::new(),
            has_etcdctl,
            hub,
        })
    }

    /// Call it once `record` has the contract, whose variables the file may use.
    pub(crate) fn kubeadm_defaults(
        base: &Content,
        record: &Record,
    ) -> Result<BTreeMap<String, serde_json::Value>> {
        kubeadm_documents(&rendered(record, base, KUBEADM_FILE)?, KUBEADM_FILE)
    }

    /// What sealer gives every script and template.
    pub(crate) fn env(&self, record: &Record) -> Env {
        let Hub { domain, port, .. } = &self.hub;
        let mut env = Env::default();
        let mut add = |prefix: &str, domain: &str, port: &str, url: &str| {
            for (name, value) in [("Domain", domain), ("Port", port), ("URL", url)] {
                env.0.insert(format!("{prefix}Registry{name}"), value.into());
            }
        };
        match &record.settings.registry {
            None => ["", "Local"]
                .iter()
                .for_each(|it| add(it, domain, &port.to_string(), &self.hub.address())),
            Some(site) => {
                let host = site.location.split('/').next().unwrap_or_default();
                let (domain, port) = host.rsplit_once(':').unwrap_or((host, ""));
                ["", "External"].iter().for_each(|it| add(it, domain, port, &site.location));
            }
        }
        env.0.insert("ContainerRuntime".into(), self.runtime.clone());
        let version = record.kubernetes.iter().map(|it| format!("v{}", it.version));
        env.0.extend(version.map(|version| ("SEALOS_SYS_KUBE_VERSION".into(), version)));
        env
    }

    /// The base's scripts, in the order in which their own tool runs them.
    pub(crate) fn hooks(&self, image: &Image, record: &Record) -> Vec<Hook> {
        let script = |name: &str, at, words: &str| {
            Hook::new(name, at, &format!("cd scripts && bash {words}\n"))
        };
        let on_masters = |hook: Hook| Hook { on: vec!["master".into()], ..hook };
        let label = |name: &str, at| {
            script(name, at, image.labels.get(name).map_or(&format!("{name}.sh"), |text| text))
        };
        let audit = "mkdir -p /etc/kubernetes\n[ ! -e statics/audit-policy.yml ] || cp statics/audit-policy.yml /etc/kubernetes\n";
        let mut hooks = vec![on_masters(Hook::new("audit policy", Moment::Prepared, audit))];
        let serves = record.settings.registry.is_none();
        match self.maker {
            Maker::Sealer => {
                let (Hub { domain, port, .. }, rootfs, runtime) =
                    (&self.hub, record.layout().rootfs(), &self.runtime);
                let by_path = |name: &str, at| {
                    Hook::new(name, at, &format!("cd && bash {rootfs}/scripts/{name}.sh\n"))
                };
                hooks.push(by_path(runtime, Moment::Prepared));
                let registry = format!("init-registry.sh {port} {rootfs}/registry {domain}");
                hooks.extend(
                    serves
                        .then(|| on_masters(script("init-registry", Moment::Prepared, &registry))),
                );
                hooks.push(script("init-kube", Moment::Prepared, "init-kube.sh"));
                hooks.push(by_path(&format!("uninstall-{runtime}"), Moment::Left));
            }
            Maker::Sealos => {
                hooks.push(label("check", Moment::Delivered));
                hooks.extend(serves.then(|| on_masters(label("init-registry", Moment::Prepared))));
                hooks.push(label("init", Moment::Prepared));
                hooks.extend(serves.then(|| on_masters(label("clean-registry", Moment::Left))));
                hooks.push(label("clean", Moment::Left));
            }
        }
        hooks.into_iter().map(|hook| Hook { sets_up: true, ..hook }).collect()
    }
}

/// A file of the base as the first control-plane host gets it; empty, if it has none.
fn rendered(record: &Record, base: &Content, path: &str) -> Result<String> {
    let first: Option<&Member> = record.masters().next();
    let text = first.map(|master| render::file(record, base, base.image(), master, &path.parse()?));
    Ok(text.transpose()?.flatten().unwrap_or_default())
}

impl Hub {
    fn sealers(asked: &LocalRegistry) -> Result<Self> {
        let domain = asked.domain.clone().unwrap_or("sea.hub".into());
        let names: Vec<String> = [domain.clone()].into_iter().chain(asked.names.clone()).collect();
        let keys = (!asked.insecure).then(|| rcgen::generate_simple_self_signed(names)).transpose();
        let keys = keys.context("cannot make the registry's certificate")?;
        let keys = keys.map(|made| (made.cert.pem(), made.signing_key.serialize_pem()));
        Ok(Self { domain, port: asked.port.unwrap_or(5000), login: asked.login.clone(), keys })
    }

    fn sealoss(config: &str) -> Result<Self> {
        let config = yaml_documents(config, "etc/registry.yml")?.pop().unwrap_or_default();
        let field = |key: &str| match &config[key] {
            serde_json::Value::Null => None,
            value => Some(value.as_str().map_or(value.to_string(), Into::into))
                .filter(|it| !it.is_empty()),
        };
        let domain = field("domain").unwrap_or("sealos.hub".into()).parse::<crate::Name>();
        let port = field("port").map_or(Ok(5000), |port| port.parse());
        Ok(Self {
            domain: domain.context("etc/registry.yml has a wrong domain")?.to_string(),
            port: port.context("etc/registry.yml has a wrong port")?,
            login: field("username").zip(field("password")),
            keys: None,
        })
    }

    pub(crate) fn address(&self) -> String {
        format!("{}:{}", self.domain, self.port)
    }

    /// What the registry's script expects in the rootfs.
    pub(crate) fn files(&self) -> Result<Vec<(TreePath, String)>> {
        let mut files = Vec::new();
        if let Some((certificate, key)) = self.keys.clone() {
            files.push((format!("certs/{}.crt", self.domain).parse()?, certificate));
            files.push((format!("certs/{}.key", self.domain).parse()?, key));
        }
        if let Some((user, password)) = &self.login {
            files.push((
                "etc/registry_htpasswd".parse()?,
                render::template::htpasswd(user, password)? + "\n",
            ));
        }
        Ok(files)
    }
}

impl fmt::Debug for Hub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.address())
    }
}
