//! Hooks: a site's or an image's scripts, run on hosts at set moments of their life.

mod materials;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use sealift_image::{Digest, Result, oci, text};
use sealift_transfer::Command;
use serde::{Deserialize, Serialize};

pub(crate) use materials::{MATERIALS_SLOT, check, pack};

use crate::cluster::Env;
use crate::kube::Node;
use crate::layout::BASE_SLOT;
use crate::names::HostPath;
use crate::record::{Member, Record};

/// Picks a host by its name alone, also where that is the name of a role.
pub(crate) const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hook {
    pub(crate) name: String,
    pub(crate) at: Moment,
    /// Any, if `None`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) during: Option<Occasion>,
    /// Roles, `master0`, addresses, names or `label=value`. All hosts, if empty.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) on: Vec<String>,
    /// It runs on one control-plane host, on behalf of all that pass its moment.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) once: bool,
    /// Shell text.
    pub(crate) run: String,
    /// Files and folders on the operator's machine.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) materials: Vec<PathBuf>,
    /// Another path to its folder, for as long as it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) link: Option<HostPath>,
    /// Seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) timeout: Option<u64>,
    /// Whether it is one of the scripts by which a base of sealer's or sealos's installs itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) sets_up: bool,
}

/// In the order in which a host meets them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Moment {
    First,
    Delivered,
    Prepared,
    Joined,
    Ready,
    Launched,
    Upgraded,
    RolledBack,
    Leaving,
    Left,
}

/// Why hosts come or go.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Occasion {
    Install,
    Join,
    Remove,
    Destroy,
}

/// The hooks that a new host has yet to run are those that are not `done`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Arrival {
    pub(crate) occasion: Occasion,
    pub(crate) done: std::collections::BTreeSet<String>,
}

impl Hook {
    pub(crate) fn new(name: &str, at: Moment, run: &str) -> Self {
        Self {
            name: name.into(),
            at,
            during: None,
            on: Vec::new(),
            once: false,
            run: run.into(),
            materials: Vec::new(),
            link: None,
            timeout: None,
            sets_up: false,
        }
    }

    pub(crate) fn is_for(&self, at: Moment, occasion: Occasion) -> bool {
        self.at == at && self.during.is_none_or(|during| during == occasion)
    }

    /// Whether it runs before kubeadm, and does more than set the host's name or time zone.
    fn may_install(&self) -> bool {
        let sets =
            |line: &str| line.starts_with("hostnamectl ") || line.starts_with("timedatectl ");
        self.at <= Moment::Prepared && !self.run.lines().all(sets)
    }

    /// `node` is the host's Node, if it has one.
    pub(crate) fn selects(&self, record: &Record, member: &Member, node: Option<&Node>) -> bool {
        self.on.is_empty() || self.on.iter().any(|word| picks(word, record, member, node))
    }
}

fn picks(word: &str, record: &Record, member: &Member, node: Option<&Node>) -> bool {
    let is_named = |name: &str| {
        let names = member.node.iter().map(|node| &node.name).chain(&member.name);
        names.into_iter().any(|own| own.eq_ignore_ascii_case(name))
    };
    match word.split_once('=') {
        Some((HOSTNAME_LABEL, name)) => is_named(name),
        Some(("node-role.kubernetes.io/master" | crate::kube::CONTROL_PLANE, "")) => {
            member.is_master()
        }
        Some((key, value)) => [Some(&member.labels), node.map(|node| &node.metadata.labels)]
            .into_iter()
            .flatten()
            .any(|labels| labels.get(key).is_some_and(|has| has == value)),
        None if word == "master0" => record.masters().next() == Some(member),
        None => {
            member.has_role(word)
                || member.has_role(&word.to_lowercase())
                || member.address.host() == word
                || is_named(word)
                || member.node.iter().any(|node| node.ip.to_string() == word)
        }
    }
}

/// Whether a hook is yet to run on a new host that may bring what Kubernetes needs there.
pub(crate) fn may_prepare(record: &Record, member: &Member) -> bool {
    let prepares = |it: &Placed| it.hook.may_install() && it.hook.selects(record, member, None);
    member.arrival.is_some() && all(record).iter().any(prepares)
}

/// Words in the site's hooks that pick no host, and so may be slips.
pub(crate) fn idle_selectors(record: &Record) -> Vec<String> {
    let roles = record.members.iter().flat_map(|member| &member.extra_roles).map(String::as_str);
    let roles: Vec<&str> = roles.chain(["master", "node"]).collect();
    let mut warnings = Vec::new();
    for Hook { name, on, .. } in &record.settings.hooks {
        let words = on.iter().filter(|word| !word.contains('=') && !roles.contains(&word.as_str()));
        for word in
            words.filter(|word| !record.members.iter().any(|it| picks(word, record, it, None)))
        {
            let near = text::nearest(word, &roles).map(|near| format!("; did you mean {near}?"));
            warnings.push(format!(
                "the hook {name} is for {word}, which is no host or role of the cluster{}",
                near.unwrap_or_default()
            ));
        }
    }
    warnings
}

/// Its text may hold secrets.
impl fmt::Debug for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Hook").field(&self.name).field(&self.at).finish_non_exhaustive()
    }
}

/// One of a cluster's hooks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Placed {
    pub(crate) hook: Hook,
    /// The image in whose release it starts, unless it has materials.
    pub(crate) slot: String,
    /// Names it on a host. It changes with the hook, so that a mended one runs again.
    pub(crate) id: String,
}

/// The Clusterfile's, then each image's.
pub(crate) fn all(record: &Record) -> Vec<Placed> {
    let own = record.settings.hooks.iter().map(|hook| (BASE_SLOT, hook));
    let images = record.images.iter();
    let images = images.flat_map(|image| image.hooks.iter().map(|hook| (&*image.slot, hook)));
    let mut placed: Vec<Placed> = Vec::new();
    for (slot, hook) in own.chain(images) {
        let twins = placed.iter().filter(|other| other.hook == *hook).count();
        let digest = Digest::of(&oci::to_bytes(&(hook, twins)).unwrap_or_default());
        let plain = hook.name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' });
        let id = format!("{}-{}", plain.take(40).collect::<String>(), digest.short());
        let id = id.trim_start_matches('-').into();
        placed.push(Placed { hook: hook.clone(), slot: slot.into(), id });
    }
    placed
}

impl Placed {
    /// `admin` is the environment in which kubectl works; `timeout` holds unless the hook has its own.
    pub(crate) fn command(
        &self,
        record: &Record,
        member: &Member,
        admin: Vec<(String, String)>,
        timeout: Duration,
    ) -> Result<Command> {
        let Self { hook, slot, id } = self;
        let layout = record.layout();
        let Env(env) = record.env(slot, member)?;
        let materials = match hook.materials.is_empty() {
            true => String::new(),
            false => format!("{}/{id}", layout.release(MATERIALS_SLOT)),
        };
        let link = hook.link.as_deref().unwrap_or("");
        let owning = concat!("owning() (\n", include_str!("../scripts/owning.sh"), "\"$@\"\n)\n");
        Ok(Command::script([owning, include_str!("run.sh")].concat())
            .args([&layout.hook(id), &layout.release(slot), &materials, link])
            .envs(admin.into_iter().filter(|_| member.is_master()))
            .env("PATH", layout.path())
            .envs(env)
            .stdin(hook.run.as_str())
            .timeout(hook.timeout.map_or(timeout, Duration::from_secs)))
    }
}
