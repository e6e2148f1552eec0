//! Publishing for an operator. It goes through a connection of its own, in memory, so that it meets
//! the very checks that a client's publish does.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::mpsc;

use lebre_codec::method::{BasicPublish, ConfirmSelect};
use lebre_codec::{Frame, FrameKind, Method, Properties, ReplyCode, content};
use lebre_engine::Error;
use lebre_engine::channel::check_size;
use lebre_engine::data::records::Name;
use lebre_engine::status::{DropReason, Peer};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use super::Operator;
use crate::node::connection_task;

const FRAME_MAX: usize = 128 * 1024;

/// What became of a message.
#[derive(Debug, Default)]
pub struct Publication {
    pub is_routed: bool,
    /// Whether a client would have had a nack.
    pub is_refused: bool,
    /// The queues that had no room for it.
    pub full: Vec<Name>,
    /// The queues that dropped it, since they had had its deduplication id.
    pub duplicate_in: Vec<Name>,
    /// If there are any such queues, how many others took it.
    pub others: usize,
}

impl Publication {
    /// Whether it was routed, or else the refusal that RabbitMQ's API gives.
    pub fn confirmed(&self) -> Result<bool, Error> {
        if self.is_refused {
            return Err(Error::precondition("Unable to publish message. Check queue limits."));
        }
        Ok(self.is_routed)
    }
}

impl Operator {
    /// Returns once the message has been confirmed or refused.
    pub async fn publish(
        &self,
        exchange: &str,
        routing_key: &str,
        properties: &Properties<'_>,
        body: &[u8],
    ) -> Result<Publication, Error> {
        check_size(body.len() as u64, &self.node.options().limits)?;
        let properties = properties.to_bytes();
        if exchange.len().max(routing_key.len()) > 255 || properties.len() > FRAME_MAX - 64 {
            return Err(Error::precondition(
                "a name takes up to 255 bytes, and properties up to 128 KiB",
            ));
        }
        if let Some(reason) = self.node.alarms().reason() {
            return Err(blocked(reason));
        }
        let mut frames = Vec::with_capacity(body.len() + 1024);
        ConfirmSelect { no_wait: true }.write(&mut frames, 1);
        let exchange = exchange.as_bytes();
        let routing_key = routing_key.as_bytes();
        BasicPublish { exchange, routing_key, mandatory: true, immediate: false }
            .write(&mut frames, 1);
        content::write_header(&mut frames, 1, &properties, body.len());
        content::write_body(&mut frames, 1, body, FRAME_MAX);

        let vhost = self.vhost_in(&self.node.catalog())?.record.clone();
        let principal = self.principal.clone();
        let (mut own_end, far_end) = tokio::io::duplex(FRAME_MAX);
        let nowhere = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let peer = Peer { remote: nowhere, local: nowhere, tls: None };
        let (listener, declines) = mpsc::channel();
        tokio::spawn(connection_task::run(self.node.clone(), far_end, peer, |it| {
            it.entrusted(vhost, principal, FRAME_MAX, listener)
        }));
        own_end.write_all(&frames).await.map_err(|_| Error::stopping())?;
        let mut publication = await_confirm(own_end).await?;
        let catalog = self.node.catalog();
        for (count, decline) in (1..).zip(declines.try_iter()) {
            let list = match decline.reason {
                DropReason::Duplicate => &mut publication.duplicate_in,
                _ => &mut publication.full,
            };
            list.extend(catalog.queue(decline.queue).map(|queue| queue.record.name.clone()));
            publication.others = decline.queues_reached.saturating_sub(count);
        }
        Ok(publication)
    }
}

fn blocked(reason: &str) -> Error {
    Error::precondition(format_args!("publishing is blocked: the broker is {reason}"))
}

async fn await_confirm(mut socket: DuplexStream) -> Result<Publication, Error> {
    let mut input = Vec::new();
    let mut is_routed = true;
    while let Ok(1..) = socket.read_buf(&mut input).await {
        while let Ok(Some(frame)) = Frame::parse(&input, FRAME_MAX) {
            match Method::parse(frame.payload).ok().filter(|_| frame.kind == FrameKind::Method) {
                Some(Method::BasicReturn(_)) => is_routed = false,
                Some(answer @ (Method::BasicAck(_) | Method::BasicNack(_))) => {
                    let is_refused = matches!(answer, Method::BasicNack(_));
                    return Ok(Publication { is_routed, is_refused, ..Publication::default() });
                }
                Some(Method::ChannelClose(close)) => {
                    return Err(refusal(close.reply_code, close.reply_text));
                }
                Some(Method::ConnectionClose(close)) => {
                    return Err(refusal(close.reply_code, close.reply_text));
                }
                _ => {}
            }
            input.drain(..frame.wire_len());
        }
    }
    Err(Error::stopping())
}

fn refusal(code: u16, text: &[u8]) -> Error {
    let codes = [ReplyCode::AccessRefused, ReplyCode::NotFound, ReplyCode::ConnectionForced];
    let code =
        codes.into_iter().find(|it| *it as u16 == code).unwrap_or(ReplyCode::PreconditionFailed);
    let text = String::from_utf8_lossy(text);
    Error::new(code, text.split_once(" - ").map_or(&*text, |(_, detail)| detail))
}
