//! Publishing a whole message.

use lebre_codec::content::Address;
use lebre_codec::method::{BasicPublish, BasicReturn};
use lebre_codec::{Properties, ReplyCode, TableBuilder, Value};

use super::last_route::{check_write, open_exchange};
use super::{Channel, Mode, View, undecodable};
use crate::bindings::{Envelope, REPLY_TO};
use crate::catalog::arguments::MAX_TTL_MS;
use crate::connection::Shared;
use crate::connection::links::Publication;
use crate::data::{Chunk, Message, QueueKey};
use crate::error::Error;
use crate::limits::Limits;
use crate::message::Annotations;
use crate::routing::Route;
use crate::rpc::ChunkFlags;

impl Channel {
    /// `own` is the chunk that holds the message alone, if there is one.
    #[inline]
    pub fn publish(
        &mut self,
        publish: &BasicPublish<'_>,
        message: &Message<'_>,
        own: Option<&Chunk>,
        shared: &mut Shared,
        view: View<'_>,
    ) -> Result<(), Error> {
        if publish.immediate {
            return Err(Error::not_implemented("immediate=true"));
        }
        check_size(message.body.len() as u64, &shared.limits)?;
        // Borrowed where it was parsed, because it is large enough for a move to show.
        let parsed = Properties::parse(message.properties);
        let properties = parsed.as_ref().map_err(|error| undecodable(*error))?;
        let has_copies = properties
            .headers
            .is_some_and(|all| all.entries().any(|(name, _)| matches!(name, b"CC" | b"BCC")));
        if has_copies || properties.reply_to == Some(REPLY_TO.as_bytes()) {
            return self.rewrite_and_publish(publish, message, properties, shared, view);
        }
        let envelope = Envelope { key: publish.routing_key, further_keys: &[], properties };
        self.route_and_publish(publish, message, own, &envelope, shared, view)
    }

    /// How many queues the latest publish went to.
    pub fn queues_reached(&self) -> usize {
        self.last_route.route.queues.len()
    }

    /// Moves `CC` and `BCC` into the notes, and puts the channel's address in for direct reply-to.
    #[cold]
    fn rewrite_and_publish(
        &mut self,
        publish: &BasicPublish<'_>,
        message: &Message<'_>,
        properties: &Properties<'_>,
        shared: &mut Shared,
        view: View<'_>,
    ) -> Result<(), Error> {
        let mut properties = *properties;
        let mut annotations = Annotations::default();
        // Of several faults, RabbitMQ reports the first in this order.
        let exchange = String::from_utf8_lossy(publish.exchange);
        check_write(&exchange, shared, view)?;
        if !exchange.is_empty() {
            open_exchange(&exchange, view)?;
        }
        let address = self.reply_address.clone();
        if properties.reply_to == Some(REPLY_TO.as_bytes()) {
            let (_, address) = address
                .as_ref()
                .ok_or_else(|| Error::precondition("fast reply consumer does not exist"))?;
            properties.reply_to = Some(address.as_bytes());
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
            // No routing key is longer.
            let keys = keys.filter_map(Value::as_string).filter(|key| key.len() <= 255);
            annotations.keys.extend(keys.map(|key| (key, is_blind)));
        }
        let annotation_bytes = annotations.to_bytes();
        if annotation_bytes.len() > Message::MAX_ANNOTATION_BYTES {
            let max = Message::MAX_ANNOTATION_BYTES;
            return Err(Error::precondition(format_args!(
                "the CC and BCC keys exceed {max} bytes"
            )));
        }
        let headers =
            properties.headers.map(|all| TableBuilder::default().copy(all, |name| name != b"BCC"));
        properties.headers = headers.as_ref().map(TableBuilder::as_table);
        let message = Message {
            annotations: &annotation_bytes,
            properties: &properties.to_bytes(),
            ..*message
        };
        let envelope = Envelope {
            key: publish.routing_key,
            further_keys: &annotations.keys,
            properties: &properties,
        };
        self.route_and_publish(publish, &message, None, &envelope, shared, view)
    }

    #[inline(always)]
    fn route_and_publish(
        &mut self,
        publish: &BasicPublish<'_>,
        message: &Message<'_>,
        own: Option<&Chunk>,
        envelope: &Envelope<'_>,
        shared: &mut Shared,
        view: View<'_>,
    ) -> Result<(), Error> {
        if !self.last_route.holds_for(message.address, envelope, view) {
            let address = (publish.exchange, message.address);
            self.last_route.update(address, envelope, &mut self.meter, shared, view)?;
        }
        let properties = envelope.properties;
        if let Some(expiration) = properties.expiration {
            check_expiration(expiration)?;
        }
        if let Some(claimed) = properties.user_id {
            check_user_id(claimed, shared)?;
        }
        let Route { queues, is_routed, .. } = &self.last_route.route;
        let must_return = publish.mandatory && !is_routed;
        let flags = ChunkFlags {
            persistent: properties.is_persistent(),
            has_expiring: properties.expiration.is_some(),
        };
        let mut publication = Publication { message, own, flags, number: None };
        match &mut self.mode {
            Mode::Plain => {}
            Mode::Confirm(confirms) => {
                publication.number = Some((self.id, confirms.next(self.id, shared)));
            }
            Mode::Transaction(transaction) => {
                return transaction.publish(queues, &publication, must_return, shared, view);
            }
        }
        self.meter.published(queues.len(), must_return);
        if queues.is_empty() {
            self.meter.note_unroutable(publish.routing_key, must_return);
        }
        send(self.id.number, queues, &publication, must_return, shared);
        Ok(())
    }
}

/// Sends a message to its queues, or back.
#[inline(always)]
pub fn send(
    channel: u16,
    queues: &[QueueKey],
    publication: &Publication<'_>,
    must_return: bool,
    shared: &mut Shared,
) {
    shared.activity.sizes.observe(publication.message.body.len());
    shared.links.append(queues, publication);
    if must_return {
        let Publication { message, own, .. } = *publication;
        let (exchange, routing_key) = Address(message.address).split();
        let reply_code = ReplyCode::NoRoute as u16;
        let reply_text = ReplyCode::NoRoute.name();
        let reply_text = reply_text.as_bytes();
        BasicReturn { reply_code, reply_text, exchange, routing_key }
            .write(shared.output.frames(), channel);
        shared.output.content(channel, message, own, shared.frame_max);
    }
}

#[inline]
pub fn check_size(size: u64, limits: &Limits) -> Result<usize, Error> {
    let max = limits.max_message_bytes.min(Limits::MAX_MESSAGE_BYTES_CEILING);
    usize::try_from(size).ok().filter(|size| *size <= max).ok_or_else(|| {
        let detail = format_args!("message size {size} is larger than configured max size {max}");
        Error::precondition(detail)
    })
}

fn check_user_id(claimed: &[u8], shared: &Shared) -> Result<(), Error> {
    let user = shared.user.as_deref().unwrap_or_default();
    if claimed == user.as_bytes() || shared.may_impersonate {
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
