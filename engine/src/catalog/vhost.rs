//! One vhost and what it holds.

use std::sync::Arc;

use lebre_codec::Table;

use super::access::{Grant, TopicGrant};
use super::policies::{Applied, Policies, Skipped};
use super::settings::QueueSettings;
use super::{Catalog, known};
use crate::bindings::{self, Bindings};
use crate::data::records::{
    BindingRecord, Destination, ExchangeRecord, Name, Parameter, Permission, Policy, PolicyKind,
    QueueKind, QueueRecord, TopicPermission, VhostRecord,
};
use crate::error::{Error, Resource};
use crate::ids::SessionId;
use crate::persistent::{Map, Set};

#[derive(Clone)]
pub struct Vhost {
    pub record: VhostRecord,
    pub(super) exchanges: Map<Name, Exchange>,
    pub(super) queues: Map<Name, Arc<QueueEntry>>,
    /// How many of `queues` serve direct reply-to.
    pub(super) hidden_queues: usize,
    pub(super) bindings_to: Map<Destination, Set<Arc<BindingRecord>>>,
    /// By user.
    pub(super) grants: Map<Name, Grant>,
    /// By user, and then exchange.
    pub(super) topic_grants: Map<Name, Map<Name, TopicGrant>>,
    pub(super) policies: Policies,
    /// By component and name.
    pub(super) parameters: Map<(Name, Name), Parameter>,
}

#[derive(Clone)]
pub struct Exchange {
    pub record: Arc<ExchangeRecord>,
    pub applied: Applied,
    pub(super) binding_ids: Map<Arc<BindingRecord>, u64>,
    pub(crate) bindings: Bindings,
    /// Where messages go that match no binding.
    pub alternate: Option<Name>,
}

#[derive(Debug)]
pub struct QueueEntry {
    pub record: QueueRecord,
    /// The connection that an exclusive queue belongs to.
    pub owner: Option<SessionId>,
    pub applied: Applied,
    /// What its arguments and policies come to.
    pub settings: QueueSettings,
}

impl Vhost {
    pub(super) fn new(record: VhostRecord) -> Self {
        Self {
            record,
            exchanges: Map::default(),
            queues: Map::default(),
            hidden_queues: 0,
            bindings_to: Map::default(),
            grants: Map::default(),
            topic_grants: Map::default(),
            policies: Policies::default(),
            parameters: Map::default(),
        }
    }

    /// The default exchange is not an entry: it has no bindings and cannot change.
    pub fn exchange(&self, name: &str) -> Option<&Exchange> {
        self.exchanges.get(name)
    }

    pub fn exchanges(&self) -> impl Iterator<Item = &Exchange> {
        self.exchanges.values()
    }

    pub fn exchange_count(&self) -> usize {
        self.exchanges.size()
    }

    /// It may be a hidden one.
    pub fn queue(&self, name: &str) -> Option<&QueueEntry> {
        self.queues.get(name).map(Arc::as_ref)
    }

    /// Those that are not hidden.
    pub fn queues(&self) -> impl Iterator<Item = &Arc<QueueEntry>> {
        self.queues.values().filter(|queue| !queue.is_hidden())
    }

    pub fn queue_count(&self) -> usize {
        self.queues.size() - self.hidden_queues
    }

    pub fn bindings_to(
        &self,
        destination: &Destination,
    ) -> impl Iterator<Item = &Arc<BindingRecord>> + use<'_> {
        self.bindings_to.get(destination).into_iter().flatten()
    }

    pub fn permission(&self, user: &str) -> Option<&Permission> {
        self.grants.get(user).map(|grant| &grant.record)
    }

    pub fn permissions(&self) -> impl Iterator<Item = &Permission> {
        self.grants.values().map(|grant| &grant.record)
    }

    pub fn topic_permissions(&self) -> impl Iterator<Item = &TopicPermission> {
        self.topic_grants.values().flat_map(Map::values).map(|grant| &grant.record)
    }

    /// Of both kinds.
    pub fn policies(&self) -> impl Iterator<Item = &Policy> {
        self.policies.iter()
    }

    pub fn policy(&self, kind: PolicyKind, name: &str) -> Option<&Policy> {
        self.policies().find(|policy| policy.kind == kind && &*policy.name == name)
    }

    /// The policies that the queue would have, but for a key of theirs.
    pub fn skipped_policies<'a>(
        &'a self,
        queue: &'a QueueEntry,
    ) -> impl Iterator<Item = Skipped<'a>> {
        self.policies.skipped_by(&queue.record, &queue.applied)
    }

    pub fn parameter(&self, component: &str, name: &str) -> Option<&Parameter> {
        self.parameters.get(&(component.into(), name.into()))
    }

    pub fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters.values()
    }

    pub fn exchange_resource<'a>(&'a self, name: &'a str) -> Resource<'a> {
        Resource::exchange(name, &self.record.name)
    }

    pub fn queue_resource<'a>(&'a self, name: &'a str) -> Resource<'a> {
        Resource::queue(name, &self.record.name)
    }

    pub fn existing_exchange(&self, name: &str) -> Result<&Exchange, Error> {
        self.exchange(name).ok_or_else(|| Error::not_found(self.exchange_resource(name)))
    }

    pub fn existing_queue(&self, name: &str) -> Result<&QueueEntry, Error> {
        self.queue(name).ok_or_else(|| Error::not_found(self.queue_resource(name)))
    }

    /// The queue, if it exists and is not exclusive to another connection.
    pub fn usable_queue(&self, name: &str, user: Option<SessionId>) -> Result<&QueueEntry, Error> {
        let queue = self.existing_queue(name)?;
        if queue.owner.is_some() && queue.owner != user {
            return Err(Error::locked(self.queue_resource(name)));
        }
        Ok(queue)
    }
}

impl Exchange {
    pub(super) fn new(record: ExchangeRecord, applied: Applied) -> Result<Self, Error> {
        let mut exchange = Self {
            bindings: Bindings::new(&record)?,
            record: record.into(),
            applied: Applied::default(),
            binding_ids: Map::default(),
            alternate: None,
        };
        exchange.apply(applied);
        Ok(exchange)
    }

    pub(super) fn apply(&mut self, applied: Applied) {
        let name_in = |table| known::name_in(Table::trusted(table), known::ALTERNATE_EXCHANGE);
        let alternate = name_in(&self.record.arguments).or(name_in(&applied.definition));
        self.alternate = alternate.map(Name::from);
        self.applied = applied;
    }

    /// Its type, as clients name it.
    pub fn kind_name(&self) -> &'static str {
        match self.record.delay_queue {
            Some(_) => known::DELAYED_EXCHANGE,
            None => known::exchange_kind_name(self.record.kind),
        }
    }

    /// Those that have it as their source.
    pub fn bindings(&self) -> impl Iterator<Item = &Arc<BindingRecord>> {
        self.binding_ids.keys()
    }
}

impl QueueEntry {
    pub(super) fn new(record: QueueRecord, applied: Applied) -> Self {
        let arguments = applied.merge_arguments(&record);
        let settings = QueueSettings::of(record.kind, arguments.as_table());
        Self { owner: record.owner.map(SessionId), record, applied, settings }
    }

    /// Whether a message that is published to it outlives a restart.
    pub(crate) fn keeps(&self, persistent: bool, catalog: &Catalog) -> bool {
        self.is_stored()
            && (persistent || self.record.kind != QueueKind::Classic || catalog.is_clustered())
    }

    /// Whether it outlives a restart. An exclusive queue ends with its connection.
    pub fn is_stored(&self) -> bool {
        self.record.durable && self.owner.is_none()
    }

    /// Whether it serves a delayed exchange or direct reply-to, and so is nobody's queue.
    pub fn is_hidden(&self) -> bool {
        self.record.kind == QueueKind::Delay || bindings::is_reply_address(&self.record.name)
    }
}
