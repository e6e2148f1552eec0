//! The keys of policies: which values they take, and how those combine with a queue's arguments.

use lebre_codec::{Table, Value};

use super::arguments::{Rule, Scope, parse_age};
use super::known::{self, DISCIPLINE, LOCATOR, OVERFLOW, RETRY_TYPE, STRATEGY};
use crate::data::records::{Policy, PolicyKind, QueueKind};
use crate::display_value::DisplayValue;
use crate::error::Error;

/// Which value counts when a queue's argument and a policy both set a key.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Precedence {
    /// The lower value, except on a stream, where the policy's counts.
    Lower,
    Argument,
    /// The policy on a quorum queue, and the argument on others.
    PolicyIfQuorum,
}

pub struct Key {
    name: &'static str,
    rule: Rule,
    scope: Scope,
    precedence: Precedence,
    is_for_operators: bool,
}

const fn key(name: &'static str, rule: Rule, scope: Scope, precedence: Precedence) -> Key {
    Key { name, rule, scope, precedence, is_for_operators: false }
}

/// A key that operator policies take too.
const fn operator_key(name: &'static str, rule: Rule, scope: Scope, precedence: Precedence) -> Key {
    Key { is_for_operators: true, ..key(name, rule, scope, precedence) }
}

/// A key that has no effect, and so never makes a queue skip its policy.
const fn ignored_key(name: &'static str, rule: Rule) -> Key {
    key(name, rule, Scope::All, Precedence::Argument)
}

static KEYS: [Key; 36] = [
    operator_key("expires", Rule::Positive, Scope::Queues, Precedence::Lower),
    operator_key("message-ttl", Rule::Count, Scope::Queues, Precedence::Lower),
    operator_key("max-length", Rule::Count, Scope::Queues, Precedence::Lower),
    operator_key("max-length-bytes", Rule::Count, Scope::All, Precedence::Lower),
    operator_key("max-in-memory-length", Rule::Count, Scope::Queues, Precedence::Lower),
    operator_key("max-in-memory-bytes", Rule::Count, Scope::Queues, Precedence::Lower),
    operator_key("delivery-limit", Rule::Integer, Scope::Queues, Precedence::Lower),
    operator_key("overflow", OVERFLOW, Scope::Queues, Precedence::PolicyIfQuorum),
    operator_key("queue-version", Rule::Version, Scope::All, Precedence::Argument),
    operator_key("target-group-size", Rule::Positive, Scope::Queues, Precedence::Argument),
    operator_key("queue-master-locator", LOCATOR, Scope::Queues, Precedence::Argument),
    operator_key("ha-mode", Rule::Any, Scope::All, Precedence::Argument),
    operator_key("ha-params", Rule::Any, Scope::All, Precedence::Argument),
    operator_key("ha-sync-mode", Rule::Any, Scope::All, Precedence::Argument),
    key("dead-letter-exchange", Rule::ExchangeName, Scope::Queues, Precedence::Argument),
    key("dead-letter-routing-key", Rule::RoutingKey, Scope::Queues, Precedence::Argument),
    key("dead-letter-strategy", STRATEGY, Scope::Queues, Precedence::Argument),
    key("consumer-timeout", Rule::Count, Scope::All, Precedence::Lower),
    key("queue-mode", Rule::Mode, Scope::Queues, Precedence::Argument),
    key("max-age", Rule::Age, Scope::Streams, Precedence::Lower),
    key("stream-max-segment-size-bytes", Rule::Count, Scope::Streams, Precedence::Lower),
    ignored_key("stream-filter-size-bytes", Rule::Between(16, 255)),
    key("initial-cluster-size", Rule::Count, Scope::Streams, Precedence::Argument),
    key("delayed-retry-type", RETRY_TYPE, Scope::Queues, Precedence::Argument),
    key("delayed-retry-min", Rule::Ttl, Scope::Queues, Precedence::Argument),
    key("delayed-retry-max", Rule::Ttl, Scope::Queues, Precedence::Argument),
    key("message-deduplication", Rule::Flag, Scope::All, Precedence::Argument),
    key("cache-ttl", Rule::Period, Scope::All, Precedence::Lower),
    key("queue-discipline", DISCIPLINE, Scope::Queues, Precedence::Argument),
    key(known::ALTERNATE_EXCHANGE, Rule::ExchangeName, Scope::All, Precedence::Argument),
    ignored_key("queue-leader-locator", LOCATOR),
    ignored_key("ha-sync-batch-size", Rule::Any),
    ignored_key("ha-promote-on-shutdown", Rule::Any),
    ignored_key("ha-promote-on-failure", Rule::Any),
    ignored_key("federation-upstream", Rule::Name),
    ignored_key("federation-upstream-set", Rule::Name),
];

/// Why a key is accepted and not acted on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IgnoredKey {
    /// Mirroring needs no policy.
    Mirroring,
    /// Federation is not run.
    Federation,
}

/// The keys of a definition that have no effect here, though an operator may expect one.
pub fn ignored_keys(definition: Table<'_>) -> impl Iterator<Item = (&'static str, IgnoredKey)> {
    definition.entries().filter_map(|(name, _)| match Key::named(name)?.name {
        name if name.starts_with("ha-") => Some((name, IgnoredKey::Mirroring)),
        name if name.starts_with("federation-") => Some((name, IgnoredKey::Federation)),
        _ => None,
    })
}

pub fn validate(policy: &Policy) -> Result<(), Error> {
    let invalid =
        |reason: String| Error::precondition(format_args!("Validation failed\n\n{reason}\n"));
    let definition =
        Table::parse(&policy.definition).map_err(|error| invalid(error.to_string()))?;
    if definition.entries().next().is_none() {
        return Err(invalid("no policy provided".into()));
    }
    for (name, value) in definition.entries() {
        let is_operator_policy = policy.kind == PolicyKind::Operator;
        let Some(key) = Key::named(name).filter(|key| key.is_for_operators || !is_operator_policy)
        else {
            let name = String::from_utf8_lossy(name);
            let kind = if is_operator_policy { "operator " } else { "" };
            return Err(invalid(format!(
                "'{name}' is not among the recognised {kind}policy settings"
            )));
        };
        key.rule.check(value).map_err(|reason| {
            invalid(format!(
                "'{}' is not a valid value for {}: {reason}",
                DisplayValue(value),
                key.name
            ))
        })?;
    }
    Ok(())
}

/// Why a queue skips a whole policy that matches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SkipReason {
    /// The queue holds the state of workflows, which no policy may drop.
    Workflow,
    /// The key is for queues and this is a stream, or the reverse. A length limit that is meant for
    /// one would drop the messages of the other.
    Meaningless(&'static str),
    /// RabbitMQ has the key only for other types of queue, and so gives this one another policy.
    OtherType(&'static str),
}

/// `names_type` is whether the policy's `apply-to` names the queue's own type.
pub fn skip_reason(definition: Table<'_>, kind: QueueKind, names_type: bool) -> Option<SkipReason> {
    let keys = || definition.entries().filter_map(|(name, _)| Key::named(name));
    if let Some(key) = keys().find(|key| !key.scope.includes(Some(kind))) {
        return Some(SkipReason::Meaningless(key.name));
    }
    let foreign = keys().find(|key| !names_type && is_of_other_type(key.name, kind));
    foreign.map(|key| SkipReason::OtherType(key.name))
}

/// The `unsupported_policies` of RabbitMQ 4.2's queue types, apart from those that a key's scope covers.
fn is_of_other_type(key: &str, kind: QueueKind) -> bool {
    match key {
        "delivery-limit"
        | "dead-letter-strategy"
        | "max-in-memory-length"
        | "max-in-memory-bytes"
        | "target-group-size" => kind != QueueKind::Quorum,
        "queue-mode"
        | "queue-master-locator"
        | "ha-mode"
        | "ha-params"
        | "ha-sync-mode"
        | "ha-promote-on-shutdown"
        | "ha-promote-on-failure" => kind != QueueKind::Classic,
        _ => false,
    }
}

impl Key {
    pub fn named(name: &[u8]) -> Option<&'static Self> {
        KEYS.iter().find(|key| key.name.as_bytes() == name)
    }

    /// The name of the queue argument that means the same.
    pub fn argument(&self) -> String {
        format!("x-{}", self.name)
    }

    pub fn between_argument_and_policy<'a>(
        &self,
        argument: Value<'a>,
        policy: Value<'a>,
        kind: QueueKind,
    ) -> Value<'a> {
        match self.precedence {
            Precedence::Lower if kind == QueueKind::Stream => policy,
            Precedence::Lower => lower(argument, policy),
            Precedence::PolicyIfQuorum if kind == QueueKind::Quorum => policy,
            Precedence::Argument | Precedence::PolicyIfQuorum => argument,
        }
    }

    pub fn between_policy_and_operator<'a>(
        &self,
        policy: Value<'a>,
        operator: Value<'a>,
    ) -> Value<'a> {
        if self.precedence == Precedence::Lower { lower(policy, operator) } else { operator }
    }
}

/// A negative delivery limit is no limit, and so the highest.
fn lower<'a>(a: Value<'a>, b: Value<'a>) -> Value<'a> {
    let size = |value: &Value<'_>| {
        let number = value.as_integer().and_then(|number| u64::try_from(number).ok());
        number.or_else(|| parse_age(value.as_string()?)).unwrap_or(u64::MAX)
    };
    std::cmp::min_by_key(a, b, size)
}
