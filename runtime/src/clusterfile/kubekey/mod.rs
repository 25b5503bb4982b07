//! KubeKey's documents. This file has its `Cluster`, v1alpha1 and v1alpha2.

mod hosts;
mod inventory;
mod kubernetes;
pub(super) mod manifest;

use std::path::PathBuf;

use sealift_image::Result;

use super::{Reader, fields, shape};
use crate::spec::cluster::HostAlias;
use crate::spec::hook::{Hook, HookPhase, Occasion};
use crate::yaml::Yaml;

impl Reader {
    pub(super) fn kubekey(&mut self, document: &Yaml) -> Result<()> {
        let spec = fields::spec(document)?.ok_or_else(|| document.error("spec is missing here"))?;
        self.file.name =
            document.optional("metadata.name", |it| it.checked(|it| it.to_lowercase().parse()))?;
        self.shaped(spec, &shape::table(include_str!("keys.yaml"), "keys.yaml")?)?;
        self.kubekey_hosts(spec)?;
        self.kubekey_kubernetes(spec)?;
        self.system(spec)?;
        let phases = [
            ("PreInstall", HookPhase::First, None),
            ("PostClusterInstall", HookPhase::Ready, Some(Occasion::Install)),
            ("PostInstall", HookPhase::Launched, None),
        ];
        for (phase, at, during) in phases {
            for (index, script) in spec.list(&format!("system.{phase}")).iter().enumerate() {
                let hook = self.script(script, &format!("{phase}-{index}"), at)?;
                self.file.cluster.settings.hooks.push(Hook { during, ..hook });
            }
        }
        Ok(())
    }

    fn system(&mut self, spec: &Yaml) -> Result<()> {
        let settings = &mut self.file.cluster.settings;
        // One that names a host of the cluster finds it by its alias.
        settings.time_servers =
            spec.list("system.ntpServers").iter().map(fields::host_name).collect::<Result<_>>()?;
        settings.folders.containerd =
            spec.optional("registry.containerdDataDir", |it| it.checked(str::parse))?;
        if let Some(zone) = spec.at("system.timezone") {
            let name = zone.text()?;
            if !name.chars().all(|c| c.is_ascii_alphanumeric() || "/_+-".contains(c)) {
                return Err(zone.error(format!("{name:?} is not a time zone")));
            }
            let run = format!("timedatectl set-timezone -- {name}\n");
            settings.hooks.push(Hook::new("time zone", HookPhase::First, &run));
        }
        let Some(lines) = spec.at("dns.nodeEtcHosts") else { return Ok(()) };
        for line in lines.text()?.lines() {
            let mut words = line.split('#').next().unwrap_or("").split_whitespace();
            let Some(ip) = words.next() else { continue };
            settings.host_aliases.push(HostAlias {
                ip: ip.parse().map_err(|_| lines.error(format!("{ip:?} is not an IP address")))?,
                hostnames: lines.checked(|_| words.map(fields::plain_name).collect())?,
            });
        }
        Ok(())
    }

    /// `place` is how KubeKey tells the script's folder from the others.
    fn script(&mut self, script: &Yaml, place: &str, at: HookPhase) -> Result<Hook> {
        let run = match (script.get("bash"), script.get("shell")) {
            (Some(_), Some(shell)) => {
                return Err(shell.error("bash and shell are one setting; keep one"));
            }
            (Some(run), None) | (None, Some(run)) => run.text()?,
            (None, None) => return Err(script.error("this script has no bash")),
        };
        let on = match script.text_at("role")? {
            "" | "k8s" => None,
            "master" | "control-plane" | "etcd" => Some("master".to_owned()),
            role if self.file.cluster.hosts.iter().any(|host| host.has_role(role)) => {
                Some(role.into())
            }
            role => {
                let groups = self.file.cluster.hosts.iter().flat_map(|host| &host.extra_roles);
                let mut known: Vec<&str> =
                    groups.map(String::as_str).chain(["control-plane", "k8s"]).collect();
                known.sort_unstable();
                known.dedup();
                return Err(script.require("role")?.unknown("role", role, &known));
            }
        };
        let materials =
            script.list("materials").iter().map(|it| it.checked(|path| self.material(path)));
        let name = Some(script.text_at("name")?).filter(|name| !name.is_empty()).unwrap_or(place);
        Ok(Hook {
            on: on.into_iter().collect(),
            materials: materials.collect::<Result<_>>()?,
            link: Some(format!("/tmp/kubekey{place}-script").parse()?),
            ..Hook::new(name, at, run)
        })
    }

    /// KubeKey starts a relative path at the working folder, which is most often the file's.
    fn material(&self, path: &str) -> Result<PathBuf> {
        let here = std::path::absolute(path)?;
        if !self.syntax_only && here.exists() { Ok(here) } else { self.beside(path) }
    }
}
