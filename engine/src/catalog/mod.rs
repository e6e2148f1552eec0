//! Vhosts, users, permissions, policies, exchanges, queues and bindings.
//!
//! A catalog is an immutable value that shares its structure with its predecessors. Readers take
//! the current one without a lock, and it changes only by [`Command`]s.
//!
//! `apply` passes a command to a function that checks it, in `administration` or one of the
//! `*_commands` files. That function makes its changes through an `Edit`, which also collects their
//! [`Effects`].

mod access;
mod administration;
mod apply;
pub(crate) mod arguments;
mod binding_commands;
mod command;
mod configured;
mod edit;
mod effects;
mod exchange;
mod exchange_commands;
mod expectation;
pub(crate) mod known;
mod leases;
mod pattern;
mod permissions;
mod policies;
mod policy_keys;
mod principal;
mod queue_commands;
mod queue_entry;
mod removal;
pub mod settings;
mod upgrade;
mod vhost;
mod web_sessions;

use std::sync::Arc;

pub use access::Access;
pub use command::{
    Actor, BindingRequest, BindingTarget, Change, Command, CommandOutcome, ExchangeDeclaration,
    QueueDeclaration, VhostRef, VhostUpdate,
};
pub use configured::{CatalogOptions, DeclarationRules, DefaultUser, NewVhostRules};
pub use effects::Effects;
pub use exchange::Exchange;
pub use expectation::{Expectation, Object};
pub use known::{queue_kind_name, queue_kind_named};
pub use pattern::Pattern;
pub use permissions::Right;
pub use policies::{AppliedPolicies, SkippedPolicy};
pub use policy_keys::{IgnoredKey, ignored_keys, validate as validate_policy};
pub use principal::Principal;
pub use queue_entry::QueueEntry;
pub use upgrade::PolicyChange;
pub use vhost::Vhost;
pub use web_sessions::{WebSessionRecord, WebSessionTable};

use self::edit::Edit;
use crate::data::QueueKey;
pub use crate::data::records::{
    ApplyTo, BindingRecord, Destination, ExchangeKind, ExchangeRecord, Hashing, Limit, LimitValues,
    Name, Parameter, Password, Permission, Policy, PolicyKind, QueueKind, QueueRecord,
    TopicPermission, UserRecord, VhostId, VhostRecord,
};
use crate::data::records::{Leases, Record};
use crate::error::Error;
use crate::ids::{LeaseId, SHARDS, SessionId};
use crate::persistent::{Map, MultiMap};
use crate::status::Traffic;

/// The iterators of a catalog have no fixed order.
#[derive(Clone, Default)]
pub struct Catalog {
    index: u64,
    revalidation_index: u64,
    /// The id that the next vhost, queue or binding gets.
    next_id: u64,
    users: Map<Name, UserRecord>,
    web_sessions: WebSessionTable,
    /// The version of the rules for choosing policies that the catalog was last used under.
    policy_rules: u32,
    global_parameters: Map<Name, Parameter>,
    vhost_ids: Map<Name, VhostId>,
    vhosts: Map<VhostId, Vhost>,
    queues: Map<QueueKey, Arc<QueueEntry>>,
    exclusive_queues: MultiMap<SessionId, QueueKey>,
    /// Absent on a single node.
    leases: Option<Arc<Leases>>,
}

impl Catalog {
    /// The global parameter that holds the cluster's name.
    pub const CLUSTER_NAME: &str = "cluster_name";

    /// Rebuilds a catalog from its stored records.
    pub fn restore(records: impl IntoIterator<Item = Record>) -> Result<Self, Error> {
        let mut catalog = Self::default();
        for record in records {
            let key = record.key();
            let label = || format!("the record with key {}", key.escape_ascii());
            edit::insert(&mut catalog, record).map_err(|error| error.about(&label()))?;
        }
        // A single node that was made from a member's data may have missed logouts.
        if !catalog.is_clustered() {
            catalog.web_sessions = WebSessionTable::default();
        }
        Ok(catalog)
    }

    /// Applies a command, and adds what must follow from it to `effects`. The result depends only on
    /// the catalog and the command, and a refused command changes nothing.
    pub fn apply(
        &mut self,
        command: Command,
        effects: &mut Effects,
    ) -> Result<CommandOutcome, Error> {
        apply::apply(&mut Edit::new(self, effects, None), command)
    }

    /// Like `apply`, for a command that a cluster's node sent under the lease `origin`. A queue that
    /// the command declares lives in a shard of that lease, unless it is mirrored.
    pub fn apply_from(
        &mut self,
        origin: LeaseId,
        command: Command,
        effects: &mut Effects,
    ) -> Result<CommandOutcome, Error> {
        leases::check_origin(self, origin, &command)?;
        apply::apply(&mut Edit::new(self, effects, Some(origin)), command)
    }

    /// Gives the node a new lease, and ends its earlier one if it has one.
    pub fn start_lease(&mut self, node: &Name, effects: &mut Effects) -> LeaseId {
        leases::start(&mut Edit::new(self, effects, None), node)
    }

    /// Ends a lease, and removes the queues in its shards.
    pub fn end_lease(&mut self, lease_id: LeaseId, effects: &mut Effects) {
        leases::end(&mut Edit::new(self, effects, None), lease_id);
    }

    /// Sets the index to that of the Raft entry that was last applied, so that it is the same on every
    /// node. `before` is the catalog that the entry was applied to, and has a lower index.
    pub fn renumber(&mut self, index: u64, before: Option<&Self>) {
        if before.is_none_or(|before| before.revalidation_index != self.revalidation_index) {
            self.revalidation_index = index;
        }
        self.index = index;
    }

    /// What shards must be told when this catalog replaces `older` in one step.
    pub fn differences(&self, older: &Self) -> Effects {
        let removed = older.queues.keys().filter(|key| self.queue(**key).is_none());
        let leases = older.leases().map(|(lease_id, _)| lease_id);
        Effects {
            removed_queues: removed.copied().collect(),
            changed_queues: self.queues.keys().copied().collect(),
            ended_leases: leases.filter(|lease_id| !self.is_live(*lease_id)).collect(),
            ..Effects::default()
        }
    }

    /// Rises with every change.
    pub fn index(&self) -> u64 {
        self.index
    }

    /// Rises when a user, a vhost, a permission or a policy changes. Open connections must then check
    /// again what they may do.
    pub fn revalidation_index(&self) -> u64 {
        self.revalidation_index
    }

    pub fn user(&self, name: &str) -> Option<&UserRecord> {
        self.users.get(name)
    }

    pub fn users(&self) -> impl Iterator<Item = &UserRecord> {
        self.users.values()
    }

    pub fn web_sessions(&self) -> &WebSessionTable {
        &self.web_sessions
    }

    pub fn global_parameter(&self, name: &str) -> Option<&Parameter> {
        self.global_parameters.get(name)
    }

    pub fn global_parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.global_parameters.values()
    }

    /// The name that an operator has set. Without one, callers use the node's name.
    pub(crate) fn cluster_name(&self) -> Option<String> {
        serde_json::from_str(&self.global_parameter(Self::CLUSTER_NAME)?.json).ok()
    }

    pub fn vhost(&self, id: VhostId) -> Option<&Vhost> {
        self.vhosts.get(&id)
    }

    pub fn vhost_named(&self, name: &str) -> Option<&Vhost> {
        self.vhost(*self.vhost_ids.get(name)?)
    }

    pub fn existing_vhost(&self, name: &str) -> Result<&Vhost, Error> {
        self.vhost_named(name).ok_or_else(|| Error::no_vhost(name))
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

    /// The queues of all vhosts, hidden ones included.
    pub fn queues(&self) -> impl Iterator<Item = &Arc<QueueEntry>> {
        self.queues.values()
    }

    /// Removes the counts of the vhosts and exchanges that have been deleted.
    pub fn prune_traffic(&self, traffic: &mut Traffic) {
        traffic.vhosts.retain(|id, counts| {
            let Some(vhost) = self.vhost(*id) else { return false };
            counts.exchanges.retain(|name, _| name.is_empty() || vhost.exchange(name).is_some());
            true
        });
    }

    pub fn exclusive_queues(&self, owner: SessionId) -> impl Iterator<Item = QueueKey> {
        self.exclusive_queues.get(&owner).copied()
    }

    /// The queues whose policy an upgrade has changed, or `None` once
    /// [`Command::AdoptPolicyRules`] has been applied.
    pub fn policy_changes(&self) -> Option<impl Iterator<Item = PolicyChange<'_>>> {
        upgrade::policy_changes(self)
    }

    pub fn is_clustered(&self) -> bool {
        self.leases.is_some()
    }

    /// The leases that have not ended, each with its node. A single node has none.
    pub fn leases(&self) -> impl Iterator<Item = (LeaseId, &Name)> {
        let live = self.leases.iter().flat_map(|leases| &leases.live);
        live.map(|(lease_id, node)| (LeaseId(*lease_id), node))
    }

    pub fn is_live(&self, lease_id: LeaseId) -> bool {
        !self.is_clustered() || self.node_of(lease_id).is_some()
    }

    pub fn node_of(&self, lease_id: LeaseId) -> Option<&Name> {
        self.leases.as_ref()?.live.get(&lease_id.0)
    }

    /// The live lease that a shard belongs to, with its node. A mirrored shard belongs to none.
    pub fn lease_of_shard(&self, shard: u16) -> Option<(LeaseId, &Name)> {
        self.leases().find(|(lease_id, _)| lease_id.shards().contains(&shard))
    }

    /// The mirrored shards, and then those of each live lease.
    pub fn shards(&self) -> impl Iterator<Item = u16> {
        (0..SHARDS).chain(self.leases().flat_map(|(lease_id, _)| lease_id.shards()))
    }
}
