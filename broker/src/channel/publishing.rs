//! Publishing a whole message, and confirming it.

use lebre_codec::content::Address;
use lebre_codec::method::{BasicAck, BasicPublish, BasicReturn, ConfirmSelectOk};
use lebre_codec::{Method, Properties, ReplyCode};
use lebre_store::{Chunk, Message, QueueKey};

use super::{Channel, Mode, Step, View, undecodable};
use crate::catalog::arguments::MAX_TTL_MS;
use crate::connection::Shared;
use crate::fault::Fault;
use crate::handoff::ChannelId;
use crate::limits::Limits;
use crate::routing::Route;

#[derive(Debug, Default)]
pub struct Confirms {
    published: u64,
    /// The last publish of the previous round.
    handed_off: u64,
    confirmed: u64,
}

/// Most channels publish many messages to one address.
#[derive(Debug, Default)]
pub struct LastRoute {
    /// Empty unless `route` can be used again.
    address: Vec<u8>,
    catalog_index: u64,
    route: Route,
}

/// How a routed message is to be treated.
#[derive(Clone, Copy, Debug)]
pub struct Flags {
    pub persistent: bool,
    pub mandatory: bool,
}

impl LastRoute {
    #[inline]
    fn update(
        &mut self,
        publish: &BasicPublish<'_>,
        address: &[u8],
        properties: &Properties<'_>,
        view: View<'_>,
    ) -> Result<(), Fault> {
        if self.catalog_index == view.catalog_index && self.address == address {
            return Ok(());
        }
        self.address.clear();
        if publish.exchange.is_empty() {
            self.route.find_by_name(view.vhost, publish.routing_key);
        } else {
            let name = &*String::from_utf8_lossy(publish.exchange);
            let exchange = view.vhost.existing_exchange(name)?;
            if exchange.record.internal {
                let resource = view.vhost.exchange_resource(name);
                return Err(Fault::refused(format_args!("cannot publish to internal {resource}")));
            }
            let headers = properties.headers.unwrap_or_default();
            self.route.find(view.vhost, exchange, publish.routing_key, headers);
        }
        if !self.route.depends_on_headers {
            self.address.extend_from_slice(address);
            self.catalog_index = view.catalog_index;
        }
        Ok(())
    }
}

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
    ) -> Result<(), Fault> {
        if publish.immediate {
            return Err(Fault::not_implemented("immediate=true"));
        }
        check_size(message.body.len() as u64, &shared.limits)?;
        let properties = Properties::parse(message.properties).map_err(undecodable)?;
        self.last_route.update(publish, message.address, &properties, view)?;
        if let Some(expiration) = properties.expiration {
            check_expiration(expiration)?;
        }
        if let Some(claimed) = properties.user_id.filter(|id| *id != shared.user.as_bytes()) {
            return Err(Fault::precondition(format_args!(
                "user_id property set to '{}' but authenticated user was '{}'",
                String::from_utf8_lossy(claimed),
                shared.user
            )));
        }
        let queues = &self.last_route.route.queues;
        let flags = Flags { persistent: properties.is_persistent(), mandatory: publish.mandatory };
        match &mut self.mode {
            Mode::Plain => {}
            Mode::Confirm(confirms) => {
                if confirms.published == confirms.handed_off {
                    shared.confirming.push(self.id.number);
                }
                confirms.published += 1;
            }
            Mode::Transaction(transaction) => {
                return transaction.publish(queues, message, own, flags, shared);
            }
        }
        send(self.id.number, queues, message, own, flags, shared);
        Ok(())
    }

    pub(super) fn select_confirms(
        &mut self,
        no_wait: bool,
        shared: &mut Shared,
    ) -> Result<Step, Fault> {
        match self.mode {
            Mode::Plain => self.mode = Mode::Confirm(Confirms::default()),
            Mode::Confirm(_) => {}
            Mode::Transaction(_) => {
                return Err(Fault::precondition("cannot switch from tx to confirm mode"));
            }
        }
        Ok(self.reply(Method::ConfirmSelectOk(ConfirmSelectOk {}), no_wait, shared))
    }

    /// The channel and its last publish, for `confirm` once the round's hand-offs are done.
    pub fn end_confirm_round(&mut self) -> Option<(ChannelId, u64)> {
        let Mode::Confirm(confirms) = &mut self.mode else { return None };
        confirms.handed_off = confirms.published;
        Some((self.id, confirms.published))
    }

    pub fn confirm(&mut self, last: u64, shared: &mut Shared) {
        if let Mode::Confirm(confirms) = &mut self.mode
            && last > confirms.confirmed
        {
            let ack = BasicAck { delivery_tag: last, multiple: last > confirms.confirmed + 1 };
            ack.write(shared.output.frames(), self.id.number);
            confirms.confirmed = last;
        }
    }
}

/// Sends a message to its queues or, if it has none and is mandatory, back.
#[inline]
pub fn send(
    channel: u16,
    queues: &[QueueKey],
    message: &Message<'_>,
    own: Option<&Chunk>,
    flags: Flags,
    shared: &mut Shared,
) {
    if !queues.is_empty() {
        shared.links.append(queues, message, own, flags.persistent);
    } else if flags.mandatory {
        let (exchange, routing_key) = Address(message.address).split();
        let (reply_code, reply_text) = (ReplyCode::NoRoute as u16, ReplyCode::NoRoute.name());
        let reply_text = reply_text.as_bytes();
        BasicReturn { reply_code, reply_text, exchange, routing_key }
            .write(shared.output.frames(), channel);
        shared.output.content(channel, message, own, shared.frame_max);
    }
}

#[inline]
pub fn check_size(size: u64, limits: &Limits) -> Result<usize, Fault> {
    let max = limits.max_message_bytes.min(Limits::MAX_MESSAGE_BYTES_CEILING);
    usize::try_from(size).ok().filter(|size| *size <= max).ok_or_else(|| {
        let detail = format_args!("message size {size} is larger than configured max size {max}");
        Fault::precondition(detail)
    })
}

fn check_expiration(expiration: &[u8]) -> Result<(), Fault> {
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
    Err(Fault::precondition(format_args!("invalid expiration '{text}': {reason}")))
}
