//! Telling whether one copy of the record has grown out of another.

use std::fmt;

use sealift_image::{Digest, Result, oci};

use super::record::Record;

/// How many saves back a fork can be told from an outdated copy.
const HISTORY: usize = 500;

/// One save of one cluster's record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Revision {
    id: String,
    pub(crate) generation: u64,
    /// Empty if sealift 0.1.0 saved it.
    digest: String,
}

/// How a record stands to a revision that was seen somewhere else.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lineage {
    /// It is that revision or a later one, or the two cannot be compared.
    Current,
    Outdated,
    Forked,
}

impl Record {
    pub(crate) fn revision(&self) -> Revision {
        let digest = self.history.last().cloned().unwrap_or_default();
        Revision { id: self.id.clone(), generation: self.generation, digest }
    }

    /// Makes it the next revision, as it is about to be saved.
    pub(crate) fn advance(&mut self) -> Result<()> {
        (self.generation, self.version) =
            (self.generation.saturating_add(1), self.needed_version());
        let digest = Digest::of(&oci::to_bytes(self)?).short();
        self.history.push(digest);
        self.history.drain(..self.history.len().saturating_sub(HISTORY));
        Ok(())
    }

    /// Makes it the successor of every copy up to `generation`, whatever those hold.
    pub(crate) fn supersede(&mut self, generation: u64) {
        self.generation = self.generation.max(generation);
        self.history.clear();
    }

    pub(crate) fn lineage(&self, seen: &Revision) -> Lineage {
        if seen.id != self.id {
            return Lineage::Current;
        }
        let Some(age) = self.generation.checked_sub(seen.generation) else {
            return Lineage::Outdated;
        };
        match usize::try_from(age).ok().and_then(|age| self.history.iter().nth_back(age)) {
            Some(own) if !seen.digest.is_empty() && *own != seen.digest => Lineage::Forked,
            _ => Lineage::Current,
        }
    }
}

impl Revision {
    /// The annotation of the namespace `kube-system` that holds the last one.
    pub(crate) const ANNOTATION: &str = "sealift.io/record";

    /// From what [`fmt::Display`] wrote.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let [id, generation, digest] = text.split('/').collect::<Vec<_>>().try_into().ok()?;
        Some(Self { id: id.into(), generation: generation.parse().ok()?, digest: digest.into() })
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.id, self.generation, self.digest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_that_went_its_own_way_is_a_fork_however_far_it_got() {
        let mut parent = Record::new("c".parse().unwrap(), "/d".parse().unwrap()).unwrap();
        parent.advance().unwrap();
        let child = |name: &str, saves| {
            let mut child = Record { signing_key: Some(name.into()), ..parent.clone() };
            (0..saves).for_each(|_| child.advance().unwrap());
            child
        };
        let (mut long, short) = (child("a", 5), child("b", 2));
        let seen = |record: &Record| Revision::parse(&record.revision().to_string()).unwrap();
        assert_eq!(long.lineage(&seen(&parent)), Lineage::Current);
        assert_eq!(parent.lineage(&seen(&long)), Lineage::Outdated);
        assert_eq!(long.lineage(&seen(&short)), Lineage::Forked);
        long.supersede(short.generation);
        assert_eq!(long.lineage(&seen(&short)), Lineage::Current);
    }
}
