//! Counting a node's connections and channels against their limits. The limits of a vhost or a user
//! also count what the other nodes of a cluster have.

use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::data::records::{Name, VhostId};

/// Something of which there may be only so many.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Quota {
    Connections,
    Channels,
    VhostConnections(VhostId),
    UserConnections(Name),
    UserChannels(Name),
}

/// How many permits the other nodes have given out, for the quotas that they were asked about.
pub type Elsewhere<'a> = &'a [(Quota, u64)];

/// How many permits this node has given out.
#[derive(Debug, Default)]
pub struct Quotas(Mutex<HashMap<Quota, u64>>);

/// One unit of a quota, which is free again when the permit is dropped.
#[derive(Debug)]
pub struct Permit {
    quotas: Arc<Quotas>,
    quota: Quota,
}

impl Quotas {
    fn lock(&self) -> MutexGuard<'_, HashMap<Quota, u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn count(&self, quotas: &[Quota]) -> Vec<u64> {
        let taken = self.lock();
        quotas.iter().map(|quota| taken.get(quota).copied().unwrap_or(0)).collect()
    }

    /// The error is the limit, if that has been reached.
    pub(super) fn acquire(
        self: &Arc<Self>,
        quota: Quota,
        limit: Option<u64>,
        elsewhere: Elsewhere<'_>,
    ) -> Result<Permit, u64> {
        let elsewhere = elsewhere.iter().find(|(other, _)| *other == quota);
        let elsewhere = elsewhere.map_or(0, |(_, count)| *count);
        let mut taken = self.lock();
        if let Some(limit) =
            limit.filter(|limit| taken.get(&quota).unwrap_or(&0) + elsewhere >= *limit)
        {
            return Err(limit);
        }
        *taken.entry(quota.clone()).or_default() += 1;
        Ok(Permit { quotas: self.clone(), quota })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Entry::Occupied(mut count) = self.quotas.lock().entry(self.quota.clone()) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
