//! One vhost and what it holds.

use std::sync::Arc;

use super::permissions::Permissions;
use super::policies::{Policies, Subject};
use super::{Access, AppliedPolicies, Exchange, Principal, QueueEntry, SkippedPolicy};
use crate::data::records::{
    BindingRecord, Destination, ExchangeRecord, Name, Parameter, Permission, Policy, PolicyKind,
    TopicPermission, VhostRecord,
};
use crate::error::{Error, Resource};
use crate::ids::SessionId;
use crate::persistent::{Map, MultiMap};

#[derive(Clone)]
pub struct Vhost {
    pub record: VhostRecord,
    pub(super) permissions: Permissions,
    pub(super) policies: Policies,
    exchanges: Map<Name, Exchange>,
    /// Includes the queues of direct reply-to, but not those of delayed exchanges.
    queues: Map<Name, Arc<QueueEntry>>,
    /// How many of `queues` serve direct reply-to.
    hidden_queues: usize,
    /// The bindings of all exchanges, indexed by where they lead.
    bindings_to: MultiMap<Destination, Arc<BindingRecord>>,
    /// By component and name.
    parameters: Map<(Name, Name), Parameter>,
}

impl Vhost {
    pub(super) fn new(record: VhostRecord) -> Self {
        Self {
            record,
            exchanges: Map::default(),
            queues: Map::default(),
            hidden_queues: 0,
            bindings_to: MultiMap::default(),
            permissions: Permissions::default(),
            policies: Policies::default(),
            parameters: Map::default(),
        }
    }

    pub fn access<'a>(&'a self, principal: &'a Principal) -> Access<'a> {
        Access::new(self, principal)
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

    /// Finds the hidden queues of direct reply-to as well.
    pub fn queue(&self, name: &str) -> Option<&QueueEntry> {
        self.queues.get(name).map(Arc::as_ref)
    }

    /// The queues that are not hidden.
    pub fn queues(&self) -> impl Iterator<Item = &Arc<QueueEntry>> {
        self.queues.values().filter(|queue| !queue.is_hidden())
    }

    pub(super) fn queues_with_hidden(&self) -> impl Iterator<Item = &Arc<QueueEntry>> {
        self.queues.values()
    }

    pub fn queue_count(&self) -> usize {
        self.queues.size() - self.hidden_queues
    }

    pub fn bindings_to(
        &self,
        destination: &Destination,
    ) -> impl Iterator<Item = &Arc<BindingRecord>> + use<'_> {
        self.bindings_to.get(destination)
    }

    pub fn permission(&self, user: &str) -> Option<&Permission> {
        self.permissions.get(user)
    }

    pub fn permissions(&self) -> impl Iterator<Item = &Permission> {
        self.permissions.all()
    }

    pub fn topic_permissions(&self) -> impl Iterator<Item = &TopicPermission> {
        self.permissions.topics()
    }

    /// User policies and operator policies alike.
    pub fn policies(&self) -> impl Iterator<Item = &Policy> {
        self.policies.iter()
    }

    pub fn policy(&self, kind: PolicyKind, name: &str) -> Option<&Policy> {
        self.policies().find(|policy| policy.kind == kind && &*policy.name == name)
    }

    /// The policies that match the queue and outrank its own, but do not apply to it.
    pub fn skipped_policies<'a>(
        &'a self,
        queue: &'a QueueEntry,
    ) -> impl Iterator<Item = SkippedPolicy<'a>> {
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
    pub fn usable_queue(
        &self,
        name: &str,
        session: Option<SessionId>,
    ) -> Result<&QueueEntry, Error> {
        let queue = self.existing_queue(name)?;
        if queue.owner.is_some() && queue.owner != session {
            return Err(Error::locked(self.queue_resource(name)));
        }
        Ok(queue)
    }

    pub(super) fn insert_exchange(&mut self, record: ExchangeRecord) -> Result<(), Error> {
        let applied = self.policies.applied_to(Subject::Exchange(&record.name))?;
        self.exchanges.insert_mut(record.name.clone(), Exchange::new(record, applied)?);
        Ok(())
    }

    /// To be called before all of an exchange's bindings are removed, which it makes cheaper.
    pub(super) fn prepare_exchange_removal(&mut self, name: &str) {
        if let Some(exchange) = self.exchanges.get_mut(name) {
            exchange.bindings.prepare_deletion();
        }
    }

    pub(super) fn remove_exchange(&mut self, name: &Name) {
        debug_assert!(
            !self.exchange(name).is_some_and(Exchange::has_bindings)
                && self.bindings_to(&Destination::Exchange(name.clone())).next().is_none(),
            "an exchange's bindings are removed before it"
        );
        self.exchanges.remove_mut(name);
    }

    /// Adds a queue, or replaces the one with its name.
    pub(super) fn insert_queue(&mut self, queue: Arc<QueueEntry>) {
        let is_new = !self.queues.contains_key(&queue.record.name);
        self.hidden_queues += usize::from(is_new && queue.is_hidden());
        self.queues.insert_mut(queue.record.name.clone(), queue);
    }

    pub(super) fn remove_queue(&mut self, queue: &QueueEntry) {
        debug_assert!(
            self.bindings_to(&Destination::Queue(queue.record.key)).next().is_none(),
            "a queue's bindings are removed before it"
        );
        let has_removed = self.queues.remove_mut(&queue.record.name);
        self.hidden_queues -= usize::from(has_removed && queue.is_hidden());
    }

    pub(super) fn insert_binding(&mut self, id: u64, binding: BindingRecord) -> Result<(), Error> {
        let source = self.exchanges.get_mut(&binding.source);
        let source = source.ok_or_else(|| Error::precondition("its exchange is missing"))?;
        let binding = Arc::new(binding);
        source.bind(id, &binding);
        self.bindings_to.insert(binding.destination.clone(), binding);
        Ok(())
    }

    pub(super) fn remove_binding(&mut self, binding: &BindingRecord) {
        self.bindings_to.remove(&binding.destination, binding);
        self.exchanges.get_mut(&binding.source).expect("a binding has its source").unbind(binding);
    }

    pub(super) fn insert_parameter(&mut self, parameter: Parameter) {
        self.parameters
            .insert_mut((parameter.component.clone(), parameter.name.clone()), parameter);
    }

    pub(super) fn remove_parameter(&mut self, parameter: &Parameter) {
        self.parameters.remove_mut(&(parameter.component.clone(), parameter.name.clone()));
    }

    /// `exchanges` are those to which other policies apply from now on.
    pub(super) fn set_policies(
        &mut self,
        policies: Policies,
        exchanges: Vec<(Name, AppliedPolicies)>,
    ) {
        self.policies = policies;
        for (name, applied) in exchanges {
            self.exchanges.get_mut(&name).expect("it was just matched").set_policies(applied);
        }
    }
}
