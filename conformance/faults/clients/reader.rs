//! A reader of a stream from its start, which resumes where it lost its connection.

use std::time::Instant;

use anyhow::{Context, Result};
use lapin::options::BasicConsumeOptions;
use lapin::types::AMQPValue;
use lebre_conformance::raw::{Incoming, method};
use lebre_conformance::{integer, table};

use super::{Channel, Client, ClientContext, READ_TIMEOUT, body};
use crate::history::{Event, Queue};

const OFFSET: &str = "x-stream-offset";

pub struct Reader {
    stream: Queue,
    next: u64,
}

impl Reader {
    pub fn new(stream: Queue) -> Self {
        Self { stream, next: 0 }
    }
}

fn offset_of(incoming: &Incoming) -> Option<u64> {
    let properties = incoming.content.parsed_properties();
    let offset = properties.headers().as_ref()?.inner().get(OFFSET);
    offset.and_then(AMQPValue::as_long_long_int)?.try_into().ok()
}

impl Client for Reader {
    fn run(&mut self, channel: &mut Channel, context: &ClientContext) -> Result<()> {
        let connection = context.connection;
        let stream = self.stream;
        channel.call(&method::prefetch_per_consumer(200))?;
        context.record(&Event::Subscribed { connection, offset: self.next });
        let flags = BasicConsumeOptions::default();
        let from = integer(self.next.try_into()?);
        channel.send(&method::consume_with_arguments(
            stream,
            stream,
            flags,
            &table([(OFFSET, from)]),
        ))?;
        while !context.is_over() {
            let incoming = channel.receive(Instant::now() + READ_TIMEOUT)?;
            let Some(incoming) =
                incoming.filter(|incoming| incoming.id != method::BASIC_CONSUME_OK)
            else {
                continue;
            };
            let offset = offset_of(&incoming).context("a delivery has no offset")?;
            let body = body::parse(&incoming.content.body);
            context.record(&Event::Read { connection, stream, offset, body });
            context.worked(stream, Instant::now());
            self.next = offset + 1;
            channel.send(&method::ack(incoming.deliver().delivery_tag))?;
        }
        Ok(())
    }
}
