//! The keys of policies: what values they take, and how those meet others.

use lebre_codec::{Table, Value};

use super::arguments::{Rule, Scope, parse_age};
use super::known::{self, DISCIPLINE, LOCATOR, OVERFLOW, RETRY_TYPE, STRATEGY};
use crate::data::records::{Policy, PolicyKind, QueueKind};
use crate::error::Error;
use crate::shown::Shown;

/// Which holds, of a queue's argument and a policy's value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Winner {
    /// On a stream, the policy.
    Lower,
    Argument,
    /// The policy on a quorum queue, and the argument on others.
    PolicyIfQuorum,
}

pub struct Key {
    name: &'static str,
    rule: Rule,
    scope: Scope,
    winner: Winner,
    is_for_operators: bool,
}

const fn key(name: &'static str, rule: Rule, scope: Scope, winner: Winner) -> Key {
    Key { name, rule, scope, winner, is_for_operators: false }
}

/// A key that operator policies take too.
const fn cap(name: &'static str, rule: Rule, scope: Scope, winner: Winner) -> Key {
    Key { is_for_operators: true, ..key(name, rule, scope, winner) }
}

/// A key that has no effect, and so keeps a policy from no queue.
const fn inert(name: &'static str, rule: Rule) -> Key {
    key(name, rule, Scope::All, Winner::Argument)
}

static KEYS: [Key; 36] = [
    cap("expires", Rule::Positive, Scope::Queues, Winner::Lower),
    cap("message-ttl", Rule::Count, Scope::Queues, Winner::Lower),
    cap("max-length", Rule::Count, Scope::Queues, Winner::Lower),
    cap("max-length-bytes", Rule::Count, Scope::All, Winner::Lower),
    cap("max-in-memory-length", Rule::Count, Scope::Queues, Winner::Lower),
    cap("max-in-memory-bytes", Rule::Count, Scope::Queues, Winner::Lower),
    cap("delivery-limit", Rule::Integer, Scope::Queues, Winner::Lower),
    cap("overflow", OVERFLOW, Scope::Queues, Winner::PolicyIfQuorum),
    cap("queue-version", Rule::Version, Scope::All, Winner::Argument),
    cap("target-group-size", Rule::Positive, Scope::Queues, Winner::Argument),
    cap("queue-master-locator", LOCATOR, Scope::Queues, Winner::Argument),
    cap("ha-mode", Rule::Any, Scope::All, Winner::Argument),
    cap("ha-params", Rule::Any, Scope::All, Winner::Argument),
    cap("ha-sync-mode", Rule::Any, Scope::All, Winner::Argument),
    key("dead-letter-exchange", Rule::ExchangeName, Scope::Queues, Winner::Argument),
    key("dead-letter-routing-key", Rule::RoutingKey, Scope::Queues, Winner::Argument),
    key("dead-letter-strategy", STRATEGY, Scope::Queues, Winner::Argument),
    key("consumer-timeout", Rule::Count, Scope::All, Winner::Lower),
    key("queue-mode", Rule::Mode, Scope::Queues, Winner::Argument),
    key("max-age", Rule::Age, Scope::Streams, Winner::Lower),
    key("stream-max-segment-size-bytes", Rule::Count, Scope::Streams, Winner::Lower),
    inert("stream-filter-size-bytes", Rule::Between(16, 255)),
    key("initial-cluster-size", Rule::Count, Scope::Streams, Winner::Argument),
    key("delayed-retry-type", RETRY_TYPE, Scope::Queues, Winner::Argument),
    key("delayed-retry-min", Rule::Ttl, Scope::Queues, Winner::Argument),
    key("delayed-retry-max", Rule::Ttl, Scope::Queues, Winner::Argument),
    key("message-deduplication", Rule::Flag, Scope::All, Winner::Argument),
    key("cache-ttl", Rule::Period, Scope::All, Winner::Lower),
    key("queue-discipline", DISCIPLINE, Scope::Queues, Winner::Argument),
    key(known::ALTERNATE_EXCHANGE, Rule::ExchangeName, Scope::All, Winner::Argument),
    inert("queue-leader-locator", LOCATOR),
    inert("ha-sync-batch-size", Rule::Any),
    inert("ha-promote-on-shutdown", Rule::Any),
    inert("ha-promote-on-failure", Rule::Any),
    inert("federation-upstream", Rule::Name),
    inert("federation-upstream-set", Rule::Name),
];

/// Why a key is accepted and not acted on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IdleKey {
    /// Mirroring needs no policy.
    Mirroring,
    /// Federation is not run.
    Federation,
}

/// The keys of a definition that an operator should hear about.
pub fn idle_keys(definition: Table<'_>) -> impl Iterator<Item = (&'static str, IdleKey)> {
    definition.entries().filter_map(|(name, _)| match Key::named(name)?.name {
        name if name.starts_with("ha-") => Some((name, IdleKey::Mirroring)),
        name if name.starts_with("federation-") => Some((name, IdleKey::Federation)),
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
        let is_operators = policy.kind == PolicyKind::Operator;
        let Some(key) = Key::named(name).filter(|key| key.is_for_operators || !is_operators) else {
            let name = String::from_utf8_lossy(name);
            let kind = if is_operators { "operator " } else { "" };
            return Err(invalid(format!(
                "'{name}' is not among the recognised {kind}policy settings"
            )));
        };
        key.rule.check(value).map_err(|reason| {
            invalid(format!("'{}' is not a valid value for {}: {reason}", Shown(value), key.name))
        })?;
    }
    Ok(())
}

/// A key that keeps its whole policy from a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The queue holds the state of workflows, which no policy may drop.
    Workflow,
    /// The key is for queues and this is a stream, or the reverse. A length limit that is meant for
    /// one would drop the messages of the other.
    Meaningless(&'static str),
    /// RabbitMQ has the key only for other types of queue, and so gives this one another policy.
    OtherType(&'static str),
}

/// `names_type` is whether the policy's `apply-to` names the queue's own type.
pub fn obstacle(definition: Table<'_>, kind: QueueKind, names_type: bool) -> Option<Obstacle> {
    let keys = || definition.entries().filter_map(|(name, _)| Key::named(name));
    if let Some(key) = keys().find(|key| !key.scope.includes(Some(kind))) {
        return Some(Obstacle::Meaningless(key.name));
    }
    let foreign = keys().find(|key| !names_type && is_of_other_type(key.name, kind));
    foreign.map(|key| Obstacle::OtherType(key.name))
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
        match self.winner {
            Winner::Lower if kind == QueueKind::Stream => policy,
            Winner::Lower => lower(argument, policy),
            Winner::PolicyIfQuorum if kind == QueueKind::Quorum => policy,
            Winner::Argument | Winner::PolicyIfQuorum => argument,
        }
    }

    pub fn between_policy_and_operator<'a>(
        &self,
        policy: Value<'a>,
        operator: Value<'a>,
    ) -> Value<'a> {
        if self.winner == Winner::Lower { lower(policy, operator) } else { operator }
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
