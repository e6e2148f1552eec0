//! The leases that the catalog's leader has granted. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use lebre_engine::ids::LeaseId;

use crate::settings::{LEASE, LEASE_MARGIN};

/// Of one term. An earlier leader's grants all began before it.
#[derive(Debug, Default)]
pub struct LeaseTable {
    term: u64,
    renewed: BTreeMap<LeaseId, Instant>,
    /// Their end has been proposed, and may yet be committed.
    ending: BTreeSet<LeaseId>,
}

impl LeaseTable {
    pub fn of_term(&mut self, term: u64) -> Option<&mut Self> {
        if term > self.term {
            *self = Self { term, ..Self::default() };
        }
        (term == self.term).then_some(self)
    }

    pub fn renew(&mut self, lease_id: LeaseId, now: Instant) -> bool {
        self.renewed.insert(lease_id, now);
        !self.ending.contains(&lease_id)
    }

    /// Those of `live` whose nodes have surely stopped serving.
    pub fn lapsed(&mut self, live: &BTreeSet<LeaseId>, now: Instant) -> BTreeSet<LeaseId> {
        for &lease_id in live {
            if now > *self.renewed.entry(lease_id).or_insert(now) + LEASE + LEASE_MARGIN {
                self.ending.insert(lease_id);
            }
        }
        // One that is newer than `live` may have been renewed already.
        let newest = live.last().copied().unwrap_or_default();
        self.renewed.retain(|lease_id, _| live.contains(lease_id) || *lease_id > newest);
        self.ending.intersection(live).copied().collect()
    }
}
