//! A blocking AMQP client that leaves the frames of messages to its caller.

mod deliveries;
mod inbox;
mod link;

use std::sync::Arc;
use std::time::{Duration, Instant};

use lebre_codec::method::{
    ChannelOpen, ChannelOpenOk, ConnectionClose, ConnectionCloseOk, ConnectionOpen,
    ConnectionOpenOk, ConnectionStart, ConnectionStartOk, ConnectionTune, ConnectionTuneOk,
};
use lebre_codec::{PROTOCOL_HEADER, ReplyCode, Table, TableBuilder};

pub use self::deliveries::{Arrival, Deliveries};
pub use self::inbox::Inbox;
pub use self::link::Link;
use crate::error::{Error, Result};
use crate::{Broker, printable};

/// The channel that every connection starts with.
pub const CHANNEL: u16 = 1;
const FRAME_MIN_BYTES: u32 = 4096;
const FRAME_MAX_BYTES: u32 = 128 * 1024;

pub struct Connection {
    pub link: Arc<Link>,
    pub inbox: Inbox,
    pub frame_max: usize,
    pub server: Server,
}

/// The product and version that a broker announces.
#[derive(Default)]
pub struct Server {
    pub product: String,
    pub version: String,
}

impl Server {
    fn new(properties: Table<'_>) -> Self {
        let text = |name| properties.get(name)?.as_string().map(printable);
        // lebre gives RabbitMQ's name and version, for the clients that look for them.
        let (product, version) = match text("lebre_version") {
            Some(version) => (Some("lebre".to_owned()), Some(version)),
            None => (text("product"), text("version")),
        };
        Self { product: product.unwrap_or_default(), version: version.unwrap_or_default() }
    }
}

impl Connection {
    /// Logs in and opens [`CHANNEL`].
    pub fn open(broker: &Broker, timeout: Duration) -> Result<Self> {
        let link = Arc::new(Link::connect(&broker.address, timeout)?);
        let mut connection =
            Self { link, inbox: Inbox::new(), frame_max: 0, server: Server::default() };
        connection.log_in(broker)?;
        connection.tune()?;
        let open = ConnectionOpen { virtual_host: &broker.vhost, ..Default::default() };
        connection.call(|out| open.write(out, 0), ConnectionOpenOk::parse)?;
        connection.open_channel(CHANNEL)?;
        Ok(connection)
    }

    fn log_in(&mut self, broker: &Broker) -> Result<()> {
        self.server = self.call(
            |out| out.extend(PROTOCOL_HEADER),
            |reply| ConnectionStart::parse(reply).map(|start| Server::new(start.server_properties)),
        )?;
        let capabilities = TableBuilder::default()
            .bool("authentication_failure_close", true)
            .bool("basic.nack", true)
            .bool("connection.blocked", true)
            .bool("consumer_cancel_notify", true)
            .bool("publisher_confirms", true);
        let properties = TableBuilder::default()
            .string("product", "lebre-perf")
            .table("capabilities", capabilities.as_table());
        let start_ok = ConnectionStartOk {
            client_properties: properties.as_table(),
            mechanism: b"PLAIN",
            response: &[&[][..], &broker.user, &broker.password].join(&0),
            locale: b"en_US",
        };
        self.request(|out| start_ok.write(out, 0))
    }

    /// Turns heartbeats off: they would need a clock in every loop, and a stall is noticed anyway.
    fn tune(&mut self) -> Result<()> {
        let offer = self.reply(ConnectionTune::parse)?;
        let frame_max = match offer.frame_max {
            0 => FRAME_MAX_BYTES,
            offered => offered.clamp(FRAME_MIN_BYTES, FRAME_MAX_BYTES),
        };
        self.frame_max = frame_max as usize;
        let tune_ok = ConnectionTuneOk { channel_max: offer.channel_max, frame_max, heartbeat: 0 };
        self.request(|out| tune_ok.write(out, 0))
    }

    pub fn open_channel(&mut self, channel: u16) -> Result<()> {
        self.call(|out| ChannelOpen {}.write(out, channel), ChannelOpenOk::parse).map(drop)
    }

    /// Sends what `write` appends, and waits for the method that `parse` accepts.
    pub fn call<T>(
        &mut self,
        write: impl FnOnce(&mut Vec<u8>),
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<T> {
        self.request(write)?;
        self.reply(parse)
    }

    pub fn request(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        let mut frames = Vec::new();
        write(&mut frames);
        self.send(&frames)
    }

    /// A write fails once the broker has hung up, and its reason may still be waiting to be read.
    pub fn send(&mut self, frames: &[u8]) -> Result<()> {
        self.link.send(frames).map_err(|error| match error {
            Error::Disconnected(_) => self.closing_words().unwrap_or(error),
            _ => error,
        })
    }

    fn closing_words(&mut self) -> Option<Error> {
        loop {
            while let Some(frame) = self.inbox.next_frame().ok()? {
                if let Err(closed @ Error::Closed { .. }) = self.link.handle_unsolicited(frame) {
                    return Some(closed);
                }
            }
            self.inbox.fill(&self.link).ok()?;
        }
    }

    fn reply<T>(&mut self, parse: impl Fn(&[u8]) -> Option<T>) -> Result<T> {
        // The socket's timeout alone would let a stream of heartbeats prolong this wait for ever.
        let asked = Instant::now();
        loop {
            if let Some(reply) = self.inbox.take_reply(&self.link, &parse)? {
                return Ok(reply);
            }
            if asked.elapsed() > self.link.timeout {
                return Err(Error::NoAnswer(self.link.timeout));
            }
            self.inbox.fill(&self.link)?;
        }
    }

    pub fn close(&mut self) -> Result<()> {
        let close = ConnectionClose { reply_code: ReplyCode::Success as u16, ..Default::default() };
        self.call(|out| close.write(out, 0), ConnectionCloseOk::parse).map(drop)
    }
}
