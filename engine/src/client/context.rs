//! What all the clients of a node have in common.

use std::sync::{Arc, OnceLock};

use super::ingress::IngressBudget;
use super::quota::Quotas;
use crate::budget::Budget;
use crate::catalog::Catalog;
use crate::options::Options;

/// This is small because all nodes may send their copies to one shard, whose other queues then wait.
const MAX_COPY_BYTES: usize = 4 * 1024 * 1024;
/// More publishes at once would only make each wait longer for the disk.
const MAX_PUBLISH_BYTES: usize = 64 * 1024 * 1024;

#[derive(Debug)]
pub struct NodeContext {
    pub options: Options,
    pub default_cluster_name: OnceLock<String>,
    pub quotas: Arc<Quotas>,
    pub(super) ingress_budget: Arc<IngressBudget>,
    /// For the output that waits for clients' sockets.
    pub delivery_budget: Arc<Budget>,
    /// For the copies that queues make of messages, until those are stored.
    pub copy_budget: Arc<Budget>,
    /// For publishes, until they are stored.
    pub publish_budget: Arc<Budget>,
    /// For the buffers of connections that send much, and for the publishes that they have parked.
    pub input_budget: Arc<Budget>,
}

impl NodeContext {
    pub fn new(options: Options) -> Arc<Self> {
        Arc::new(Self {
            options,
            default_cluster_name: OnceLock::new(),
            quotas: Arc::default(),
            ingress_budget: Arc::new(IngressBudget::unlimited()),
            delivery_budget: Budget::new(usize::MAX),
            copy_budget: Budget::new(MAX_COPY_BYTES),
            publish_budget: Budget::new(MAX_PUBLISH_BYTES),
            input_budget: Budget::new(usize::MAX),
        })
    }

    /// Sizes the budgets for a memory watermark. What they leave is for the store, and for the copies
    /// that storing and replicating make.
    pub fn fit_within(&self, memory_bytes: u64) {
        let memory_bytes = usize::try_from(memory_bytes).unwrap_or(usize::MAX);
        self.ingress_budget.resize(memory_bytes / 4);
        self.delivery_budget.resize(memory_bytes / 8);
        self.copy_budget.resize((memory_bytes / 16).min(MAX_COPY_BYTES));
        self.publish_budget.resize((memory_bytes / 16).min(MAX_PUBLISH_BYTES));
        self.input_budget.resize(memory_bytes / 32);
    }

    pub fn cluster_name(&self, catalog: &Catalog) -> String {
        let named = catalog.cluster_name().or_else(|| self.default_cluster_name.get().cloned());
        named.unwrap_or_else(|| self.options.node_name.to_string())
    }
}
