//! Whose container runtime a host has, and how that gets the bundled images.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealift_image::foreign::Maker;
use sealift_image::registry::Site;
use sealift_image::{Digest, Result};
use serde_json::json;

use super::Kubeadm;
use crate::agent::kubeadm::KubeadmAction;
use crate::agent::node::NodeSettings;
use crate::agent::request::Request;
use crate::agent::services::MIRROR_PROXY_PORT;
use crate::distribution::NodeHost;
use crate::host::config::HostConfig;
use crate::state::legacy::{LEGACY_REGISTRIES, LegacyBase};
use crate::state::member::Member;
use crate::state::paths::{CERTS, OWN_CERTS, RUNTIME_SOCKET, SITE_CA};
use crate::template::fill::fill;

const OWN_SOCKET: &str = "/run/containerd/containerd.sock";

#[derive(Clone, Copy)]
pub(super) enum Runtime<'a> {
    /// The containerd of sealift's base image.
    Own,
    /// One that the host has, or that a hook installs, at this socket.
    Hosts(&'a str),
    /// The one that a base of sealer's or sealos's installs.
    Scripts(&'a LegacyBase),
}

impl<'a> Runtime<'a> {
    pub(super) fn socket(self) -> &'a str {
        match self {
            Self::Own => OWN_SOCKET,
            Self::Hosts(socket) => socket,
            Self::Scripts(legacy_base) => &legacy_base.socket,
        }
    }

    pub(super) fn is_own(self) -> bool {
        matches!(self, Self::Own)
    }

    fn is_containerd(self) -> bool {
        self.socket().contains("containerd")
    }
}

impl Kubeadm {
    /// That of a host which joins now.
    pub(super) fn usual_runtime(&self) -> Runtime<'_> {
        match (&self.kubernetes.legacy_base, &self.record.settings.runtime) {
            (Some(legacy_base), _) => Runtime::Scripts(legacy_base),
            (None, Some(socket)) => Runtime::Hosts(socket),
            (None, None) => Runtime::Own,
        }
    }

    pub(super) fn runtime<'a>(&'a self, host: &'a Member) -> Runtime<'a> {
        host.adopted
            .as_ref()
            .map_or(self.usual_runtime(), |adopted| Runtime::Hosts(&adopted.socket))
    }

    /// ctr takes a password only as an argument, where it would be seen.
    pub(super) fn ctr_can_pull(&self, host: &Member) -> bool {
        let runtime = self.runtime(host);
        !matches!(runtime, Runtime::Scripts(_))
            && runtime.is_containerd()
            && self.record.settings.registry.as_ref().is_none_or(|site| site.login.is_none())
    }

    /// `values` fill the templates of sealift's own containerd.
    pub(super) fn set_up_runtime(
        &self,
        host: NodeHost,
        values: &[(&str, &str)],
        setup: &mut HostConfig,
    ) -> Result<()> {
        let runtime = self.runtime(host.spec);
        if let Some(ca) = self.record.settings.registry.as_ref().and_then(|site| site.ca.clone()) {
            setup.file(SITE_CA, ca, None);
        }
        if !runtime.is_own() {
            setup.file(RUNTIME_SOCKET, format!("{}\n", runtime.socket()), None);
        }
        match runtime {
            Runtime::Own => {
                setup.unit_file("containerd", fill(include_str!("containerd.service"), values));
                self.configure_containerd(host, values, setup);
                setup.units.push("containerd");
                for (origin, hosts) in self.hosts_files()? {
                    let path = format!("{CERTS}/{origin}/hosts.toml");
                    // sealift 0.1.0 had the login in config.toml alone.
                    if self.record.settings.registry.as_ref().is_some_and(|it| it.login.is_some()) {
                        setup.earlier(&path, Some((&hosts, 0o644)));
                    }
                    self.add_hosts_file(&path, hosts, setup);
                }
            }
            Runtime::Hosts(_) if runtime.is_containerd() => {
                for (origin, hosts) in self.hosts_files()? {
                    // The user's own way to a registry stays, and is not hidden.
                    let folders = [origin, "_default"].map(|name| format!("{CERTS}/{name}/"));
                    let is_theirs = |path: &String| {
                        folders.iter().any(|it| path.starts_with(it))
                            && !host.facts.files.contains_key(path)
                    };
                    if !host.facts.hosts_files.iter().any(is_theirs) {
                        self.add_hosts_file(
                            &format!("{CERTS}/{origin}/hosts.toml"),
                            hosts.clone(),
                            setup,
                        );
                    }
                    self.add_hosts_file(&format!("{OWN_CERTS}/{origin}/hosts.toml"), hosts, setup);
                }
            }
            Runtime::Hosts(_) => self.set_up_containers_image(setup)?,
            Runtime::Scripts(legacy_base) => self.trust_legacy_registry(legacy_base, setup),
        }
        Ok(())
    }

    /// With the site's login, which then counts whatever pull secret a pod brings.
    fn add_hosts_file(&self, path: &str, hosts: String, setup: &mut HostConfig) {
        match self.record.settings.registry.as_ref().and_then(|site| site.login.as_ref()) {
            None => setup.file(path, hosts, None),
            Some(login) => setup.secret(path, hosts + &login_header(login), None),
        }
    }

    /// Each registry that containerd is to ask elsewhere first, with its `hosts.toml`.
    fn hosts_files(&self) -> Result<Vec<(&str, String)>> {
        let origins = self.kubernetes.registries().into_iter();
        let Some(registry) = &self.record.settings.registry else {
            let hosts =
                fill(include_str!("hosts.toml"), &[("mirror", &MIRROR_PROXY_PORT.to_string())]);
            // _default serves sealer's and sealos's images, which do not say where theirs came
            // from. It is not enough, as a folder of the user's for one registry hides it.
            return Ok(origins
                .chain(LEGACY_REGISTRIES)
                .chain(["_default"])
                .map(|it| (it, hosts.clone()))
                .collect());
        };
        let site: Site = registry.location.parse()?;
        let host = registry.location.split('/').next().unwrap_or_default();
        let scheme = if registry.plain_http { "http" } else { "https" };
        let ca = json!(Vec::from_iter(registry.ca.as_ref().map(|_| SITE_CA))).to_string();
        let file = |origin| {
            let url = format!("{scheme}://{host}/v2/{}", site.namespace(origin));
            (origin, fill(include_str!("site-hosts.toml"), &[("url", &url), ("ca", &ca)]))
        };
        Ok(origins.map(file).collect())
    }

    /// CRI-O reads the files of podman and skopeo.
    fn set_up_containers_image(&self, setup: &mut HostConfig) -> Result<()> {
        let (site, keys) = (self.record.settings.registry.as_ref(), &self.kubernetes.mirror_keys);
        let own = format!("127.0.0.1:{MIRROR_PROXY_PORT}");
        let mirror = site.and_then(|site| site.location.split('/').next()).unwrap_or(&own);
        let insecure = site.is_some_and(|site| site.plain_http).to_string();
        let mut config = String::from(
            "# Written by sealift. These registries' images are first asked of a mirror.\n",
        );
        for origin in self.kubernetes.registries() {
            let folder = match site {
                Some(site) => site.location.parse::<Site>()?.namespace(origin),
                None => origin.replace(':', "-"),
            };
            let values = [
                ("origin", origin),
                ("mirror", &format!("{mirror}/{folder}")),
                ("insecure", &insecure),
            ];
            config += &fill(include_str!("registries.conf"), &values);
        }
        setup.file("/etc/containers/registries.conf.d/50-sealift.conf", config, Some("crio"));
        let pause =
            format!("[crio.image]\npause_image = \"{}\"\n", self.images()?.pause.qualified());
        setup.file("/etc/crio/crio.conf.d/50-sealift.conf", pause, Some("crio"));
        let trust = match site {
            Some(site) => Vec::from_iter(site.ca.as_ref().map(|ca| ("ca.crt", ca))),
            None => vec![
                ("ca.crt", &keys.ca),
                ("client.cert", &keys.client),
                ("client.key", &keys.client_key),
            ],
        };
        for (name, pem) in trust {
            setup.secret(&format!("/etc/containers/certs.d/{mirror}/{name}"), pem.clone(), None);
        }
        site.iter().for_each(|site| give_kubelet_login(mirror, site.login.as_ref(), setup));
        Ok(())
    }

    /// Puts the bundled images where a runtime finds them that does not ask sealift's mirror.
    pub(super) fn preload_request(&self, host: &Member) -> Option<(Digest, Request)> {
        // New hosts may lack the imports, which can be given again only when the restore is over.
        let takes_imports = self.record.restoring.is_none();
        let imported = self.record.imports.values().filter(|_| takes_imports).map(|it| it.wrapper);
        let all: String = self
            .record
            .images
            .iter()
            .map(|it| it.digest)
            .chain(imported)
            .map(|it| it.hex())
            .collect();
        let digest = Digest::of(all.as_bytes());
        let images = self.kubernetes.container_images.clone().into_iter();
        let images = images
            .filter(|(name, _)| takes_imports || !self.record.imports.contains_key(name))
            .collect();
        let action = match self.runtime(host) {
            Runtime::Hosts(_) if self.ctr_can_pull(host) => {
                KubeadmAction::PullImages { images, digest }
            }
            Runtime::Scripts(_) if self.record.serves_images(host.role) => {
                KubeadmAction::FillRegistry { images, digest }
            }
            _ => return None,
        };
        let node =
            NodeSettings { profile: self.profile.clone(), role: host.role, name: String::new() };
        Some((digest, Request::Kubeadm(node, action)))
    }

    /// What sealer does around its scripts. sealos's do this themselves.
    fn trust_legacy_registry(
        &self,
        LegacyBase { registry, maker, runtime, .. }: &LegacyBase,
        setup: &mut HostConfig,
    ) {
        if let Some(site) = &self.record.settings.registry {
            return give_kubelet_login(&site.location, site.login.as_ref(), setup);
        }
        setup.aliases.push(format!("127.0.0.1 {}", registry.domain));
        if *maker == Maker::Sealos {
            return;
        }
        let (address, folder) =
            (registry.address(), format!("/etc/{runtime}/certs.d/{}", registry.address()));
        let ca = registry.keys.as_ref().map(|(certificate, _)| {
            let path = format!("{folder}/{}.crt", registry.domain);
            setup.file(&path, certificate.clone(), None);
            path
        });
        let url = format!("{}://{address}/v2", if ca.is_some() { "https" } else { "http" });
        let mut hosts = fill(
            include_str!("site-hosts.toml"),
            &[("url", &url), ("ca", &json!(Vec::from_iter(ca)).to_string())],
        );
        // containerd pulls the pause image by itself, without the kubelet's login.
        hosts.extend(registry.login.as_ref().map(login_header));
        for origin in [&*address, "_default"].into_iter().filter(|_| runtime == "containerd") {
            setup.secret(&format!("{CERTS}/{origin}/hosts.toml"), hosts.clone(), None);
        }
        give_kubelet_login(&address, registry.login.as_ref(), setup);
    }
}

fn login_header((user, password): &(String, String)) -> String {
    let login = STANDARD.encode(format!("{user}:{password}"));
    format!("header = {{ authorization = \"Basic {login}\" }}\n")
}

fn give_kubelet_login(registry: &str, login: Option<&(String, String)>, setup: &mut HostConfig) {
    if let Some((user, password)) = login {
        let auths =
            json!({"auths": {registry: {"auth": STANDARD.encode(format!("{user}:{password}"))}}});
        setup.secret("/var/lib/kubelet/config.json", auths.to_string(), None);
    }
}
