//! What a publish must meet, and the changes that the broker makes to a message on its way in.

use lebre_codec::content::Address;
use lebre_codec::{Properties, TableBuilder, Value};

use super::open_vhost::View;
use crate::bindings::REPLY_TO;
use crate::catalog::arguments::MAX_TTL_MS;
use crate::catalog::{Exchange, Right};
use crate::data::{Format, Message};
use crate::error::Error;
use crate::limits::Limits;
use crate::message::Annotations;

/// Returns the size of a body, if a message may be that large.
#[inline]
pub fn check_size(size: u64, limits: &Limits) -> Result<usize, Error> {
    let max = limits.max_message_bytes.min(Limits::MAX_MESSAGE_BYTES_CEILING);
    usize::try_from(size).ok().filter(|size| *size <= max).ok_or_else(|| {
        let detail = format_args!("message size {size} is larger than configured max size {max}");
        Error::precondition(detail)
    })
}

pub fn check_write(exchange: &str, view: &View<'_>) -> Result<(), Error> {
    view.access().check(Right::Write, view.vhost.exchange_resource(exchange))
}

/// The exchange of that name, if applications may publish to it.
pub fn public_exchange<'a>(name: &str, view: &View<'a>) -> Result<&'a Exchange, Error> {
    let exchange = view.vhost.existing_exchange(name)?;
    if exchange.record.internal {
        let resource = view.vhost.exchange_resource(name);
        return Err(Error::refused(format_args!("cannot publish to internal {resource}")));
    }
    Ok(exchange)
}

#[inline(always)]
pub fn check_properties(properties: &Properties<'_>, view: &View<'_>) -> Result<(), Error> {
    if let Some(expiration) = properties.expiration {
        check_expiration(expiration)?;
    }
    if let Some(claimed) = properties.user_id {
        check_user_id(claimed, view)?;
    }
    Ok(())
}

fn check_user_id(claimed: &[u8], view: &View<'_>) -> Result<(), Error> {
    let user = view.principal.user().map_or("", |user| user);
    if claimed == user.as_bytes() || view.may_impersonate {
        return Ok(());
    }
    Err(Error::precondition(format_args!(
        "user_id property set to '{}' but authenticated user was '{user}'",
        String::from_utf8_lossy(claimed),
    )))
}

fn check_expiration(expiration: &[u8]) -> Result<(), Error> {
    let text = String::from_utf8_lossy(expiration);
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let leftover = unsigned.trim_start_matches(|c: char| c.is_ascii_digit());
    let reason = match text.parse::<i64>() {
        Ok(0..=MAX_TTL_MS) => return Ok(()),
        _ if leftover.len() == unsigned.len() => "no_integer".into(),
        _ if !leftover.is_empty() => format!("{{leftover_string,\"{leftover}\"}}"),
        _ if text.starts_with('-') => format!("{{value_negative,{text}}}"),
        _ => format!("{{value_too_large,{text}}}"),
    };
    Err(Error::precondition(format_args!("invalid expiration '{text}': {reason}")))
}

#[inline(always)]
pub fn needs_rewrite(properties: &Properties<'_>) -> bool {
    let is_copy_header = |(name, _): (&[u8], Value<'_>)| matches!(name, b"CC" | b"BCC");
    properties.headers.is_some_and(|headers| headers.entries().any(is_copy_header))
        || properties.reply_to == Some(REPLY_TO.as_bytes())
}

/// Moves the keys of `CC` and `BCC` into the annotations, and puts in the channel's address for direct
/// reply-to. `publish` gets the new message, its properties and its further keys.
#[cold]
pub fn rewrite<T>(
    message: &Message<'_>,
    properties: &Properties<'_>,
    reply_address: Option<&str>,
    view: &View<'_>,
    publish: impl FnOnce(&Message<'_>, &Properties<'_>, &[(&[u8], bool)]) -> Result<T, Error>,
) -> Result<T, Error> {
    let mut properties = *properties;
    let mut annotations = Annotations::default();
    // Of several errors, RabbitMQ reports the first in this order.
    let exchange = String::from_utf8_lossy(Address(message.address).split().0);
    check_write(&exchange, view)?;
    if !exchange.is_empty() {
        public_exchange(&exchange, view)?;
    }
    if properties.reply_to == Some(REPLY_TO.as_bytes()) {
        let missing = || Error::precondition("fast reply consumer does not exist");
        properties.reply_to = Some(reply_address.ok_or_else(missing)?.as_bytes());
    }
    properties.expiration.map_or(Ok(()), check_expiration)?;
    for (name, is_blind) in [("CC", false), ("BCC", true)] {
        let Some(value) = properties.headers.and_then(|all| all.get(name)) else { continue };
        let keys = value.as_array().ok_or_else(|| {
            let found = value.type_name();
            Error::precondition(format_args!(
                "invalid message: {{unacceptable_type_in_header,\"{name}\",{found}}}"
            ))
        })?;
        // A routing key has at most 255 bytes, so a longer one could match nothing.
        let keys = keys.filter_map(Value::as_string).filter(|key| key.len() <= 255);
        annotations.keys.extend(keys.map(|key| (key, is_blind)));
    }
    let annotation_bytes = annotations.to_bytes();
    if annotation_bytes.len() > Message::MAX_ANNOTATION_BYTES {
        let max = Message::MAX_ANNOTATION_BYTES;
        return Err(Error::precondition(format_args!("the CC and BCC keys exceed {max} bytes")));
    }
    let headers =
        properties.headers.map(|all| TableBuilder::default().copy(all, |name| name != b"BCC"));
    properties.headers = headers.as_ref().map(TableBuilder::as_table);
    let message = Message {
        format: Format::Amqp091,
        annotations: &annotation_bytes,
        properties: &properties.to_bytes(),
        ..*message
    };
    publish(&message, &properties, &annotations.keys)
}
