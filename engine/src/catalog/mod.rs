//! Vhosts, users, permissions, policies, exchanges, queues and bindings.
//!
//! A catalog is an immutable value that shares its structure with its predecessors. Readers take
//! the current one without a lock, and it changes only by [`Command`]s.

mod access;
mod administration;
pub(crate) mod arguments;
mod command;
mod configured;
mod edit;
mod expectation;
pub(crate) mod known;
mod leases;
mod pattern;
mod policies;
mod policy_keys;
mod principal;
mod removal;
mod rules;
pub mod settings;
mod topology;
mod upgrade;
mod vhost;
mod web_sessions;

use std::sync::Arc;

pub use access::{Access, Right};
pub use command::{
    Actor, BindingRequest, BindingTarget, Change, Command, CommandOutcome, ExchangeDeclaration,
    QueueDeclaration, VhostRef, VhostUpdate,
};
pub use configured::{CatalogOptions, DeclarationRules, DefaultUser, NewVhostRules};
pub use edit::Effects;
pub use expectation::{Expectation, Object};
pub use known::{queue_kind_name, queue_kind_named};
pub use pattern::{Pattern, PatternError};
pub use policies::{Applied, Skipped};
pub use policy_keys::{IdleKey, idle_keys, validate as validate_policy};
pub use principal::Principal;
pub use upgrade::PolicyChange;
pub use vhost::{Exchange, QueueEntry, Vhost};
pub use web_sessions::{SessionTable, WebSessionRecord};

use crate::data::QueueKey;
use crate::data::records::Leases;
pub use crate::data::records::{
    ApplyTo, BindingRecord, Destination, ExchangeKind, ExchangeRecord, Hashing, Limit, LimitValues,
    Name, Parameter, Password, Permission, Policy, PolicyKind, QueueKind, QueueRecord,
    TopicPermission, UserRecord, VhostId, VhostRecord,
};
use crate::ids::{LeaseId, SessionId};
use crate::persistent::{Map, Set};
use crate::status::Traffic;

/// Its iterators have no order.
#[derive(Clone, Default)]
pub struct Catalog {
    index: u64,
    rules_index: u64,
    next_id: u64,
    users: Map<Name, UserRecord>,
    web_sessions: SessionTable,
    policy_rules: u32,
    global_parameters: Map<Name, Parameter>,
    vhost_ids: Map<Name, VhostId>,
    vhosts: Map<VhostId, Vhost>,
    queues: Map<QueueKey, Arc<QueueEntry>>,
    exclusive_queues: Map<SessionId, Set<QueueKey>>,
    /// Absent on a single node.
    leases: Option<Arc<Leases>>,
    /// Where the command that is being applied comes from.
    home: Option<LeaseId>,
}

impl Catalog {
    /// The global parameter that holds the cluster's name.
    pub const CLUSTER_NAME: &str = "cluster_name";

    /// Rises with every change.
    pub fn index(&self) -> u64 {
        self.index
    }

    /// Rises when users, permissions or policies change, or a vhost goes. Open connections must
    /// then look again at what they may do.
    pub fn rules_index(&self) -> u64 {
        self.rules_index
    }

    pub fn user(&self, name: &str) -> Option<&UserRecord> {
        self.users.get(name)
    }

    pub fn users(&self) -> impl Iterator<Item = &UserRecord> {
        self.users.values()
    }

    pub fn global_parameter(&self, name: &str) -> Option<&Parameter> {
        self.global_parameters.get(name)
    }

    pub fn global_parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.global_parameters.values()
    }

    /// If none is set, the node's name stands in.
    pub fn cluster_name(&self) -> Option<String> {
        serde_json::from_str(&self.global_parameter(Self::CLUSTER_NAME)?.json).ok()
    }

    pub fn vhost(&self, id: VhostId) -> Option<&Vhost> {
        self.vhosts.get(&id)
    }

    pub fn vhost_named(&self, name: &str) -> Option<&Vhost> {
        self.vhost(*self.vhost_ids.get(name)?)
    }

    pub fn vhosts(&self) -> impl Iterator<Item = &Vhost> {
        self.vhosts.values()
    }

    pub fn vhost_count(&self) -> usize {
        self.vhosts.size()
    }

    pub fn queue(&self, key: QueueKey) -> Option<&Arc<QueueEntry>> {
        self.queues.get(&key)
    }

    /// Hidden ones too.
    pub fn queues(&self) -> impl Iterator<Item = &Arc<QueueEntry>> {
        self.queues.values()
    }

    /// Removes the counts of the vhosts and exchanges that have been deleted.
    pub fn prune_traffic(&self, traffic: &mut Traffic) {
        traffic.vhosts.retain(|id, own| {
            let Some(vhost) = self.vhost(*id) else { return false };
            own.exchanges.retain(|name, _| name.is_empty() || vhost.exchange(name).is_some());
            true
        });
    }

    pub fn exclusive_queues(&self, owner: SessionId) -> impl Iterator<Item = QueueKey> {
        self.exclusive_queues.get(&owner).into_iter().flatten().copied()
    }
}
