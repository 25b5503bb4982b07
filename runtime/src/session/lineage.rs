//! Refusing a record that has gone back, or that two hosts disagree on.

use sealift_image::{Error, Result};
use sealift_transfer::HostAddress;

use super::connections::Session;
use crate::state::paths::RECORD;
use crate::state::record::Record;

impl Session {
    /// A command that went by such a record would undo changes without a word.
    pub(crate) fn check_lineage(&self) -> Result<()> {
        let Some(record) = &self.record else { return Ok(()) };
        let Record { name, generation, .. } = record;
        let copies = record.masters().filter_map(|master| {
            let copy = self.reached(&master.address)?.record.as_ref()?;
            (copy.id == record.id && copy.generation == *generation)
                .then_some((&master.address, copy))
        });
        let (same, different): (Vec<_>, Vec<_>) = copies.partition(|(_, copy)| *copy == record);
        let hosts = |copies: &[(&HostAddress, &Record)]| {
            copies.iter().map(|(address, _)| address.to_string()).collect::<Vec<_>>().join(", ")
        };
        if !same.is_empty() && !different.is_empty() {
            return Err(Error::failed(format!(
                "the record of cluster {name} has forked: {} and {} hold different ones of generation {generation}",
                hosts(&same), hosts(&different)
            ))
            .with_help(format!(
                "they were changed while out of each other's reach; compare {RECORD} on them, remove it where it is wrong, and run `sealift apply`"
            )));
        }
        let Some(cached) =
            self.cached.as_ref().filter(|it| it.id == record.id && it.generation > *generation)
        else {
            return Ok(());
        };
        let absent = cached.masters().filter(|master| self.reached(&master.address).is_none());
        let absent: Vec<String> = absent.map(|master| master.address.to_string()).collect();
        let bring_back = match absent.is_empty() {
            true => String::new(),
            false => {
                format!("bring {} back, and run the same command again; or ", absent.join(" or "))
            }
        };
        Err(Error::failed(format!(
            "the hosts that answer hold an outdated record of cluster {name}: generation {generation}, and this machine has seen {}",
            cached.generation
        ))
        .with_help(format!(
            "{bring_back}copy {} to {RECORD} on a control-plane host. To return to the older record, remove this machine's copy and pass --via",
            self.client.cache().record_path().display()
        )))
    }
}
