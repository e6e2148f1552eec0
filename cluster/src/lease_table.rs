//! The leases that the catalog's leader has granted. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use lebre_engine::ids::LeaseId;

use crate::settings::{LEASE, LEASE_MARGIN};

/// The leases of one term. A new leader starts with an empty table, because every lease that an
/// earlier leader granted began before the new term did.
#[derive(Debug, Default)]
pub struct LeaseTable {
    term: u64,
    renewed: BTreeMap<LeaseId, Instant>,
    /// The leases whose end has been proposed, and may still be committed.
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

    /// Returns the leases among `live` whose nodes have certainly stopped serving.
    pub fn lapsed(&mut self, live: &BTreeSet<LeaseId>, now: Instant) -> BTreeSet<LeaseId> {
        for &lease_id in live {
            if now > *self.renewed.entry(lease_id).or_insert(now) + LEASE + LEASE_MARGIN {
                self.ending.insert(lease_id);
            }
        }
        // A lease that is newer than all of `live` may have been renewed already, so its time is
        // kept.
        let newest = live.last().copied().unwrap_or_default();
        self.renewed.retain(|lease_id, _| live.contains(lease_id) || *lease_id > newest);
        self.ending.intersection(live).copied().collect()
    }
}
