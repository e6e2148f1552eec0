//! The arguments that have a meaning: which values they take, and when two declarations agree.
//! Any other argument is stored and ignored.

use std::fmt::{self, Display};

use lebre_codec::{Table, Value};
use lebre_store::catalog::{ExchangeKind, QueueKind};

use crate::fault::{Fault, Resource};

/// Ten years.
pub const MAX_TTL_MS: i64 = 315_360_000_000;

#[derive(Clone, Copy)]
enum Rule {
    Ttl,
    Expires,
    Count,
    Priority,
    Integer,
    Flag,
    Version,
    Mode,
    OneOf(&'static [&'static str], &'static str),
    /// Ignoring it would drop messages that the user asked to keep.
    NotImplemented,
}

/// Arguments in the order in which RabbitMQ checks them.
pub struct Known(&'static [(&'static str, Rule)]);

pub const QUEUE: Known = Known(&[
    ("x-expires", Rule::Expires),
    ("x-message-ttl", Rule::Ttl),
    ("x-dead-letter-exchange", Rule::NotImplemented),
    ("x-dead-letter-routing-key", Rule::NotImplemented),
    ("x-max-length", Rule::Count),
    ("x-max-length-bytes", Rule::Count),
    ("x-max-priority", Rule::Priority),
    (
        "x-overflow",
        Rule::OneOf(&["drop-head", "reject-publish", "reject-publish-dlx"], "invalid_overflow"),
    ),
    ("x-queue-mode", Rule::Mode),
    ("x-queue-version", Rule::Version),
    ("x-single-active-consumer", Rule::Flag),
    (
        "x-queue-leader-locator",
        Rule::OneOf(
            &["client-local", "balanced", "random", "least-leaders"],
            "invalid_queue_locator_arg",
        ),
    ),
]);

pub const EXCHANGE: Known = Known(&[("alternate-exchange", Rule::NotImplemented)]);

pub const CONSUMER: Known = Known(&[("x-priority", Rule::Integer)]);

impl Known {
    pub fn validate(&self, resource: Resource<'_>, arguments: Table<'_>) -> Result<(), Fault> {
        for &(name, rule) in self.0 {
            let Some(value) = arguments.get(name) else { continue };
            if let Rule::NotImplemented = rule {
                return Err(Fault::not_implemented(format_args!("arg '{name}' for {resource}")));
            }
            rule.check(value).map_err(|reason| invalid(resource, name, &reason))?;
        }
        Ok(())
    }

    pub fn check_same(
        &self,
        resource: Resource<'_>,
        received: Table<'_>,
        current: Table<'_>,
    ) -> Result<(), Fault> {
        for &(name, _) in self.0 {
            let described = |value: Option<Value<'_>>| match value {
                Some(value) => {
                    format!("the value '{}' of type '{}'", Shown(value), value.type_name())
                }
                None => "none".into(),
            };
            match (received.get(name), current.get(name)) {
                (None, None) => {}
                (Some(new), Some(old)) if is_same(new, old) => {}
                (Some(new), Some(old)) => {
                    let quoted = |value| format!("'{}'", Shown(value));
                    return Err(inequivalent(resource, name, &quoted(new), &quoted(old)));
                }
                (new, old) => {
                    return Err(inequivalent(resource, name, &described(new), &described(old)));
                }
            }
        }
        Ok(())
    }
}

impl Rule {
    fn check(self, value: Value<'_>) -> Result<(), String> {
        let integer = || {
            let wrong = || format!("\"expected integer, got {}\"", value.type_name());
            value.as_integer().ok_or_else(wrong)
        };
        let text = || value.as_string().ok_or_else(|| unacceptable_type(value));
        match self {
            Self::Integer => integer().map(drop),
            Self::Ttl | Self::Expires | Self::Count | Self::Priority => match (self, integer()?) {
                (_, n @ ..0) => Err(format!("{{value_negative,{n}}}")),
                (Self::Expires, 0) => Err("{value_zero,0}".into()),
                (Self::Ttl | Self::Expires, n) if n > MAX_TTL_MS => {
                    Err(format!("{{value_too_large,{n}}}"))
                }
                (Self::Priority, n @ 256..) => Err(format!("{{max_value_exceeded,{n}}}")),
                _ => Ok(()),
            },
            Self::Version => match integer()? {
                1 | 2 => Ok(()),
                n => Err(format!("\"unsupported queue version '{n}'\"")),
            },
            Self::Flag => value.as_bool().map(drop).ok_or_else(|| unacceptable_type(value)),
            Self::Mode => match text()? {
                b"default" | b"lazy" => Ok(()),
                _ => Err(format!("\"unsupported queue mode '{}'\"", Shown(value))),
            },
            Self::OneOf(choices, reason) => {
                let text = text()?;
                let known = choices.iter().any(|choice| choice.as_bytes() == text);
                if known { Ok(()) } else { Err(reason.into()) }
            }
            Self::NotImplemented => Ok(()),
        }
    }
}

fn is_same(a: Value<'_>, b: Value<'_>) -> bool {
    a == b || a.as_integer().is_some_and(|a| b.as_integer() == Some(a))
}

fn unacceptable_type(value: Value<'_>) -> String {
    format!("{{unacceptable_type,{}}}", value.type_name())
}

fn invalid(resource: Resource<'_>, name: &str, reason: &str) -> Fault {
    Fault::precondition(format_args!("invalid arg '{name}' for {resource}: {reason}"))
}

fn inequivalent(resource: Resource<'_>, name: &str, received: &str, current: &str) -> Fault {
    Fault::precondition(format_args!(
        "inequivalent arg '{name}' for {resource}: received {received} but current is {current}"
    ))
}

pub fn check_same<T: Display + PartialEq + Copy>(
    resource: Resource<'_>,
    name: &str,
    received: T,
    current: T,
) -> Result<(), Fault> {
    if received == current {
        return Ok(());
    }
    Err(inequivalent(resource, name, &format!("'{received}'"), &format!("'{current}'")))
}

const QUEUE_TYPE: &str = "x-queue-type";

pub fn queue_kind(resource: Resource<'_>, arguments: Table<'_>) -> Result<QueueKind, Fault> {
    let Some(value) = arguments.get(QUEUE_TYPE) else { return Ok(QueueKind::Classic) };
    let reason = match value.as_string() {
        Some(b"classic") => return Ok(QueueKind::Classic),
        Some(b"quorum") => return Ok(QueueKind::Quorum),
        Some(_) => format!("\"unsupported queue type '{}'\"", Shown(value)),
        None => unacceptable_type(value),
    };
    Err(invalid(resource, QUEUE_TYPE, &reason))
}

pub fn check_same_queue_kind(
    resource: Resource<'_>,
    received: Table<'_>,
    current: QueueKind,
) -> Result<(), Fault> {
    let current = match current {
        QueueKind::Classic => "classic",
        QueueKind::Quorum => "quorum",
    };
    let received = received.get(QUEUE_TYPE).map(|value| Shown(value).to_string());
    check_same(resource, QUEUE_TYPE, received.as_deref().unwrap_or("classic"), current)
}

pub fn exchange_kind_name(kind: ExchangeKind) -> &'static str {
    match kind {
        ExchangeKind::Direct => "direct",
        ExchangeKind::Fanout => "fanout",
        ExchangeKind::Topic => "topic",
        ExchangeKind::Headers => "headers",
    }
}

pub fn exchange_kind(name: &[u8]) -> Result<ExchangeKind, Fault> {
    [ExchangeKind::Direct, ExchangeKind::Fanout, ExchangeKind::Topic, ExchangeKind::Headers]
        .into_iter()
        .find(|&kind| exchange_kind_name(kind).as_bytes() == name)
        .ok_or_else(|| {
            let name = String::from_utf8_lossy(name);
            Fault::precondition(format_args!("unknown exchange type '{name}'"))
        })
}

/// A value as an error text shows it.
pub struct Shown<'a>(pub Value<'a>);

impl Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.0;
        if let Some(integer) = value.as_integer() {
            integer.fmt(f)
        } else if let Some(float) = value.as_float() {
            float.fmt(f)
        } else if let Some(flag) = value.as_bool() {
            flag.fmt(f)
        } else {
            String::from_utf8_lossy(value.bytes).fmt(f)
        }
    }
}
