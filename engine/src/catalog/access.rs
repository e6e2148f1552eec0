//! What a principal may do in a vhost. Whatever no permission allows is refused.

use std::fmt::Display;

use lebre_codec::{Table, Value};

use super::pattern::Pattern;
use super::permissions::CompiledTopicPermission;
use super::{Principal, Right, Vhost, known};
use crate::data::records::{ExchangeKind, Permission};
use crate::error::{Error, Resource};

/// One principal's view of one vhost.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    vhost: &'a Vhost,
    principal: &'a Principal,
}

impl<'a> Access<'a> {
    pub(super) fn new(vhost: &'a Vhost, principal: &'a Principal) -> Self {
        Self { vhost, principal }
    }

    /// Whether the principal may use the vhost at all.
    pub fn may_enter(self) -> bool {
        match self.principal {
            Principal::Owner => true,
            Principal::User(user) => self.vhost.permission(user).is_some(),
        }
    }

    /// Whether the principal has this right to any name. The empty pattern and `^$` match none.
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
        let pattern = self.vhost.permissions.pattern(user, right);
        decide(
            pattern,
            resource.name().as_bytes(),
            &format_args!("{right} access to {resource}"),
            user,
        )
    }

    /// A passive declare reveals that the resource exists, which takes any one of the three rights.
    pub(crate) fn check_any(self, resource: Resource<'_>) -> Result<(), Error> {
        let check = |right| self.check(right, resource);
        check(Right::Write).or_else(|_| check(Right::Read)).or_else(|_| check(Right::Configure))
    }

    fn topic_permission(self, exchange: &str) -> Option<&'a CompiledTopicPermission> {
        let user = match self.principal {
            Principal::Owner => return None,
            Principal::User(user) => user,
        };
        let permission = self.vhost.permissions.topic(user, exchange)?;
        (self.vhost.exchange(exchange)?.record.kind == ExchangeKind::Topic).then_some(permission)
    }

    /// Whether a topic permission limits the routing keys that the principal may use on the exchange.
    pub fn limits_keys(self, exchange: &str) -> bool {
        self.topic_permission(exchange).is_some()
    }

    /// Checks that the principal may have the broker forward messages to `exchange`: with this
    /// routing key or, without one, with any.
    pub(super) fn check_forwarding(self, exchange: &str, key: Option<&[u8]>) -> Result<(), Error> {
        let resource = self.vhost.exchange_resource(exchange);
        self.check(Right::Write, resource)?;
        match (key, self.topic_permission(exchange)) {
            (Some(key), _) => self.check_topic(Right::Write, exchange, key),
            (None, Some(permission)) if !permission.write.is_everything() => decide(
                None,
                b"",
                &format_args!("write access to every topic in {resource}"),
                &permission.record.user,
            ),
            (None, _) => Ok(()),
        }
    }

    /// An alternate or dead-letter exchange takes the rights that moving the messages by hand would.
    pub(super) fn check_forwarding_from(
        self,
        source: Resource<'_>,
        target: Option<&str>,
        key: Option<&[u8]>,
    ) -> Result<(), Error> {
        let Some(target) = target else { return Ok(()) };
        self.check(Right::Read, source)?;
        self.check_forwarding(target, key)
    }

    /// A policy can come to apply to any name, so one that forwards messages takes the right to
    /// read them all.
    pub fn check_policy(self, definition: Table<'_>) -> Result<(), Error> {
        let user = match self.principal {
            Principal::Owner => return Ok(()),
            Principal::User(user) => user,
        };
        let key = definition.get("dead-letter-routing-key").and_then(Value::as_string);
        for (setting, key) in [("dead-letter-exchange", key), (known::ALTERNATE_EXCHANGE, None)] {
            let Some(target) = known::name_in(definition, setting) else { continue };
            let read = self.vhost.permissions.pattern(user, Right::Read);
            let what =
                format_args!("read access to everything, which {setting} takes in a policy,");
            decide(read.filter(|pattern| pattern.is_everything()), b"", &what, user)?;
            self.check_forwarding(target, key)?;
        }
        Ok(())
    }

    pub fn check_topic(self, right: Right, exchange: &str, key: &[u8]) -> Result<(), Error> {
        let Some(permission) = self.topic_permission(exchange) else { return Ok(()) };
        let pattern = if right == Right::Read { &permission.read } else { &permission.write };
        let shown = String::from_utf8_lossy(key);
        let exchange = self.vhost.exchange_resource(exchange);
        let what = format_args!("{right} access to topic '{shown}' in {exchange}");
        decide(Some(pattern), key, &what, &permission.record.user)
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
