//! The commands that change users, vhosts, permissions, policies and parameters.

use std::sync::Arc;

use super::edit::Edit;
use super::policies::{Compiled, Policies, Subject};
use super::rules::check_name;
use super::{Applied, Catalog, CommandOutcome, QueueEntry, Vhost, VhostUpdate, policy_keys};
use crate::data::records::{
    ExchangeRecord, Limit, LimitValues, Name, Parameter, Password, Permission, Policy, PolicyKind,
    QueueKind, Record, TopicPermission, UserRecord, VhostId, VhostRecord,
};
use crate::error::Error;

impl Catalog {
    pub fn existing_vhost(&self, name: &str) -> Result<&Vhost, Error> {
        self.vhost_named(name).ok_or_else(|| Error::no_vhost(name))
    }

    fn existing_user(&self, name: &str) -> Result<&UserRecord, Error> {
        self.user(name).ok_or_else(|| Error::precondition(format_args!("no user '{name}'")))
    }
}

/// What it would be to put `new` in the place of `old`.
fn outcome_of<T: PartialEq>(old: Option<&T>, new: &T) -> CommandOutcome {
    old.map_or(CommandOutcome::Created, |old| CommandOutcome::changed_if(old != new))
}

fn set_limit(limits: &mut LimitValues, limit: Limit, value: Option<i64>) -> CommandOutcome {
    let old = match value {
        Some(value) => limits.insert(limit, value),
        None => limits.remove(&limit),
    };
    CommandOutcome::changed_if(old != value)
}

impl Edit<'_> {
    fn put(&mut self, outcome: CommandOutcome, record: Record) -> Result<CommandOutcome, Error> {
        if outcome != CommandOutcome::Unchanged {
            self.add(record)?;
        }
        Ok(outcome)
    }

    pub(super) fn put_user(
        &mut self,
        name: Name,
        password: Option<Password>,
        tags: Option<Vec<Name>>,
    ) -> Result<CommandOutcome, Error> {
        check_name("a user", &name)?;
        let old = self.catalog.user(&name);
        let mut user = old.cloned().unwrap_or(UserRecord { name, ..UserRecord::default() });
        user.password = password.unwrap_or(user.password);
        user.tags = tags.unwrap_or(user.tags);
        let outcome = outcome_of(old, &user);
        if old.is_some_and(|old| old.password != user.password) {
            self.end_web_sessions_of(&user.name);
        }
        self.put(outcome, Record::User(user))
    }

    pub(super) fn set_user_limit(
        &mut self,
        user: &str,
        limit: Limit,
        value: Option<i64>,
    ) -> Result<CommandOutcome, Error> {
        if limit == Limit::Queues {
            return Err(Error::precondition(
                "a user's limits are max-connections and max-channels",
            ));
        }
        let mut user = self.catalog.existing_user(user)?.clone();
        self.put(set_limit(&mut user.limits, limit, value), Record::User(user))
    }

    pub(super) fn put_vhost(&mut self, update: VhostUpdate) -> Result<CommandOutcome, Error> {
        let VhostUpdate { name, description, tags, default_queue_kind, is_protected, creator } =
            update;
        check_name("a vhost", &name)?;
        if default_queue_kind == Some(QueueKind::Delay) {
            return Err(Error::precondition("that is no type of queue"));
        }
        let old = self.catalog.vhost_named(&name).map(|vhost| vhost.record.clone());
        let mut record = old.clone().unwrap_or_else(|| VhostRecord {
            id: VhostId(self.next_id()),
            name,
            description: Name::default(),
            tags: Vec::new(),
            default_queue_kind: None,
            is_protected: false,
            limits: LimitValues::new(),
        });
        record.description = description.unwrap_or(record.description);
        record.tags = tags.unwrap_or(record.tags);
        record.default_queue_kind = default_queue_kind.or(record.default_queue_kind);
        record.is_protected = is_protected.unwrap_or(record.is_protected);
        let id = record.id;
        let outcome = self.put(outcome_of(old.as_ref(), &record), Record::Vhost(record))?;
        if outcome == CommandOutcome::Created {
            self.furnish(id, creator)?;
        }
        Ok(outcome)
    }

    fn furnish(&mut self, vhost: VhostId, creator: Option<Name>) -> Result<(), Error> {
        for exchange in ExchangeRecord::built_in(vhost) {
            self.add(Record::Exchange(exchange))?;
        }
        if let Some(user) = creator.filter(|user| self.catalog.user(user).is_some()) {
            let [configure, write, read] = [".*"; 3].map(Name::from);
            self.add(Record::Permission(vhost, Permission { user, configure, write, read }))?;
        }
        Ok(())
    }

    pub(super) fn delete_vhost(&mut self, name: &str) -> Result<CommandOutcome, Error> {
        if self.catalog.vhost_named(name).is_some_and(|vhost| vhost.record.is_protected) {
            return Err(Error::precondition(format_args!(
                "Refusing to delete virtual host '{name}' because it is protected from deletion"
            )));
        }
        Ok(CommandOutcome::changed_if(self.remove_vhost(name)))
    }

    pub(super) fn set_vhost_limit(
        &mut self,
        id: VhostId,
        limit: Limit,
        value: Option<i64>,
    ) -> Result<CommandOutcome, Error> {
        if limit == Limit::Channels {
            return Err(Error::precondition("a vhost's limits are max-connections and max-queues"));
        }
        let mut record = self.vhost(id)?.record.clone();
        self.put(set_limit(&mut record.limits, limit, value), Record::Vhost(record))
    }

    pub(super) fn put_permission(
        &mut self,
        id: VhostId,
        new: Permission,
    ) -> Result<CommandOutcome, Error> {
        self.catalog.existing_user(&new.user)?;
        let outcome = outcome_of(self.vhost(id)?.permission(&new.user), &new);
        self.put(outcome, Record::Permission(id, new))
    }

    pub(super) fn put_topic_permission(
        &mut self,
        id: VhostId,
        new: TopicPermission,
    ) -> Result<CommandOutcome, Error> {
        self.catalog.existing_user(&new.user)?;
        let old =
            self.vhost(id)?.topic_grants.get(&new.user).and_then(|all| all.get(&new.exchange));
        let outcome = outcome_of(old.map(|grant| &grant.record), &new);
        self.put(outcome, Record::TopicPermission(id, new))
    }

    pub(super) fn set_parameter(
        &mut self,
        vhost: Option<VhostId>,
        component: Name,
        name: Name,
        json: Option<Name>,
    ) -> Result<CommandOutcome, Error> {
        let old = match vhost {
            Some(id) => self.vhost(id)?.parameter(&component, &name),
            None => self.catalog.global_parameter(&name),
        };
        let Some(json) = json else {
            let old = old.cloned().map(|old| self.remove_parameter(vhost, old));
            return Ok(CommandOutcome::changed_if(old.is_some()));
        };
        check_name("a parameter", &name)?;
        let new = Parameter { component, name, json };
        self.put(outcome_of(old, &new), Record::Parameter(vhost, new))
    }

    pub(super) fn put_policy(
        &mut self,
        id: VhostId,
        policy: Policy,
    ) -> Result<CommandOutcome, Error> {
        check_name("a policy", &policy.name)?;
        policy_keys::validate(&policy)?;
        let vhost = self.vhost(id)?;
        let outcome = outcome_of(vhost.policy(policy.kind, &policy.name), &policy);
        if outcome != CommandOutcome::Unchanged {
            let new = Arc::new(Compiled::new(policy.clone())?);
            let mut policies = vhost.policies.clone();
            policies.insert(new.clone());
            self.replace_policies(id, policies, |subject, applied| {
                Ok(applied.includes(policy.kind, &policy.name) || new.covers(subject)?)
            })?;
            self.added(Record::Policy(id, policy));
        }
        Ok(outcome)
    }

    pub(super) fn delete_policy(
        &mut self,
        id: VhostId,
        kind: PolicyKind,
        name: &str,
    ) -> Result<CommandOutcome, Error> {
        let vhost = self.vhost(id)?;
        let Some(old) = vhost.policy(kind, name).cloned() else {
            return Ok(CommandOutcome::Unchanged);
        };
        let mut policies = vhost.policies.clone();
        policies.remove(kind, name);
        self.replace_policies(id, policies, |_, applied| Ok(applied.includes(kind, name)))?;
        self.removing(Record::Policy(id, old));
        Ok(CommandOutcome::Changed)
    }

    /// Matches anew only what `is_concerned` picks, and changes nothing until all has matched.
    fn replace_policies(
        &mut self,
        id: VhostId,
        policies: Policies,
        is_concerned: impl Fn(Subject<'_>, &Applied) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let vhost = self.vhost(id)?;
        let rematch = |subject, old: &Applied| -> Result<Option<Applied>, Error> {
            let new = is_concerned(subject, old)?.then(|| policies.applied_to(subject));
            Ok(new.transpose()?.filter(|new| new != old))
        };
        let mut queues = Vec::new();
        let mut exchanges = Vec::new();
        for queue in vhost.queues() {
            let new = rematch(Subject::Queue(&queue.record), &queue.applied)?;
            queues.extend(new.map(|new| QueueEntry::new(queue.record.clone(), new)));
        }
        for (name, exchange) in &vhost.exchanges {
            let new = rematch(Subject::Exchange(name), &exchange.applied)?;
            exchanges.extend(new.map(|new| (name.clone(), new)));
        }
        for queue in queues {
            self.replace_queue(queue);
        }
        if let Some(vhost) = self.catalog.vhosts.get_mut(&id) {
            vhost.policies = policies;
            for (name, applied) in exchanges {
                if let Some(exchange) = vhost.exchanges.get_mut(&name) {
                    exchange.apply(applied);
                }
            }
        }
        Ok(())
    }
}
