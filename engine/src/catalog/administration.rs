//! The commands that change users, vhosts, permissions, policies and parameters.

use std::sync::Arc;

use super::arguments::check_name;
use super::edit::Edit;
use super::policies::CompiledPolicy;
use super::{Catalog, CommandOutcome, VhostUpdate, policy_keys, removal, web_sessions};
use crate::data::records::{
    ExchangeRecord, Limit, LimitValues, Name, Parameter, Password, Permission, Policy, PolicyKind,
    QueueKind, Record, TopicPermission, UserRecord, VhostId, VhostRecord,
};
use crate::error::Error;

fn existing_user<'a>(catalog: &'a Catalog, name: &str) -> Result<&'a UserRecord, Error> {
    catalog.user(name).ok_or_else(|| Error::precondition(format_args!("no user '{name}'")))
}

/// The outcome of putting `new` in the place of `old`.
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

fn put_if_changed(
    edit: &mut Edit<'_>,
    outcome: CommandOutcome,
    record: Record,
) -> Result<CommandOutcome, Error> {
    if outcome != CommandOutcome::Unchanged {
        edit.put(record)?;
    }
    Ok(outcome)
}

pub fn put_user(
    edit: &mut Edit<'_>,
    name: Name,
    password: Option<Password>,
    tags: Option<Vec<Name>>,
) -> Result<CommandOutcome, Error> {
    check_name("a user", &name)?;
    let old = edit.catalog().user(&name);
    let mut user = old.cloned().unwrap_or(UserRecord { name, ..UserRecord::default() });
    user.password = password.unwrap_or(user.password);
    user.tags = tags.unwrap_or(user.tags);
    let outcome = outcome_of(old, &user);
    if old.is_some_and(|old| old.password != user.password) {
        web_sessions::end_all_of(edit, &user.name);
    }
    put_if_changed(edit, outcome, Record::User(user))
}

pub fn set_user_limit(
    edit: &mut Edit<'_>,
    user: &str,
    limit: Limit,
    value: Option<i64>,
) -> Result<CommandOutcome, Error> {
    if limit == Limit::Queues {
        return Err(Error::precondition("a user's limits are max-connections and max-channels"));
    }
    let mut user = existing_user(edit.catalog(), user)?.clone();
    put_if_changed(edit, set_limit(&mut user.limits, limit, value), Record::User(user))
}

pub fn put_vhost(edit: &mut Edit<'_>, update: VhostUpdate) -> Result<CommandOutcome, Error> {
    let VhostUpdate { name, description, tags, default_queue_kind, is_protected, creator } = update;
    check_name("a vhost", &name)?;
    if default_queue_kind == Some(QueueKind::Delay) {
        return Err(Error::precondition("that is no type of queue"));
    }
    let old = edit.catalog().vhost_named(&name).map(|vhost| vhost.record.clone());
    let mut record = old.clone().unwrap_or_else(|| VhostRecord {
        id: VhostId(edit.take_id()),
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
    let outcome = put_if_changed(edit, outcome_of(old.as_ref(), &record), Record::Vhost(record))?;
    if outcome == CommandOutcome::Created {
        fill_new_vhost(edit, id, creator)?;
    }
    Ok(outcome)
}

/// Adds the built-in exchanges, and every permission for the vhost's creator.
fn fill_new_vhost(edit: &mut Edit<'_>, vhost: VhostId, creator: Option<Name>) -> Result<(), Error> {
    for exchange in ExchangeRecord::built_in(vhost) {
        edit.put(Record::Exchange(exchange))?;
    }
    if let Some(user) = creator.filter(|user| edit.catalog().user(user).is_some()) {
        let [configure, write, read] = [".*"; 3].map(Name::from);
        edit.put(Record::Permission(vhost, Permission { user, configure, write, read }))?;
    }
    Ok(())
}

pub fn delete_vhost(edit: &mut Edit<'_>, name: &str) -> Result<CommandOutcome, Error> {
    if edit.catalog().vhost_named(name).is_some_and(|vhost| vhost.record.is_protected) {
        return Err(Error::precondition(format_args!(
            "Refusing to delete virtual host '{name}' because it is protected from deletion"
        )));
    }
    Ok(CommandOutcome::changed_if(removal::remove_vhost(edit, name)))
}

pub fn set_vhost_limit(
    edit: &mut Edit<'_>,
    id: VhostId,
    limit: Limit,
    value: Option<i64>,
) -> Result<CommandOutcome, Error> {
    if limit == Limit::Channels {
        return Err(Error::precondition("a vhost's limits are max-connections and max-queues"));
    }
    let mut record = edit.vhost(id)?.record.clone();
    put_if_changed(edit, set_limit(&mut record.limits, limit, value), Record::Vhost(record))
}

pub fn put_permission(
    edit: &mut Edit<'_>,
    id: VhostId,
    new: Permission,
) -> Result<CommandOutcome, Error> {
    existing_user(edit.catalog(), &new.user)?;
    let outcome = outcome_of(edit.vhost(id)?.permission(&new.user), &new);
    put_if_changed(edit, outcome, Record::Permission(id, new))
}

pub fn put_topic_permission(
    edit: &mut Edit<'_>,
    id: VhostId,
    new: TopicPermission,
) -> Result<CommandOutcome, Error> {
    existing_user(edit.catalog(), &new.user)?;
    let old = edit.vhost(id)?.permissions.topic(&new.user, &new.exchange);
    let outcome = outcome_of(old.map(|permission| &permission.record), &new);
    put_if_changed(edit, outcome, Record::TopicPermission(id, new))
}

pub fn set_parameter(
    edit: &mut Edit<'_>,
    vhost: Option<VhostId>,
    component: Name,
    name: Name,
    json: Option<Name>,
) -> Result<CommandOutcome, Error> {
    let old = match vhost {
        Some(id) => edit.vhost(id)?.parameter(&component, &name),
        None => edit.catalog().global_parameter(&name),
    };
    let Some(json) = json else {
        let Some(old) = old.cloned() else { return Ok(CommandOutcome::Unchanged) };
        edit.remove(Record::Parameter(vhost, old));
        return Ok(CommandOutcome::Changed);
    };
    check_name("a parameter", &name)?;
    let new = Parameter { component, name, json };
    put_if_changed(edit, outcome_of(old, &new), Record::Parameter(vhost, new))
}

pub fn put_policy(
    edit: &mut Edit<'_>,
    id: VhostId,
    policy: Policy,
) -> Result<CommandOutcome, Error> {
    check_name("a policy", &policy.name)?;
    policy_keys::validate(&policy)?;
    let vhost = edit.vhost(id)?;
    let outcome = outcome_of(vhost.policy(policy.kind, &policy.name), &policy);
    if outcome != CommandOutcome::Unchanged {
        let new = Arc::new(CompiledPolicy::new(policy.clone())?);
        let mut policies = vhost.policies.clone();
        policies.insert(new.clone());
        edit.replace_policies(id, policies, |subject, applied| {
            Ok(applied.includes(policy.kind, &policy.name) || new.covers(subject)?)
        })?;
        edit.record_put(Record::Policy(id, policy));
    }
    Ok(outcome)
}

pub fn delete_policy(
    edit: &mut Edit<'_>,
    id: VhostId,
    kind: PolicyKind,
    name: &str,
) -> Result<CommandOutcome, Error> {
    let vhost = edit.vhost(id)?;
    let Some(old) = vhost.policy(kind, name).cloned() else {
        return Ok(CommandOutcome::Unchanged);
    };
    let mut policies = vhost.policies.clone();
    policies.remove(kind, name);
    edit.replace_policies(id, policies, |_, applied| Ok(applied.includes(kind, name)))?;
    edit.remove(Record::Policy(id, old));
    Ok(CommandOutcome::Changed)
}
