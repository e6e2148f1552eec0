//! What a user may do in a vhost. Whatever no permission allows is refused.

use std::fmt::{self, Display};

use lebre_codec::{Table, Value};

use super::pattern::Pattern;
use super::{Principal, Vhost, known};
use crate::data::records::{ExchangeKind, Permission, TopicPermission};
use crate::error::{Error, Resource};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Configure,
    Write,
    Read,
}

#[derive(Clone)]
pub(super) struct Grant {
    pub record: Permission,
    /// By right.
    patterns: [Pattern; 3],
}

#[derive(Clone)]
pub(super) struct TopicGrant {
    pub record: TopicPermission,
    write: Pattern,
    read: Pattern,
}

/// One principal's view of one vhost.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    vhost: &'a Vhost,
    principal: &'a Principal,
}

/// In a permission, the empty pattern matches no name.
fn compile(right: Right, text: &str) -> Result<Pattern, Error> {
    if text.is_empty() {
        return Ok(Pattern::EMPTY);
    }
    Pattern::new(text)
        .map_err(|error| Error::precondition(format_args!("the {right} pattern {error}")))
}

impl Grant {
    pub fn new(record: Permission) -> Result<Self, Error> {
        let patterns = [
            compile(Right::Configure, &record.configure)?,
            compile(Right::Write, &record.write)?,
            compile(Right::Read, &record.read)?,
        ];
        Ok(Self { record, patterns })
    }
}

impl TopicGrant {
    pub fn new(record: TopicPermission, vhost: &str) -> Result<Self, Error> {
        // Escaped, so that a user named `.*` gains nothing by it.
        let [user, vhost] = [&record.user, vhost].map(pcre2::escape);
        let expand = |text: &str| text.replace("{username}", &user).replace("{vhost}", &vhost);
        let write = compile(Right::Write, &expand(&record.write))?;
        let read = compile(Right::Read, &expand(&record.read))?;
        Ok(Self { record, write, read })
    }
}

impl Vhost {
    pub fn access<'a>(&'a self, principal: &'a Principal) -> Access<'a> {
        Access { vhost: self, principal }
    }
}

impl<'a> Access<'a> {
    /// Whether the user may use the vhost at all.
    pub fn may_enter(self) -> bool {
        match self.principal {
            Principal::Owner => true,
            Principal::User(user) => self.vhost.grants.contains_key(user),
        }
    }

    /// False if their pattern for this right is one of those that stand for nothing.
    pub fn has_any(self, right: Right) -> bool {
        let user = match self.principal {
            Principal::Owner => return true,
            Principal::User(user) => user,
        };
        self.vhost.permission(user).is_some_and(|Permission { configure, write, read, .. }| {
            !["", "^$"].contains(&&**[configure, write, read][right as usize])
        })
    }

    pub fn check(self, right: Right, resource: Resource<'_>) -> Result<(), Error> {
        let user = match self.principal {
            Principal::Owner => return Ok(()),
            Principal::User(user) => user,
        };
        let resource = resource.as_permissions_name_it();
        let pattern = self.vhost.grants.get(user).map(|grant| &grant.patterns[right as usize]);
        decide(
            pattern,
            resource.name().as_bytes(),
            &format_args!("{right} access to {resource}"),
            user,
        )
    }

    /// To learn that something exists takes some right to it.
    pub(crate) fn check_any(self, resource: Resource<'_>) -> Result<(), Error> {
        let check = |right| self.check(right, resource);
        check(Right::Write).or_else(|_| check(Right::Read)).or_else(|_| check(Right::Configure))
    }

    fn topic_grant(self, exchange: &str) -> Option<&'a TopicGrant> {
        let user = match self.principal {
            Principal::Owner => return None,
            Principal::User(user) => user,
        };
        let grant = self.vhost.topic_grants.get(user)?.get(exchange)?;
        (self.vhost.exchange(exchange)?.record.kind == ExchangeKind::Topic).then_some(grant)
    }

    /// If not, the user may use every routing key on the exchange.
    pub fn limits_keys(self, exchange: &str) -> bool {
        self.topic_grant(exchange).is_some()
    }

    /// For what will send messages to `exchange` with this key, or else with any.
    pub(super) fn check_outlet(self, exchange: &str, key: Option<&[u8]>) -> Result<(), Error> {
        let resource = self.vhost.exchange_resource(exchange);
        self.check(Right::Write, resource)?;
        match (key, self.topic_grant(exchange)) {
            (Some(key), _) => self.check_topic(Right::Write, exchange, key),
            (None, Some(grant)) if !grant.write.is_everything() => decide(
                None,
                b"",
                &format_args!("write access to every topic in {resource}"),
                &grant.record.user,
            ),
            (None, _) => Ok(()),
        }
    }

    /// A policy can come to apply to any name, so one that sends messages on takes the right to
    /// read them all.
    pub fn check_policy(self, definition: Table<'_>) -> Result<(), Error> {
        let user = match self.principal {
            Principal::Owner => return Ok(()),
            Principal::User(user) => user,
        };
        let key = definition.get("dead-letter-routing-key").and_then(Value::as_string);
        for (setting, key) in [("dead-letter-exchange", key), (known::ALTERNATE_EXCHANGE, None)] {
            let Some(outlet) = known::name_in(definition, setting) else { continue };
            let read = self.vhost.grants.get(user).map(|it| &it.patterns[Right::Read as usize]);
            let what =
                format_args!("read access to everything, which {setting} takes in a policy,");
            decide(read.filter(|it| it.is_everything()), b"", &what, user)?;
            self.check_outlet(outlet, key)?;
        }
        Ok(())
    }

    pub fn check_topic(self, right: Right, exchange: &str, key: &[u8]) -> Result<(), Error> {
        let Some(grant) = self.topic_grant(exchange) else { return Ok(()) };
        let pattern = if right == Right::Read { &grant.read } else { &grant.write };
        let shown = String::from_utf8_lossy(key);
        let exchange = self.vhost.exchange_resource(exchange);
        let what = format_args!("{right} access to topic '{shown}' in {exchange}");
        decide(Some(pattern), key, &what, &grant.record.user)
    }
}

fn decide(
    pattern: Option<&Pattern>,
    name: &[u8],
    what: &dyn Display,
    user: &str,
) -> Result<(), Error> {
    match pattern.map_or(Ok(false), |pattern| pattern.matches(name)) {
        Ok(true) => Ok(()),
        Ok(false) => Err(Error::refused(format_args!("{what} refused for user '{user}'"))),
        Err(error) => Err(Error::refused(format_args!(
            "{what} refused for user '{user}': the pattern {error}"
        ))),
    }
}

impl Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        })
    }
}
