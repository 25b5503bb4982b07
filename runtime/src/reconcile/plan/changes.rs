//! Saying what a plan changes: images, inputs, versions and settings.

use std::collections::{BTreeMap, BTreeSet};

use sealift_image::{Digest, Reference};

use super::Planner;
use super::step::Step;
use crate::distribution;
use crate::kube::version;
use crate::reconcile::desired::mode::Mode;
use crate::state::components::Component;
use crate::state::record::Record;

impl Planner<'_> {
    pub(super) fn describe_changes(&mut self) {
        let desired = self.desired;
        let record = &desired.record;
        if self.plan.is_empty() || !desired.mode.launches() {
            return;
        }
        self.plan.cautions.splice(..0, desired.cautions.iter().cloned());
        let Some(before) = &desired.before else { return };
        let earlier = before.previous.as_ref().filter(|it| it.phase.is_finished());
        let goes_back = earlier.is_some_and(|it| it.record.same_images(record));
        let replaces = before.images.len() == record.images.len() && !before.same_images(record);
        if goes_back && replaces && matches!(desired.mode, Mode::Apply) {
            let caution = "This returns to the images that the cluster had before its last change.";
            self.plan.cautions.push(caution.into());
        }
        if before.is_running() {
            self.describe_versions_and_settings(before);
        }
        self.plan.changes.extend(changed_contents(before, record));
    }

    fn describe_versions_and_settings(&mut self, before: &Record) {
        let (observed, record) = (self.observed, &self.desired.record);
        let kubelets = record
            .members
            .iter()
            .filter_map(|it| version::parse(&observed.node(it)?.status.node_info.kubelet_version));
        let servers = record.masters().filter_map(|master| observed.api_version(master));
        let mut steps = self.plan.stages.iter().flatten().flat_map(|job| &job.steps);
        let starts_etcd = steps
            .any(|step| matches!(step, Step::Replace(Component::Etcd, _) | Step::InstallSnapshot));
        let etcd = distribution::of(record)
            .ok()
            .flatten()
            .and_then(|it| it.etcd_version())
            .filter(|_| starts_etcd);
        let moves = [
            (
                "Kubernetes",
                BTreeSet::from_iter(kubelets.chain(servers)),
                record.kubernetes.as_ref().map(|it| it.version.clone()),
            ),
            (
                "etcd",
                record.masters().filter_map(|master| observed.etcd_version(master)).collect(),
                etcd,
            ),
        ];
        for (name, running, wanted) in moves {
            let Some(wanted) = wanted else { continue };
            let others = running.iter().filter(|has| !version::is_same(has, &wanted));
            let others: Vec<String> = others.map(ToString::to_string).collect();
            self.plan.changes.extend(
                (!others.is_empty()).then(|| format!("{name}: {} -> {wanted}", others.join(", "))),
            );
        }
        let (had, wanted) = (before.settings.live(), record.settings.live());
        // An interrupted change has saved the new settings already.
        let had =
            if had == wanted { record.previous_settings.as_ref().unwrap_or(&had) } else { &had };
        self.plan.changes.extend(had.changes(&wanted).iter().map(|line| record.redact(line)));
        if record.pod_network.vxlan != before.pod_network.vxlan {
            let change =
                if record.pod_network.vxlan { "routes -> vxlan" } else { "vxlan -> routes" };
            self.plan.changes.push(format!("pod network: {change}"));
            self.plan
                .cautions
                .push("Pods on different hosts lose each other for some seconds.".into());
        }
    }
}

/// A line for each image, imported container image and input that differs. No input's value is shown.
fn changed_contents(before: &Record, record: &Record) -> Vec<String> {
    let images = |record: &Record| -> BTreeMap<String, _> {
        record.images.iter().map(|it| (it.slot.clone(), (it.name.clone(), it.digest))).collect()
    };
    let named = |(name, digest): &(Reference, Digest)| format!("{name} ({})", digest.short());
    let (had, wanted) = (images(before), images(record));
    let images = differences(&had, &wanted).map(|(slot, sign)| {
        let both = [&had, &wanted].into_iter().filter_map(|images| images.get(slot).map(named));
        format!("{sign} image {}", both.collect::<Vec<_>>().join(" -> "))
    });
    let imports = differences(&before.imports, &record.imports)
        .map(|(name, sign)| format!("{sign} container image {name}"));
    let values = |record: &Record| -> BTreeMap<String, _> {
        record.inputs.iter().map(|(name, it)| (name.clone(), it.value.clone())).collect()
    };
    let (had, wanted) = (values(before), values(record));
    let inputs = differences(&had, &wanted).map(|(name, sign)| format!("{sign} input {name}"));
    images.chain(imports).chain(inputs).collect()
}

/// The keys that are added (`+`), changed (`~`) or removed (`-`).
fn differences<'a, K: Ord, V: PartialEq>(
    had: &'a BTreeMap<K, V>,
    wanted: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (&'a K, char)> {
    let keys: BTreeSet<&K> = had.keys().chain(wanted.keys()).collect();
    keys.into_iter().filter_map(|key| match (had.get(key), wanted.get(key)) {
        (None, _) => Some((key, '+')),
        (_, None) => Some((key, '-')),
        (had, wanted) => (had != wanted).then_some((key, '~')),
    })
}
