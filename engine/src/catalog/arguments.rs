//! Validating and comparing arguments, with RabbitMQ's texts.

use std::fmt::Display;

use lebre_codec::{Table, Value};

use super::known::queue_kind_name;
use crate::data::Millis;
use crate::data::records::QueueKind;
use crate::display_value::DisplayValue;
use crate::error::{Error, Resource};

/// Ten years.
pub const MAX_TTL_MS: i64 = 315_360_000_000;

/// Which values an argument or a policy key takes.
#[derive(Clone, Copy)]
pub enum Rule {
    Any,
    Ttl,
    /// A TTL that is not zero.
    Period,
    Count,
    Positive,
    Priority,
    Integer,
    Between(i64, i64),
    /// RabbitMQ takes any value on a quorum queue, so that cannot be refused.
    DeliveryLimit,
    Flag,
    Version,
    Mode,
    Age,
    ExchangeName,
    RoutingKey,
    Name,
    OneOf(&'static [&'static str], &'static str),
}

/// Where an argument may be used. Classic and quorum queues accept each other's arguments.
#[derive(Clone, Copy)]
pub enum Scope {
    All,
    Queues,
    Streams,
}

impl Scope {
    pub fn includes(self, kind: Option<QueueKind>) -> bool {
        match self {
            Self::All => true,
            Self::Queues => kind != Some(QueueKind::Stream),
            Self::Streams => kind == Some(QueueKind::Stream),
        }
    }
}

/// The arguments that have a meaning for one kind of object, in the order in which they are checked.
pub struct KnownArguments(pub &'static [(&'static str, Rule, Scope)]);

impl KnownArguments {
    /// `kind` is that of the queue concerned, if there is one.
    pub fn validate(
        &self,
        resource: Resource<'_>,
        arguments: Table<'_>,
        kind: Option<QueueKind>,
    ) -> Result<(), Error> {
        for &(name, rule, _) in self.0 {
            match (rule, arguments.get(name)) {
                (_, None) => {}
                (Rule::DeliveryLimit, _) if kind != Some(QueueKind::Classic) => {}
                (Rule::ExchangeName, Some(value)) if value.as_string().is_none() => {
                    let found = value.type_name();
                    let detail =
                        format_args!("invalid type '{found}' for arg '{name}' in {resource}");
                    return Err(Error::precondition(detail));
                }
                (_, Some(value)) => {
                    rule.check(value).map_err(|reason| invalid(resource, name, &reason))?;
                }
            }
        }
        let is_misplaced = |(name, _, scope): &&(&str, Rule, Scope)| {
            !scope.includes(kind) && arguments.get(name).is_some()
        };
        let Some(((name, ..), kind)) = self.0.iter().find(is_misplaced).zip(kind) else {
            return Ok(());
        };
        let kind = queue_kind_name(kind);
        Err(Error::precondition(format_args!(
            "invalid arg '{name}' for {resource} of queue type rabbit_{kind}_queue"
        )))
    }

    pub fn check_same(
        &self,
        resource: Resource<'_>,
        received: Table<'_>,
        current: Table<'_>,
        kind: Option<QueueKind>,
    ) -> Result<(), Error> {
        for &(name, ..) in self.0.iter().filter(|(_, _, scope)| scope.includes(kind)) {
            check_same_argument(resource, name, received, current)?;
        }
        Ok(())
    }
}

pub fn check_same_argument(
    resource: Resource<'_>,
    name: &str,
    received: Table<'_>,
    current: Table<'_>,
) -> Result<(), Error> {
    let described = |value: Option<Value<'_>>| match value {
        Some(value) => {
            format!("the value '{}' of type '{}'", DisplayValue(value), value.type_name())
        }
        None => "none".into(),
    };
    match (received.get(name), current.get(name)) {
        (None, None) => Ok(()),
        (Some(new), Some(old)) if is_same(new, old) => Ok(()),
        (Some(new), Some(old)) => {
            let quoted = |value| format!("'{}'", DisplayValue(value));
            Err(inequivalent(resource, name, &quoted(new), &quoted(old)))
        }
        (new, old) => Err(inequivalent(resource, name, &described(new), &described(old))),
    }
}

impl Rule {
    pub fn check(self, value: Value<'_>) -> Result<(), String> {
        let integer = || {
            let wrong = || format!("\"expected integer, got {}\"", value.type_name());
            value.as_integer().ok_or_else(wrong)
        };
        let text = || value.as_string().ok_or_else(|| unacceptable_type(value));
        match self {
            Self::Any => Ok(()),
            Self::Integer | Self::DeliveryLimit => integer().map(drop),
            Self::Between(least, most) if (least..=most).contains(&integer()?) => Ok(()),
            Self::Between(least, most) => Err(format!("\"not from {least} to {most}\"")),
            Self::Age => parse_age(text()?).map(drop).ok_or_else(|| "invalid_max_age".into()),
            Self::ExchangeName | Self::RoutingKey | Self::Name => match text()?.len() {
                256.. => Err("\"longer than 255 bytes\"".into()),
                0 if matches!(self, Self::Name) => Err("\"empty\"".into()),
                _ => Ok(()),
            },
            Self::Ttl | Self::Period | Self::Count | Self::Positive | Self::Priority => {
                match (self, integer()?) {
                    (_, n @ ..0) => Err(format!("{{value_negative,{n}}}")),
                    (Self::Period | Self::Positive, 0) => Err("{value_zero,0}".into()),
                    (Self::Ttl | Self::Period, n) if n > MAX_TTL_MS => {
                        Err(format!("{{value_too_large,{n}}}"))
                    }
                    (Self::Priority, n @ 256..) => Err(format!("{{max_value_exceeded,{n}}}")),
                    _ => Ok(()),
                }
            }
            Self::Version => match integer()? {
                1 | 2 => Ok(()),
                n => Err(format!("\"unsupported queue version '{n}'\"")),
            },
            Self::Flag => value.as_bool().map(drop).ok_or_else(|| unacceptable_type(value)),
            Self::Mode => match text()? {
                b"default" | b"lazy" => Ok(()),
                _ => Err(format!("\"unsupported queue mode '{}'\"", DisplayValue(value))),
            },
            Self::OneOf(choices, reason) => {
                let text = text()?;
                let known = choices.iter().any(|choice| choice.as_bytes() == text);
                if known { Ok(()) } else { Err(reason.into()) }
            }
        }
    }
}

fn is_same(a: Value<'_>, b: Value<'_>) -> bool {
    a == b || a.as_integer().is_some_and(|a| b.as_integer() == Some(a))
}

pub fn unacceptable_type(value: Value<'_>) -> String {
    format!("{{unacceptable_type,{}}}", value.type_name())
}

pub fn invalid(resource: Resource<'_>, name: &str, reason: &str) -> Error {
    Error::precondition(format_args!("invalid arg '{name}' for {resource}: {reason}"))
}

fn inequivalent(resource: Resource<'_>, name: &str, received: &str, current: &str) -> Error {
    Error::conflict(format_args!(
        "inequivalent arg '{name}' for {resource}: received {received} but current is {current}"
    ))
}

pub fn check_same<T: Display + PartialEq + Copy>(
    resource: Resource<'_>,
    name: &str,
    received: T,
    current: T,
) -> Result<(), Error> {
    if received == current {
        return Ok(());
    }
    Err(inequivalent(resource, name, &format!("'{received}'"), &format!("'{current}'")))
}

/// Names travel as AMQP short strings.
pub fn check_name(what: &str, name: &str) -> Result<(), Error> {
    if name.is_empty() || name.len() > 255 {
        return Err(Error::precondition(format_args!("{what}'s name takes from 1 to 255 bytes")));
    }
    Ok(())
}

/// Parses an age such as `7D`.
pub fn parse_age(text: &[u8]) -> Option<Millis> {
    const DAY: Millis = 24 * 60 * 60;
    let (unit, count) = text.split_last()?;
    let seconds = match unit {
        b's' => 1,
        b'm' => 60,
        b'h' => 60 * 60,
        b'D' => DAY,
        b'M' => 30 * DAY,
        b'Y' => 365 * DAY,
        _ => return None,
    };
    let count: u32 = str::from_utf8(count).ok()?.parse().ok().filter(|count| *count > 0)?;
    Some(Millis::from(count).saturating_mul(seconds * 1000).min(Millis::MAX / 2))
}
