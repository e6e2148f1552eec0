//! Counting a node's connections and channels against their limits. Those of a vhost or a user
//! also count what the other nodes of a cluster have.

use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::room::Room;
use crate::budget::Budget;
use crate::catalog::Catalog;
use crate::data::records::{Limit, LimitValues, Name, VhostId};
use crate::options::Options;

/// The copies of every node can be bound for one shard, whose other queues wait behind them.
const MAX_COPY_BYTES: usize = 4 * 1024 * 1024;
/// More publishes at once would only make each wait longer for the disk.
const MAX_PUBLISH_BYTES: usize = 64 * 1024 * 1024;

/// What a node's connections have in common.
#[derive(Debug)]
pub struct NodeContext {
    pub options: Options,
    pub default_cluster_name: OnceLock<String>,
    pub room: Room,
    /// For what waits for clients' sockets.
    pub delivery_budget: Arc<Budget>,
    /// For the copies that queues make of messages, until those are stored.
    pub copy_budget: Arc<Budget>,
    /// For publishes, until they are stored.
    pub publish_budget: Arc<Budget>,
    /// For the buffers of connections that send much, and for the publishes that they have parked.
    pub input_budget: Arc<Budget>,
    taken: Mutex<HashMap<Quota, u64>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Quota {
    Connections,
    Channels,
    VhostConnections(VhostId),
    UserConnections(Name),
    UserChannels(Name),
}

/// How many seats the other nodes have given out, in the pools that they were asked about.
pub type Elsewhere<'a> = &'a [(Quota, u64)];

/// A place in a pool, which is free again when this is dropped.
#[derive(Debug)]
pub struct Permit {
    context: Arc<NodeContext>,
    quota: Quota,
}

pub(super) fn limit_in(limits: &LimitValues, limit: Limit) -> Option<u64> {
    u64::try_from(*limits.get(&limit)?).ok()
}

impl NodeContext {
    pub fn new(options: Options) -> Arc<Self> {
        Arc::new(Self {
            options,
            default_cluster_name: OnceLock::new(),
            room: Room::unlimited(),
            delivery_budget: Budget::new(usize::MAX),
            copy_budget: Budget::new(MAX_COPY_BYTES),
            publish_budget: Budget::new(MAX_PUBLISH_BYTES),
            input_budget: Budget::new(usize::MAX),
            taken: Mutex::default(),
        })
    }

    pub fn fit_within(&self, memory_bytes: u64) {
        // The rest is for the store, and for the copies that storing and replicating make.
        let memory_bytes = usize::try_from(memory_bytes).unwrap_or(usize::MAX);
        self.room.resize(memory_bytes / 4);
        self.delivery_budget.resize(memory_bytes / 8);
        self.copy_budget.resize((memory_bytes / 16).min(MAX_COPY_BYTES));
        self.publish_budget.resize((memory_bytes / 16).min(MAX_PUBLISH_BYTES));
        self.input_budget.resize(memory_bytes / 32);
    }

    pub fn cluster_name(&self, catalog: &Catalog) -> String {
        let named = catalog.cluster_name().or_else(|| self.default_cluster_name.get().cloned());
        named.unwrap_or_else(|| self.options.node_name.to_string())
    }

    pub fn count(&self, quotas: &[Quota]) -> Vec<u64> {
        let taken = self.taken.lock().unwrap_or_else(PoisonError::into_inner);
        quotas.iter().map(|quota| taken.get(quota).copied().unwrap_or(0)).collect()
    }

    /// Returns the limit if it has been reached.
    pub(super) fn permit(
        self: &Arc<Self>,
        quota: Quota,
        limit: Option<u64>,
        elsewhere: Elsewhere<'_>,
    ) -> Result<Permit, u64> {
        let elsewhere = elsewhere.iter().find(|(other, _)| *other == quota).map_or(0, |it| it.1);
        let mut taken = self.taken.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(limit) =
            limit.filter(|limit| taken.get(&quota).unwrap_or(&0) + elsewhere >= *limit)
        {
            return Err(limit);
        }
        *taken.entry(quota.clone()).or_default() += 1;
        Ok(Permit { context: self.clone(), quota })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut taken = self.context.taken.lock().unwrap_or_else(PoisonError::into_inner);
        if let Entry::Occupied(mut count) = taken.entry(self.quota.clone()) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
