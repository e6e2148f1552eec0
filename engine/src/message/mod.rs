//! Reading a stored message: its properties, and the broker's annotations.

pub mod death;

use lebre_codec::{Properties, TableBuilder, Value};

use crate::data::{Format, Message, Millis};

/// The properties of a message from a [chunk](crate::data::Chunk), which holds only valid ones.
/// A gap has none.
#[inline]
pub fn properties<'a>(message: &Message<'a>) -> Properties<'a> {
    match message.format {
        Format::Amqp091 if message.is_gap() => Properties::default(),
        Format::Amqp091 => Properties::parse(message.properties)
            .expect("properties are validated when they are published, read or received"),
    }
}

/// The `expiration` property.
pub(crate) fn own_ttl(properties: &Properties<'_>) -> Option<Millis> {
    let ttl: i64 = str::from_utf8(properties.expiration?).ok()?.parse().ok()?;
    ttl.try_into().ok()
}

const DELAY_HEADER: &str = "x-delay";

/// How long a delayed exchange should keep the message, if at all.
pub(crate) fn delay(properties: &Properties<'_>) -> Option<i64> {
    let value = properties.headers?.get(DELAY_HEADER)?;
    let from_text = |value: Value<'_>| str::from_utf8(value.as_string()?).ok()?.parse().ok();
    value.as_integer().or_else(|| from_text(value)).filter(|delay| *delay > 0)
}

/// Calls `send` with the message as a delayed exchange keeps it, and with its delay. The header
/// `x-delay` is negated, so that the message is not delayed again.
pub(crate) fn mark_delayed(message: &Message<'_>, send: impl FnOnce(&Message<'_>, i64)) {
    let old = properties(message);
    let delay = delay(&old).unwrap_or(0);
    let headers = TableBuilder::default()
        .copy(old.headers.unwrap_or_default(), |name| name != DELAY_HEADER.as_bytes())
        .integer(DELAY_HEADER, -delay);
    let properties = &Properties { headers: Some(headers.as_table()), ..old }.to_bytes();
    send(&Message { format: Format::Amqp091, properties, ..*message }, delay);
}

/// The broker's metadata on a message. The default is stored as no bytes at all. Any other value is
/// a byte of flags, and then for each key a byte for whether it is blind, its length and its bytes.
#[derive(Debug, Default)]
pub struct Annotations<'a> {
    /// The message's `x-death` header is the broker's own. One from an application is not trusted.
    pub has_died: bool,
    /// The message's `x-death-before-move` header is the broker's own.
    pub has_earlier_deaths: bool,
    /// Further routing keys, from the `CC` and `BCC` headers, each with whether it is blind.
    pub keys: Vec<(&'a [u8], bool)>,
}

impl<'a> Annotations<'a> {
    const HAS_DIED: u8 = 1;
    const HAS_EARLIER_DEATHS: u8 = 2;

    pub(crate) fn parse(bytes: &'a [u8]) -> Self {
        let Some((&flags, mut rest)) = bytes.split_first() else { return Self::default() };
        let next_key = || {
            let &[is_blind, len] = rest.split_off(..2)? else { return None };
            Some((rest.split_off(..usize::from(len))?, is_blind != 0))
        };
        Self {
            has_died: flags & Self::HAS_DIED != 0,
            has_earlier_deaths: flags & Self::HAS_EARLIER_DEATHS != 0,
            keys: std::iter::from_fn(next_key).collect(),
        }
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let flags = (u8::from(self.has_died) * Self::HAS_DIED)
            | (u8::from(self.has_earlier_deaths) * Self::HAS_EARLIER_DEATHS);
        if flags != 0 || !self.keys.is_empty() {
            bytes.push(flags);
        }
        for &(key, is_blind) in &self.keys {
            // A longer key could match no binding.
            if let Ok(len) = u8::try_from(key.len()) {
                bytes.extend([is_blind.into(), len]);
                bytes.extend_from_slice(key);
            }
        }
        bytes
    }
}

#[cfg(test)]
mod tests;
