//! What a node's configuration says about new vhosts, queues and exchanges.
//!
//! The nodes of a cluster can be configured differently, and must all apply a command alike. So the
//! node that is asked puts its own settings into the command, and no node reads any as it applies it.

use serde::{Deserialize, Serialize};

use super::{Actor, Catalog, Change, Command, Pattern, Vhost, VhostRef, VhostUpdate};
use crate::data::records::{LimitValues, Name, Password, Permission, Policy};
use crate::error::{Error, Resource};

#[derive(Clone, Debug, Default)]
pub struct CatalogOptions {
    pub declarations: DeclarationRules,
    pub max_vhosts: Option<u64>,
    /// A new vhost gets the first whose pattern matches its name.
    pub default_limits: Vec<(Pattern, LimitValues)>,
    /// A new vhost gets all whose patterns match its name.
    pub default_policies: Vec<(Pattern, Policy)>,
    /// A new vhost gets all whose patterns match its name.
    pub default_users: Vec<(Pattern, DefaultUser)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeclarationRules {
    /// Both limits count all vhosts together.
    pub max_queues: Option<u64>,
    pub max_exchanges: Option<u64>,
    /// Whether a quorum queue may be declared again as a classic one.
    pub relaxes_quorum_checks: bool,
}

/// The password and the tags are used only if the user does not exist yet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DefaultUser {
    pub permission: Permission,
    pub password: Password,
    pub tags: Vec<Name>,
}

/// The settings that apply to one vhost, if the command creates it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewVhostRules {
    max_vhosts: Option<u64>,
    limits: LimitValues,
    policies: Vec<Policy>,
    users: Vec<DefaultUser>,
}

impl CatalogOptions {
    /// Adds the settings that concern the command. A command that none concerns stays as it is.
    pub fn attach_to(&self, command: Command) -> Command {
        match command {
            Command::In(
                vhost,
                actor,
                change @ (Change::DeclareQueue(_) | Change::DeclareExchange(_)),
            ) if self.declarations != DeclarationRules::default() => {
                Command::InWithRules(vhost, actor, change, self.declarations)
            }
            Command::PutVhost(update) => {
                let rules = self.rules_for(&update.name);
                if rules == NewVhostRules::default() {
                    Command::PutVhost(update)
                } else {
                    Command::PutVhostWithRules(update, rules)
                }
            }
            Command::All(commands) => {
                let attach = |(label, command)| (label, self.attach_to(command));
                Command::All(commands.into_iter().map(attach).collect())
            }
            other => other,
        }
    }

    fn rules_for(&self, vhost: &str) -> NewVhostRules {
        NewVhostRules {
            max_vhosts: self.max_vhosts,
            limits: matching(&self.default_limits, vhost).next().unwrap_or_default(),
            policies: matching(&self.default_policies, vhost).collect(),
            users: matching(&self.default_users, vhost).collect(),
        }
    }
}

fn matching<T: Clone>(defaults: &[(Pattern, T)], vhost: &str) -> impl Iterator<Item = T> {
    let applies = |pattern: &Pattern| pattern.matches(vhost.as_bytes()) == Ok(true);
    defaults.iter().filter(move |(pattern, _)| applies(pattern)).map(|(_, default)| default.clone())
}

/// The limit, if `count` has reached it. Nothing is counted unless there is a limit.
fn reached(limit: Option<u64>, count: impl FnOnce() -> usize) -> Option<u64> {
    limit.filter(|limit| count() as u64 >= *limit)
}

impl DeclarationRules {
    pub(super) fn check_room_for_queue(&self, catalog: &Catalog, name: &str) -> Result<(), Error> {
        let count = || catalog.vhosts().map(Vhost::queue_count).sum();
        let Some(limit) = reached(self.max_queues, count) else { return Ok(()) };
        Err(Error::precondition(format_args!(
            "cannot declare queue '{name}': queue limit in cluster ({limit}) is reached"
        )))
    }

    pub(super) fn check_room_for_exchange(
        &self,
        catalog: &Catalog,
        exchange: Resource<'_>,
    ) -> Result<(), Error> {
        // Each vhost's default exchange counts too.
        let count = || catalog.vhosts().map(|vhost| vhost.exchange_count() + 1).sum();
        let Some(limit) = reached(self.max_exchanges, count) else { return Ok(()) };
        Err(Error::precondition(format_args!(
            "cannot declare {exchange}: exchange limit of {limit} is reached"
        )))
    }
}

impl NewVhostRules {
    /// The commands that create a vhost under these rules, to be applied all or none.
    pub(super) fn into_commands(
        self,
        catalog: &Catalog,
        update: VhostUpdate,
    ) -> Result<Vec<(String, Command)>, Error> {
        let name = update.name.clone();
        if let Some(limit) = reached(self.max_vhosts, || catalog.vhost_count()) {
            return Err(Error::precondition(format_args!(
                "cannot create vhost '{name}': vhost limit of {limit} is reached"
            )));
        }
        let within = |change| Command::In(VhostRef::Name(name.clone()), Actor::owner(), change);
        let creator = update.creator.clone();
        let mut commands = vec![Command::PutVhost(update)];
        let limits =
            self.limits.into_iter().map(|(limit, value)| Change::SetLimit(limit, Some(value)));
        commands.extend(limits.chain(self.policies.into_iter().map(Change::PutPolicy)).map(within));
        for DefaultUser { permission, password, tags } in self.users {
            if catalog.user(&permission.user).is_none() {
                let name = permission.user.clone();
                commands.push(Command::PutUser {
                    name,
                    password: Some(password),
                    tags: Some(tags),
                });
            }
            // The vhost's creator keeps every permission.
            if creator.as_ref() != Some(&permission.user) {
                commands.push(within(Change::PutPermission(permission)));
            }
        }
        let labelled = commands.into_iter().map(|command| ("the new vhost".to_owned(), command));
        Ok(labelled.collect())
    }
}
