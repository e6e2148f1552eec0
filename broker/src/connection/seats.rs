//! Counting a node's connections and channels against their limits.

use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;
use lebre_store::catalog::{Limit, LimitValues, Name, VhostId};

use crate::options::Options;

/// What a node's connections have in common.
#[derive(Debug)]
pub struct Venue {
    pub options: Options,
    taken: Mutex<HashMap<Pool, u64>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Pool {
    Connections,
    Channels,
    VhostConnections(VhostId),
    UserConnections(Name),
    UserChannels(Name),
}

/// A place in a pool, which is free again when this is dropped.
#[derive(Debug)]
pub struct Seat {
    venue: Arc<Venue>,
    pool: Pool,
}

pub(super) fn limit_in(limits: &LimitValues, limit: Limit) -> Option<u64> {
    u64::try_from(*limits.get(&limit)?).ok()
}

impl Venue {
    pub fn new(options: Options) -> Arc<Self> {
        Arc::new(Self { options, taken: Mutex::default() })
    }

    /// Returns the limit if it has been reached.
    pub(super) fn seat(self: &Arc<Self>, pool: Pool, limit: Option<u64>) -> Result<Seat, u64> {
        let mut taken = self.taken.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(limit) = limit.filter(|limit| taken.get(&pool).unwrap_or(&0) >= limit) {
            return Err(limit);
        }
        *taken.entry(pool.clone()).or_default() += 1;
        Ok(Seat { venue: self.clone(), pool })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = self.venue.taken.lock().unwrap_or_else(PoisonError::into_inner);
        if let Entry::Occupied(mut count) = taken.entry(self.pool.clone()) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
