//! Writing messages as frames.

use lebre_codec::content::{self, Address, DeliverWriter};
use lebre_codec::method::{BasicGetOk, BasicReturn};
use lebre_codec::{FrameKind, Properties, ReplyCode, TableBuilder, frame};
use lebre_engine::client::Output;
use lebre_engine::data::{Chunk, Format, Message};
use lebre_engine::message;
use lebre_engine::rpc::{DeliveryHeader, Run};

/// A body of this size is not copied: every connection that it goes to shares it.
const SHARED_BODY_BYTES: usize = 16 * 1024;

#[derive(Debug)]
pub struct MessageWriter {
    frame_max: usize,
    /// These buffers are reused for the messages that get a header at delivery.
    headers: TableBuilder,
    properties: Vec<u8>,
}

/// Counts on the wire are 32 bits wide.
pub fn wire_count(count: u64) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}

impl MessageWriter {
    pub fn new(frame_max: usize) -> Self {
        Self { frame_max, headers: TableBuilder::default(), properties: Vec::new() }
    }

    #[inline]
    pub fn deliver(
        &mut self,
        output: &mut Output,
        (channel, consumer): (u16, &DeliverWriter),
        first_tag: u64,
        run: &Run,
    ) {
        for (index, message) in (0..).zip(run.messages.messages()) {
            let address = Address(message.address);
            consumer.write(output.frames(), first_tag + index, run.redelivered, address);
            self.delivered_content(output, channel, &message, run, index);
        }
    }

    pub fn get_ok(
        &mut self,
        output: &mut Output,
        channel: u16,
        tag: u64,
        run: &Run,
        remaining: u64,
    ) {
        for message in run.messages.messages() {
            let (exchange, routing_key) = Address(message.address).split();
            let reply = BasicGetOk {
                delivery_tag: tag,
                redelivered: run.redelivered,
                exchange,
                routing_key,
                message_count: wire_count(remaining),
            };
            reply.write(output.frames(), channel);
            self.delivered_content(output, channel, &message, run, 0);
        }
    }

    pub fn return_unroutable(&self, output: &mut Output, channel: u16, chunk: &Chunk) {
        for message in chunk.messages() {
            let (exchange, routing_key) = Address(message.address).split();
            let reply_code = ReplyCode::NoRoute as u16;
            let reply_text = ReplyCode::NoRoute.name().as_bytes();
            BasicReturn { reply_code, reply_text, exchange, routing_key }
                .write(output.frames(), channel);
            self.content(output, channel, &message, chunk);
        }
    }

    /// Writes the header and body of the message at `index` in a run.
    #[inline(always)]
    fn delivered_content(
        &mut self,
        output: &mut Output,
        channel: u16,
        message: &Message<'_>,
        run: &Run,
        index: u64,
    ) {
        let header = match run.header {
            None => return self.content(output, channel, message, &run.messages),
            Some(DeliveryHeader::DeliveryCount(count)) => ("x-delivery-count", count.into()),
            Some(DeliveryHeader::StreamOffset) => {
                ("x-stream-offset", (run.first + index).cast_signed())
            }
        };
        self.content_with_header(output, channel, message, &run.messages, header);
    }

    fn content_with_header(
        &mut self,
        output: &mut Output,
        channel: u16,
        message: &Message<'_>,
        chunk: &Chunk,
        (name, value): (&str, i64),
    ) {
        let old = message::properties(message);
        let others = old.headers.unwrap_or_default();
        let headers = std::mem::take(&mut self.headers).clear();
        self.headers = headers.copy(others, |other| other != name.as_bytes()).integer(name, value);
        self.properties.clear();
        Properties { headers: Some(self.headers.as_table()), ..old }.write(&mut self.properties);
        let message = Message { format: Format::Amqp091, properties: &self.properties, ..*message };
        self.content(output, channel, &message, chunk);
    }

    /// Writes the header and body of a message whose body lies within `chunk`.
    #[inline(always)]
    fn content(&self, output: &mut Output, channel: u16, message: &Message<'_>, chunk: &Chunk) {
        // A message of another protocol would be converted here.
        let Message { format: Format::Amqp091, properties, body, .. } = *message;
        content::write_header(output.frames(), channel, properties, body.len());
        if body.len() >= SHARED_BODY_BYTES {
            self.share_body(output, channel, body, chunk);
        } else {
            content::write_body(output.frames(), channel, body, self.frame_max);
        }
    }

    fn share_body(&self, output: &mut Output, channel: u16, body: &[u8], chunk: &Chunk) {
        for payload in body.chunks(self.frame_max - frame::OVERHEAD_BYTES) {
            output.frames().extend_from_slice(&frame::head(
                FrameKind::Body,
                channel,
                payload.len(),
            ));
            output.share(chunk.bytes().slice_ref(payload));
            output.frames().push(frame::END);
        }
    }
}
