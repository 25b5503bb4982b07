//! A base image of sealer's or sealos's. Its own scripts install the container runtime, the
//! kubelet and a registry. They become hooks, and sealift runs kubeadm after them.

use std::collections::BTreeMap;

use sealift_image::foreign::Maker;
use sealift_image::{Context, Error, Image, Result, TreePath};

use super::detect::KUBEADM_FILE;
use super::image::ClusterImage;
use super::render;
use super::variables::Variables;
use crate::clusterfile::kubeadm_documents;
use crate::spec::cluster::LocalRegistry;
use crate::spec::hook::{Hook, HookPhase};
use crate::spec::names::Name;
use crate::state::legacy::{LegacyBase, LegacyRegistry};
use crate::state::member::Member;
use crate::state::record::Record;
use crate::template::go;
use crate::yaml::yaml_documents;

const SEALER_RUNTIME: &str = "cluster.alpha.sealer.io/container-runtime-type";

impl LegacyBase {
    /// `had` is what the cluster has so far, whose certificate stays.
    pub(crate) fn new(
        maker: Maker,
        base: &ClusterImage,
        variables: Variables,
        had: Option<&Self>,
    ) -> Result<Self> {
        let record = variables.record;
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
        let mut registry = match maker {
            Maker::Sealer => LegacyRegistry::sealers(
                &record.settings.local_registry.clone().unwrap_or_default(),
            )?,
            Maker::Sealos => {
                LegacyRegistry::sealoss(&rendered(variables, base, "etc/registry.yml")?)?
            }
        };
        match had.map(|had| &had.registry) {
            Some(had)
                if (&had.domain, had.port, &had.login)
                    == (&registry.domain, registry.port, &registry.login) =>
            {
                registry = had.clone()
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
            registry,
        })
    }

    /// Call it once `record` has the base, whose variables the file may use.
    pub(crate) fn kubeadm_defaults(
        base: &ClusterImage,
        variables: Variables,
    ) -> Result<BTreeMap<String, serde_json::Value>> {
        kubeadm_documents(&rendered(variables, base, KUBEADM_FILE)?, KUBEADM_FILE)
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
        let mut hooks = vec![on_masters(Hook::new("audit policy", HookPhase::Prepared, audit))];
        let serves = record.settings.registry.is_none();
        match self.maker {
            Maker::Sealer => {
                let (LegacyRegistry { domain, port, .. }, rootfs, runtime) =
                    (&self.registry, record.paths().rootfs(), &self.runtime);
                let by_path = |name: &str, at| {
                    Hook::new(name, at, &format!("cd && bash {rootfs}/scripts/{name}.sh\n"))
                };
                hooks.push(by_path(runtime, HookPhase::Prepared));
                let registry = format!("init-registry.sh {port} {rootfs}/registry {domain}");
                hooks.extend(
                    serves.then(|| {
                        on_masters(script("init-registry", HookPhase::Prepared, &registry))
                    }),
                );
                hooks.push(script("init-kube", HookPhase::Prepared, "init-kube.sh"));
                hooks.push(by_path(&format!("uninstall-{runtime}"), HookPhase::Left));
            }
            Maker::Sealos => {
                hooks.push(label("check", HookPhase::Delivered));
                hooks.extend(
                    serves.then(|| on_masters(label("init-registry", HookPhase::Prepared))),
                );
                hooks.push(label("init", HookPhase::Prepared));
                hooks.extend(serves.then(|| on_masters(label("clean-registry", HookPhase::Left))));
                hooks.push(label("clean", HookPhase::Left));
            }
        }
        hooks.into_iter().map(|hook| Hook { sets_up: true, ..hook }).collect()
    }
}

/// A file of the base as the first control-plane host gets it; empty, if it has none.
fn rendered(variables: Variables, base: &ClusterImage, path: &str) -> Result<String> {
    let first: Option<&Member> = variables.record.masters().next();
    let text =
        first.map(|master| render::file(variables, base, base.image(), master, &path.parse()?));
    Ok(text.transpose()?.flatten().unwrap_or_default())
}

impl LegacyRegistry {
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
        let domain = field("domain").unwrap_or("sealos.hub".into()).parse::<Name>();
        let port = field("port").map_or(Ok(5000), |port| port.parse());
        Ok(Self {
            domain: domain.context("etc/registry.yml has a wrong domain")?.to_string(),
            port: port.context("etc/registry.yml has a wrong port")?,
            login: field("username").zip(field("password")),
            keys: None,
        })
    }

    /// What the registry's script expects in the rootfs.
    pub(crate) fn files(&self) -> Result<Vec<(TreePath, String)>> {
        let mut files = Vec::new();
        if let Some((certificate, key)) = self.keys.clone() {
            files.push((format!("certs/{}.crt", self.domain).parse()?, certificate));
            files.push((format!("certs/{}.key", self.domain).parse()?, key));
        }
        if let Some((user, password)) = &self.login {
            files.push(("etc/registry_htpasswd".parse()?, go::htpasswd(user, password)? + "\n"));
        }
        Ok(files)
    }
}
