//! The leases that the catalog's leader has granted. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use lebre_broker::Epoch;

use crate::settings::{LEASE, LEASE_MARGIN};

/// Of one term. An earlier leader's grants all began before it.
#[derive(Debug, Default)]
pub struct LeaseTable {
    term: u64,
    renewed: BTreeMap<Epoch, Instant>,
    /// Their end has been proposed, and may yet be committed.
    ending: BTreeSet<Epoch>,
}

impl LeaseTable {
    pub fn of_term(&mut self, term: u64) -> Option<&mut Self> {
        if term > self.term {
            *self = Self { term, ..Self::default() };
        }
        (term == self.term).then_some(self)
    }

    pub fn renew(&mut self, epoch: Epoch, now: Instant) -> bool {
        self.renewed.insert(epoch, now);
        !self.ending.contains(&epoch)
    }

    /// Those of `live` whose nodes have surely stopped serving.
    pub fn lapsed(&mut self, live: &BTreeSet<Epoch>, now: Instant) -> BTreeSet<Epoch> {
        for &epoch in live {
            if now > *self.renewed.entry(epoch).or_insert(now) + LEASE + LEASE_MARGIN {
                self.ending.insert(epoch);
            }
        }
        // One that is newer than `live` may have been renewed already.
        let newest = live.last().copied().unwrap_or_default();
        self.renewed.retain(|epoch, _| live.contains(epoch) || *epoch > newest);
        self.ending.intersection(live).copied().collect()
    }
}
