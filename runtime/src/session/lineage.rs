//! Refusing a record that has gone back, or that has forked.

use sealift_image::{Error, Result};
use sealift_transfer::HostAddress;

use super::connections::Session;
use crate::state::paths::RECORD;
use crate::state::record::Record;
use crate::state::revision::{Lineage, Revision};

impl Session {
    /// The copies of `record` that its control-plane hosts hold, and those that this machine knows.
    pub(crate) fn copies<'a>(
        &'a self,
        record: &'a Record,
    ) -> impl Iterator<Item = (&'a HostAddress, &'a Record)> {
        let is_master = move |address: &&HostAddress| {
            [record]
                .into_iter()
                .chain(&self.cached)
                .any(|it| it.member(address).is_some_and(|it| it.is_master()))
        };
        let held = self.hosts.keys().filter(is_master);
        let held =
            held.filter_map(|address| Some((address, self.reached(address)?.record.as_ref()?)));
        held.filter(|(_, copy)| copy.id == record.id)
    }

    /// The highest that a host or this machine has of the cluster of `record`.
    pub(crate) fn highest_generation(&self, record: &Record) -> u64 {
        let cached = self.cached.iter().filter(|it| it.id == record.id);
        self.copies(record)
            .map(|(_, copy)| copy)
            .chain(cached)
            .map(|it| it.generation)
            .max()
            .unwrap_or(0)
    }

    /// A command that went by such a record would undo changes without a word.
    pub(crate) fn check_lineage(&self) -> Result<()> {
        let Some(record) = &self.record else { return Ok(()) };
        let is_fork = |copy: &Record| {
            record.lineage(&copy.revision()) == Lineage::Forked
                || (copy.generation == record.generation && copy != record)
        };
        let (forks, others): (Vec<_>, Vec<_>) =
            self.copies(record).partition(|(_, copy)| is_fork(copy));
        if !forks.is_empty() {
            let hosts = |copies: &[(&HostAddress, &Record)]| {
                let each = copies
                    .iter()
                    .map(|(address, it)| format!("{address} (generation {})", it.generation));
                each.collect::<Vec<_>>().join(", ")
            };
            return Err(Error::failed(format!(
                "the record of cluster {} has forked: the one on {} did not grow out of the one on {}",
                record.name, hosts(&others), hosts(&forks)
            ))
            .with_help(format!(
                "they were changed while out of each other's reach; compare {RECORD} on them, and choose one with `sealift apply --use-record-of HOST`"
            )));
        }
        let Some(cached) = &self.cached else { return Ok(()) };
        let copy = format!(
            "copy {} to {RECORD} on a control-plane host; or ",
            self.client.cache().record_path().display()
        );
        self.check_against(&cached.revision(), "this machine", &copy)
    }

    /// Checks the record against the last revision that `witness` has seen. `remedy` is one more way on.
    pub(crate) fn check_against(&self, seen: &Revision, witness: &str, remedy: &str) -> Result<()> {
        let Some(record @ Record { name, generation, .. }) = &self.record else { return Ok(()) };
        let problem = match record.lineage(seen) {
            Lineage::Current => return Ok(()),
            Lineage::Outdated => format!(
                "the hosts that answer hold an outdated record of cluster {name}: generation {generation}, and {witness} has seen {}",
                seen.generation
            ),
            Lineage::Forked => format!(
                "the record of cluster {name} has forked: the hosts that answer hold generation {generation}, which did not grow out of the generation {} that {witness} has seen",
                seen.generation
            ),
        };
        let holder = self.copies(record).find(|(_, copy)| copy.generation == *generation);
        let holder = holder.map_or("HOST".into(), |(address, _)| address.to_string());
        // The old control plane must not be brought back then.
        let is_replaced = |it: &Record| it.masters().all(|it| record.former.contains(&it.address));
        if self.cached.as_ref().is_some_and(is_replaced) {
            return Err(Error::failed(problem).with_help(format!(
                "its control plane was replaced from another machine, as by a restore; follow that with `sealift apply --use-record-of {holder}`"
            )));
        }
        let masters = self.cached.iter().chain([record]).flat_map(Record::masters);
        let mut absent: Vec<String> = masters
            .filter(|it| self.reached(&it.address).is_none())
            .map(|it| it.address.to_string())
            .collect();
        absent.sort();
        absent.dedup();
        let bring_back = match absent.is_empty() {
            true => "name a control-plane host that has the newer one with --via; or ".into(),
            false => {
                format!("bring {} back, and run the same command again; or ", absent.join(" or "))
            }
        };
        Err(Error::failed(problem).with_help(format!(
            "{bring_back}{remedy}undo the later changes with `sealift apply --use-record-of {holder}`"
        )))
    }
}
