//! Publishing a message, whose method, header and body frames may or may not arrive together.

use lebre_codec::content::{Address, BASIC_CLASS};
use lebre_codec::method::BasicPublish;
use lebre_codec::{ContentHeader, Frame, FrameKind, Properties};
use lebre_engine::client::{Client, Publish, View, check_size};
use lebre_engine::data::{Chunk, Format, Message, PartialMessage};

use crate::exception::Exception;

/// The message that `method` begins and what follows it, if `input` has the rest of that message with
/// its body in one frame. That is the usual case, and the message then goes straight to its chunk.
#[inline]
pub fn whole_message<'a>(
    method: Frame<'a>,
    input: &'a [u8],
    frame_max: usize,
) -> Option<(Message<'a>, &'a [u8])> {
    let mut rest = input;
    let mut next = |kind| {
        let frame = Frame::parse(rest, frame_max).ok()??;
        rest = &rest[frame.wire_len()..];
        (frame.kind == kind && frame.channel == method.channel).then_some(frame.payload)
    };
    let ContentHeader { class, body_size, properties } =
        ContentHeader::parse(next(FrameKind::Header)?).ok()?;
    let body = if body_size == 0 { &[] } else { next(FrameKind::Body)? };
    let address = Address::of_publish(method.payload).0;
    let message = Message { format: Format::Amqp091, address, annotations: &[], properties, body };
    (class == BASIC_CLASS && body_size == body.len() as u64).then_some((message, rest))
}

/// `own` is the chunk that holds the message alone, if there is one.
// Within the large frame loop, the compiler stops inlining the small steps of a publish.
#[inline(never)]
pub fn publish(
    channel: u16,
    method: &BasicPublish<'_>,
    message: &Message<'_>,
    own: Option<&Chunk>,
    client: &mut Client,
    view: &View<'_>,
) -> Result<(), Exception> {
    if method.immediate {
        return Err(Exception::not_implemented("immediate=true"));
    }
    // The properties are borrowed where they were parsed, because moving them costs measurable time.
    match &Properties::parse(message.properties) {
        Ok(properties) => {
            let publish = Publish { message, properties, own, is_mandatory: method.mandatory };
            client.publish(channel, &publish, view)?;
            Ok(())
        }
        Err(error) => {
            check_size(message.body.len() as u64, &client.context().options.limits)?;
            Err(Exception::undecodable(*error))
        }
    }
}

/// The room that the message of a header frame needs. It is absent if the message is malformed or too
/// large, and so about to be refused.
pub fn announced_bytes(header: Frame<'_>, max_message_bytes: usize) -> Option<usize> {
    let size = ContentHeader::parse(header.payload).ok().map(|header| header.body_size);
    let size = size.and_then(|size| usize::try_from(size).ok());
    size.filter(|size| *size <= max_message_bytes).map(|size| size + header.payload.len())
}

/// A channel's message that has partly arrived. `method` is the payload of its method frame.
#[derive(Debug)]
pub struct Incoming {
    method: Vec<u8>,
    /// Present once the header has come.
    message: Option<PartialMessage>,
}

impl Incoming {
    pub fn new(method: &[u8]) -> Self {
        Self { method: method.to_vec(), message: None }
    }

    /// Takes the next frame, and returns whether the message is whole.
    pub fn receive(&mut self, frame: Frame<'_>, client: &mut Client) -> Result<bool, Exception> {
        let message = if let Some(message) = &mut self.message {
            if frame.kind != FrameKind::Body || !message.extend(frame.payload) {
                return Err(Exception::expected("content body, got non content body frame"));
            }
            client.ingress().received(frame.payload.len());
            message
        } else {
            self.message.insert(begin(&self.method, frame, client)?)
        };
        Ok(message.missing_bytes() == 0)
    }

    /// Publishes the message, which must be whole.
    pub fn publish(
        self,
        channel: u16,
        client: &mut Client,
        view: &View<'_>,
    ) -> Result<(), Exception> {
        self.release(client);
        let Some((message, method)) = self.message.zip(BasicPublish::parse(&self.method)) else {
            return Ok(());
        };
        let chunk = message.finish();
        for message in chunk.messages() {
            publish(channel, &method, &message, Some(&chunk), client, view)?;
        }
        client.ingress().await_store(chunk.size());
        Ok(())
    }

    /// Gives back the room that the message has taken.
    pub fn release(&self, client: &mut Client) {
        if let Some(message) = &self.message {
            client.ingress().end_message(message.size());
        }
    }
}

/// Checks and reserves a body's size before any of it is buffered.
fn begin(
    method: &[u8],
    frame: Frame<'_>,
    client: &mut Client,
) -> Result<PartialMessage, Exception> {
    if frame.kind != FrameKind::Header {
        return Err(Exception::expected(
            "content header for class 60, got non content header frame",
        ));
    }
    let ContentHeader { class, body_size, properties } = ContentHeader::parse(frame.payload)
        .map_err(|error| Exception::undecodable(error).without_method())?;
    if class != BASIC_CLASS {
        let detail = format_args!("content header for class 60, got one for class {class}");
        return Err(Exception::expected(detail));
    }
    let body_len = check_size(body_size, &client.context().options.limits)?;
    client.ingress().check_own_limit(body_len)?;
    let message = PartialMessage::new(Address::of_publish(method).0, properties, body_len);
    client.ingress().begin_message(message.size());
    Ok(message)
}
