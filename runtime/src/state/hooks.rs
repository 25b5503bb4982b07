//! A cluster's hooks: which hosts each selects, and which a new host has yet to run.

use sealift_image::{Digest, oci, text};

use super::member::Member;
use super::paths::BASE_SLOT;
use super::record::Record;
use crate::kube::node::Node;
use crate::spec::hook::{HOSTNAME_LABEL, Hook};
use crate::spec::names::CONTROL_PLANE;

fn picks(word: &str, record: &Record, member: &Member, node: Option<&Node>) -> bool {
    let is_named = |name: &str| {
        let names = member.node.iter().map(|node| &node.name).chain(&member.name);
        names.into_iter().any(|own| own.eq_ignore_ascii_case(name))
    };
    match word.split_once('=') {
        Some((HOSTNAME_LABEL, name)) => is_named(name),
        Some(("node-role.kubernetes.io/master" | CONTROL_PLANE, "")) => member.is_master(),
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
    let prepares = |it: &BoundHook| it.hook.may_install() && it.hook.selects(record, member, None);
    member.pending_hooks.is_some() && all(record).iter().any(prepares)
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

/// A hook, bound to the image in whose release it runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct BoundHook {
    pub(crate) hook: Hook,
    /// The image in whose release it starts, unless it has materials.
    pub(crate) slot: String,
    /// Names it on a host. It changes with the hook, so that a mended one runs again.
    pub(crate) id: String,
}

/// The Clusterfile's, then each image's.
pub(crate) fn all(record: &Record) -> Vec<BoundHook> {
    let own = record.settings.hooks.iter().map(|hook| (BASE_SLOT, hook));
    let images = record.images.iter();
    let images = images.flat_map(|image| image.hooks.iter().map(|hook| (&*image.slot, hook)));
    let mut bound: Vec<BoundHook> = Vec::new();
    for (slot, hook) in own.chain(images) {
        let twins = bound.iter().filter(|other| other.hook == *hook).count();
        let digest = Digest::of(&oci::to_bytes(&(hook, twins)).unwrap_or_default());
        let plain = hook.name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' });
        let id = format!("{}-{}", plain.take(40).collect::<String>(), digest.short());
        let id = id.trim_start_matches('-').into();
        bound.push(BoundHook { hook: hook.clone(), slot: slot.into(), id });
    }
    bound
}

impl Hook {
    /// `node` is the host's Node, if it has one.
    pub(crate) fn selects(&self, record: &Record, member: &Member, node: Option<&Node>) -> bool {
        self.on.is_empty() || self.on.iter().any(|word| picks(word, record, member, node))
    }
}
