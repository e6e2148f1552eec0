//! Applying a command. One that is refused changes nothing.

use super::edit::{Edit, Effects};
use super::{Actor, Catalog, Change, Command, CommandOutcome, DeclarationRules, Vhost, VhostRef};
use crate::data::records::VhostId;
use crate::error::Error;

impl Catalog {
    /// Applies a command, and adds what must follow from it to `effects`. It is deterministic.
    pub fn apply(
        &mut self,
        command: Command,
        effects: &mut Effects,
    ) -> Result<CommandOutcome, Error> {
        let mut edit = Edit { catalog: self, effects };
        match command {
            Command::PutUser { name, password, tags } => edit.put_user(name, password, tags),
            Command::DeleteUser(name) => Ok(CommandOutcome::changed_if(edit.remove_user(&name))),
            Command::SetUserLimit { user, limit, value } => {
                edit.set_user_limit(&user, limit, value)
            }
            Command::PutVhost(update) => edit.put_vhost(update),
            Command::DeleteVhost(name) => edit.delete_vhost(&name),
            Command::SetGlobalParameter { name, json } => {
                edit.set_parameter(None, "".into(), name, json)
            }
            Command::In(vhost, actor, change) => {
                let id = edit.resolve(&vhost)?;
                edit.change(id, &actor, change, DeclarationRules::default())
            }
            Command::InWithRules(vhost, actor, change, rules) => {
                let id = edit.resolve(&vhost)?;
                edit.change(id, &actor, change, rules)
            }
            Command::PutVhostWithRules(update, rules) => {
                self.put_vhost_with_rules(update, rules, effects)
            }
            Command::DeleteQueue(key) => Ok(CommandOutcome::changed_if(edit.remove_queue(key))),
            Command::OpenWebSession { session, password } => {
                edit.open_web_session(&session, &password)
            }
            Command::EndWebSession { token } => {
                Ok(CommandOutcome::changed_if(edit.end_web_session(&token)))
            }
            Command::Expect(expectation) => self.expect(&expectation),
            Command::AdoptPolicyRules => edit.adopt_policy_rules(),
            Command::All(commands) => self.apply_all(commands, effects),
        }
    }

    fn apply_all(
        &mut self,
        commands: Vec<(String, Command)>,
        effects: &mut Effects,
    ) -> Result<CommandOutcome, Error> {
        let mut draft = self.clone();
        let mut own = Effects::default();
        for (label, command) in commands {
            draft.apply(command, &mut own).map_err(|error| error.about(&label))?;
        }
        let outcome = CommandOutcome::changed_if(draft.index != self.index);
        *self = draft;
        effects.append(own);
        Ok(outcome)
    }
}

impl Edit<'_> {
    pub(super) fn vhost(&self, id: VhostId) -> Result<&Vhost, Error> {
        self.catalog.vhost(id).ok_or_else(|| Error::forced("the vhost is deleted"))
    }

    fn resolve(&self, vhost: &VhostRef) -> Result<VhostId, Error> {
        match vhost {
            VhostRef::Id(id) => Ok(*id),
            VhostRef::Name(name) => Ok(self.catalog.existing_vhost(name)?.record.id),
        }
    }

    fn change(
        &mut self,
        id: VhostId,
        actor: &Actor,
        change: Change,
        rules: DeclarationRules,
    ) -> Result<CommandOutcome, Error> {
        match change {
            Change::DeclareExchange(declaration) => {
                self.declare_exchange(id, actor, declaration, rules)
            }
            Change::DeleteExchange { name, if_unused } => {
                self.delete_exchange(id, actor, &name, if_unused)
            }
            Change::DeclareQueue(declaration) => self.declare_queue(id, actor, declaration, rules),
            Change::Bind(request) => self.bind(id, actor, request),
            Change::Unbind(request) => self.unbind(id, actor, request),
            Change::SetPaused { queue, is_paused } => self.set_paused(id, actor, &queue, is_paused),
            Change::PutPermission(permission) => self.put_permission(id, permission),
            Change::DeletePermission { user } => {
                Ok(CommandOutcome::changed_if(self.remove_permission(id, &user)))
            }
            Change::PutTopicPermission(permission) => self.put_topic_permission(id, permission),
            Change::DeleteTopicPermission { user, exchange } => Ok(CommandOutcome::changed_if(
                self.remove_topic_permissions(id, &user, exchange.as_deref()),
            )),
            Change::PutPolicy(policy) => self.put_policy(id, policy),
            Change::DeletePolicy(kind, name) => self.delete_policy(id, kind, &name),
            Change::SetLimit(limit, value) => self.set_vhost_limit(id, limit, value),
            Change::SetParameter { component, name, json } => {
                self.set_parameter(Some(id), component, name, json)
            }
        }
    }
}

/// Names travel as AMQP short strings.
pub(super) fn check_name(what: &str, name: &str) -> Result<(), Error> {
    if name.is_empty() || name.len() > 255 {
        return Err(Error::precondition(format_args!("{what}'s name takes from 1 to 255 bytes")));
    }
    Ok(())
}
