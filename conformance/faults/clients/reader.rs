//! A reader of a stream from its start, which resumes where it lost its connection.

use std::time::Instant;

use anyhow::{Context, Result};
use lapin::options::BasicConsumeOptions;
use lapin::types::AMQPValue;
use lebre_conformance::raw::{Incoming, method};
use lebre_conformance::{integer, table};

use super::{Client, Line, Seat, TURN, body};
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
    fn attend(&mut self, line: &mut Line, seat: &Seat) -> Result<()> {
        let connection = seat.connection;
        let stream = self.stream;
        line.call(&method::prefetch_per_consumer(200))?;
        seat.record(&Event::Subscribed { connection, offset: self.next });
        let flags = BasicConsumeOptions::default();
        let from = integer(self.next.try_into()?);
        line.send(&method::consume_with_arguments(
            stream,
            stream,
            flags,
            &table([(OFFSET, from)]),
        ))?;
        while !seat.is_over() {
            let incoming = line.receive(Instant::now() + TURN)?;
            let Some(incoming) = incoming.filter(|it| it.id != method::BASIC_CONSUME_OK) else {
                continue;
            };
            let offset = offset_of(&incoming).context("a delivery has no offset")?;
            let body = body::parse(&incoming.content.body);
            seat.record(&Event::Read { connection, stream, offset, body });
            seat.worked(stream, Instant::now());
            self.next = offset + 1;
            line.send(&method::ack(incoming.deliver().delivery_tag))?;
        }
        Ok(())
    }
}
