//! sealer's `Plugin` document, old and new, and the Cluster's own `hooks`.

use sealift_image::{Error, Result};

use super::{Reader, fields};
use crate::spec::hook::HookPhase::{self, *};
use crate::spec::hook::Occasion::{self, *};
use crate::spec::hook::{HOSTNAME_LABEL, Hook};
use crate::spec::host::HostSpec;
use crate::spec::names::{HostPath, Label, parse_addresses, parse_duration};
use crate::yaml::Yaml;

const TYPES: [&str; 6] = ["SHELL", "HOSTNAME", "LABEL", "TAINT", "CLUSTERCHECK", "ETCD"];

/// A name, when it comes, and whether it runs once and not on every host.
type Phase = (&'static str, HookPhase, Option<Occasion>, bool);

/// New sealer's are in lower case.
const PHASES: [Phase; 22] = [
    ("Originally", First, None, false),
    ("PreInit", Prepared, Some(Install), false),
    ("PreJoin", Prepared, Some(Join), false),
    ("PreGuest", Joined, None, false),
    ("PreInstall", Joined, Some(Install), false),
    ("PostInstall", Launched, Some(Install), false),
    ("PostJoin", Launched, Some(Join), false),
    ("PreClean", Leaving, None, false),
    ("PostClean", Left, None, false),
    ("pre-install", Delivered, Some(Install), true),
    ("pre-scaleup", Delivered, Some(Join), true),
    ("pre-init-host", Delivered, None, false),
    ("post-init-host", Joined, None, false),
    ("post-install", Joined, Some(Install), true),
    ("post-scaleup", Joined, Some(Join), true),
    ("pre-uninstall", Leaving, Some(Destroy), true),
    ("pre-clean-host", Leaving, None, false),
    ("post-clean-host", Left, None, false),
    ("post-uninstall", Left, Some(Destroy), true),
    ("upgrade-host", Upgraded, None, false),
    ("upgrade", Upgraded, None, true),
    ("rollback", RolledBack, None, true),
];

impl Reader {
    /// One item of `spec.hooks`.
    pub(super) fn hook(&mut self, item: &Yaml) -> Result<()> {
        item.only(&["name", "at", "during", "on", "once", "run", "materials", "link", "timeout"])?;
        let materials =
            item.list("materials").iter().map(|it| it.checked(|path| self.beside(path)));
        let hook = Hook {
            during: item.optional("during", Yaml::word)?,
            on: selectors(item.get("on"))?,
            once: item.optional("once", Yaml::flag)?.unwrap_or(false),
            materials: materials.collect::<Result<_>>()?,
            link: item.optional("link", |link| link.checked(str::parse))?,
            timeout: item.optional("timeout", |it| Ok(it.checked(parse_duration)?.as_secs()))?,
            ..Hook::new(
                item.require("name")?.text()?,
                item.require("at")?.word()?,
                item.require("run")?.text()?,
            )
        };
        if hook.once && !hook.on.is_empty() {
            return Err(item
                .error("a hook that runs once does so on a control-plane host, and takes no on"));
        }
        let fits = |during| match hook.at {
            Upgraded | RolledBack => false,
            at => (at >= Leaving) == matches!(during, Remove | Destroy),
        };
        if !hook.during.is_none_or(fits) {
            return Err(item.require("during")?.error("that moment never comes during this").with_help(
                "leaving and left come during remove or destroy, and a new host's moments during install or join",
            ));
        }
        self.file.cluster.settings.hooks.push(hook);
        Ok(())
    }

    pub(super) fn plugin(&mut self, document: &Yaml) -> Result<()> {
        let spec = fields::spec(document)?.ok_or_else(|| document.error("spec is missing here"))?;
        spec.only(&["type", "action", "data", "on", "scope"])?;
        let name = document.text_at("metadata.name")?;
        // Files for sealer 0.5 have the type as their name.
        let written =
            spec.get("type").map_or_else(|| document.require("metadata")?.require("name"), Ok)?;
        match written.text()?.to_uppercase().as_str() {
            "SHELL" => self.shell(if name.is_empty() { "SHELL" } else { name }, spec)?,
            "HOSTNAME" => self.each_line(spec, |host, name| {
                host.name = Some(name.to_lowercase().parse()?);
                Ok(Some(fields::plain_name(name)?))
            })?,
            "LABEL" => self.each_line(spec, |host, pairs| {
                for (key, value) in
                    pairs.split(',').map(|it| it.trim().split_once('=').unwrap_or((it, "")))
                {
                    Label::check(key, value)?;
                    host.labels.insert(key.into(), value.into());
                }
                Ok(None)
            })?,
            "TAINT" => self.each_line(spec, |host, taints| {
                let taints = taints.split([';', ',', ' ']).filter(|taint| !taint.is_empty());
                host.taints.extend(taints.map(str::parse).collect::<Result<Vec<_>>>()?);
                Ok(None)
            })?,
            "CLUSTERCHECK" => self.unused(
                written,
                "CLUSTERCHECK",
                "sealift always waits until the cluster is ready",
            ),
            "ETCD" => {
                let target = spec.require("on")?.checked(str::parse::<HostPath>)?;
                let run = format!("set -- {target}\n{}", include_str!("etcd-snapshot.sh"));
                for (_, at, during, _) in phases(spec)? {
                    let hook = Hook { during, once: true, ..Hook::new(name, at, &run) };
                    self.file.cluster.settings.hooks.push(hook);
                }
            }
            other if sealift_image::text::nearest(other, TYPES).is_some() => {
                return Err(written.unknown("type", other, &TYPES));
            }
            other => {
                let what = format!(
                    "the plugin {name} has the type {other}, which takes a Go .so file, and sealift runs none"
                );
                self.refuse(written, &what, "write it as a SHELL plugin");
            }
        }
        Ok(())
    }

    fn shell(&mut self, name: &str, spec: &Yaml) -> Result<()> {
        let (run, selector) = (spec.require("data")?.text()?, spec.get("on").or(spec.get("scope")));
        if let (Some(_), Some(scope)) = (spec.get("on"), spec.get("scope")) {
            return Err(scope.error("on and scope both pick hosts; keep one"));
        }
        for (phase, at, during, once) in phases(spec)? {
            let is_new = phase.starts_with(char::is_lowercase);
            match selector {
                None if is_new && !once => {
                    self.unused(
                        spec,
                        &format!("the plugin {name} at {phase}"),
                        "it has no scope, which picks no host; write scope: master|node",
                    );
                    continue;
                }
                Some(selector) if once && selector.text().is_ok_and(|it| it != "master") => {
                    self.unused(
                        selector,
                        &format!("scope at {phase}"),
                        "that phase runs once, on a control-plane host",
                    );
                }
                _ => {}
            }
            let on = selectors(selector.filter(|_| !once))?;
            let hooks =
                if is_new { &mut self.named_hooks } else { &mut self.file.cluster.settings.hooks };
            hooks.push(Hook { during, once, on, ..Hook::new(name, at, run) });
        }
        Ok(())
    }

    /// Lines of hosts and what they get. `give` answers with the host's new name, if it has one.
    fn each_line(
        &mut self,
        spec: &Yaml,
        give: impl Fn(&mut HostSpec, &str) -> Result<Option<String>>,
    ) -> Result<()> {
        spec.optional("action", |_| phases(spec))?;
        self.unused_keys(spec, &["on", "scope"], "the lines of data name the hosts");
        let data = spec.require("data")?;
        for line in
            data.text()?.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#'))
        {
            let (hosts, rest) = line.split_once(char::is_whitespace).ok_or_else(|| {
                data.error(format!("{line:?} is not an address and what it gets"))
            })?;
            for address in data.checked(|_| parse_addresses(hosts))? {
                let cluster = &mut self.file.cluster;
                let Some(host) =
                    cluster.hosts.iter_mut().find(|it| it.address.host() == address.host())
                else {
                    self.unused(
                        data,
                        &format!("the line for {address}"),
                        "the file has no such host",
                    );
                    continue;
                };
                let renamed = give(host, rest.trim()).map_err(|error| error.at(data.location()))?;
                cluster.settings.hooks.extend(renamed.map(|name| rename(host, &name)));
            }
        }
        Ok(())
    }
}

/// `name` is checked already.
pub(super) fn rename(host: &HostSpec, name: &str) -> Hook {
    let run = format!(
        "hostnamectl set-hostname {name} || {{ hostname {name} && echo {name} >/etc/hostname; }}\n"
    );
    Hook {
        on: vec![format!("{HOSTNAME_LABEL}={}", name.to_lowercase())],
        ..Hook::new(&format!("name {}", host.address), First, &run)
    }
}

fn phases(spec: &Yaml) -> Result<Vec<Phase>> {
    let action = spec.require("action")?;
    let phase = |typed: &str| {
        let found = PHASES.into_iter().find(|(name, ..)| name.eq_ignore_ascii_case(typed.trim()));
        found.ok_or_else(|| action.unknown("phase", typed.trim(), &PHASES.map(|(name, ..)| name)))
    };
    action.text()?.split('|').map(phase).collect()
}

fn selectors(written: Option<&Yaml>) -> Result<Vec<String>> {
    let mut selectors = Vec::new();
    for item in written.iter().flat_map(|written| written.items()) {
        for word in item.text()?.split(['|', ',']).map(str::trim).filter(|word| !word.is_empty()) {
            match word.split_once('=') {
                Some(("role", role @ ("master" | "node"))) => selectors.push(role.into()),
                Some(_) => selectors.push(word.into()),
                None => {
                    let hosts = parse_addresses(word).map_err(|_| {
                        Error::input(format!("{word:?} is no role, host or label"))
                            .at(item.location())
                    })?;
                    selectors.extend(hosts.iter().map(|host| host.host().to_owned()));
                }
            }
        }
    }
    Ok(selectors)
}
