//! Passes each command to the function that carries it out. A refused command changes nothing.

use super::edit::Edit;
use super::{
    Actor, Change, Command, CommandOutcome, DeclarationRules, VhostRef, administration,
    binding_commands, exchange_commands, queue_commands, removal, upgrade, web_sessions,
};
use crate::error::Error;

pub fn apply(edit: &mut Edit<'_>, command: Command) -> Result<CommandOutcome, Error> {
    let index = edit.catalog().index();
    let result = dispatch(edit, command);
    debug_assert!(
        edit.catalog().index() == index
            || !matches!(result, Err(_) | Ok(CommandOutcome::Unchanged)),
        "the catalog has changed, and the command answered {result:?}"
    );
    result
}

fn dispatch(edit: &mut Edit<'_>, command: Command) -> Result<CommandOutcome, Error> {
    let changed_if = |has_changed| Ok(CommandOutcome::changed_if(has_changed));
    match command {
        Command::PutUser { name, password, tags } => {
            administration::put_user(edit, name, password, tags)
        }
        Command::DeleteUser(name) => changed_if(removal::remove_user(edit, &name)),
        Command::SetUserLimit { user, limit, value } => {
            administration::set_user_limit(edit, &user, limit, value)
        }
        Command::PutVhost(update) => administration::put_vhost(edit, update),
        Command::PutVhostWithRules(update, rules) => {
            if edit.catalog().vhost_named(&update.name).is_some() {
                return administration::put_vhost(edit, update);
            }
            let commands = rules.into_commands(edit.catalog(), update)?;
            apply_all(edit, commands).map(|_| CommandOutcome::Created)
        }
        Command::DeleteVhost(name) => administration::delete_vhost(edit, &name),
        Command::SetGlobalParameter { name, json } => {
            administration::set_parameter(edit, None, "".into(), name, json)
        }
        Command::In(vhost, actor, change) => {
            apply_change(edit, &vhost, &actor, change, DeclarationRules::default())
        }
        Command::InWithRules(vhost, actor, change, rules) => {
            apply_change(edit, &vhost, &actor, change, rules)
        }
        Command::DeleteQueue(key) => changed_if(removal::remove_queue(edit, key)),
        Command::OpenWebSession { session, password } => {
            web_sessions::open(edit, &session, &password)
        }
        Command::EndWebSession { token } => changed_if(web_sessions::end(edit, &token)),
        Command::Expect(expectation) => {
            expectation.check(edit.catalog()).map(|()| CommandOutcome::Unchanged)
        }
        Command::AdoptPolicyRules => upgrade::adopt_policy_rules(edit),
        Command::All(commands) => apply_all(edit, commands),
    }
}

fn apply_all(
    edit: &mut Edit<'_>,
    commands: Vec<(String, Command)>,
) -> Result<CommandOutcome, Error> {
    let index = edit.catalog().index();
    edit.atomically(|draft| {
        for (label, command) in commands {
            apply(draft, command).map_err(|error| error.about(&label))?;
        }
        Ok(())
    })?;
    Ok(CommandOutcome::changed_if(edit.catalog().index() != index))
}

fn apply_change(
    edit: &mut Edit<'_>,
    vhost: &VhostRef,
    actor: &Actor,
    change: Change,
    rules: DeclarationRules,
) -> Result<CommandOutcome, Error> {
    let id = match vhost {
        VhostRef::Id(id) => *id,
        VhostRef::Name(name) => edit.catalog().existing_vhost(name)?.record.id,
    };
    let changed_if = |has_changed| Ok(CommandOutcome::changed_if(has_changed));
    match change {
        Change::DeclareExchange(declaration) => {
            exchange_commands::declare_exchange(edit, id, actor, declaration, rules)
        }
        Change::DeleteExchange { name, if_unused } => {
            exchange_commands::delete_exchange(edit, id, actor, &name, if_unused)
        }
        Change::DeclareQueue(declaration) => {
            queue_commands::declare_queue(edit, id, actor, declaration, rules)
        }
        Change::Bind(request) => binding_commands::bind(edit, id, actor, request),
        Change::Unbind(request) => binding_commands::unbind(edit, id, actor, request),
        Change::SetPaused { queue, is_paused } => {
            queue_commands::set_paused(edit, id, actor, &queue, is_paused)
        }
        Change::PutPermission(permission) => administration::put_permission(edit, id, permission),
        Change::DeletePermission { user } => {
            changed_if(removal::remove_permission(edit, id, &user))
        }
        Change::PutTopicPermission(permission) => {
            administration::put_topic_permission(edit, id, permission)
        }
        Change::DeleteTopicPermission { user, exchange } => {
            changed_if(removal::remove_topic_permissions(edit, id, &user, exchange.as_deref()))
        }
        Change::PutPolicy(policy) => administration::put_policy(edit, id, policy),
        Change::DeletePolicy(kind, name) => administration::delete_policy(edit, id, kind, &name),
        Change::SetLimit(limit, value) => administration::set_vhost_limit(edit, id, limit, value),
        Change::SetParameter { component, name, json } => {
            administration::set_parameter(edit, Some(id), component, name, json)
        }
    }
}
