//! What clients put into frames, and what they make of the frames that come back.

use std::sync::LazyLock;

use lebre_codec::method::{BasicPublish, ConnectionOpen, ConnectionStartOk, ConnectionTuneOk};
use lebre_codec::{
    ContentHeader, Frame, FrameKind, Method, MethodId, PROTOCOL_HEADER, Properties, Table,
    TableBuilder, Value, content,
};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

const FRAME_MAX: u32 = 8192;
const SIZE_BITS: u32 = 17;
const BODY_OFFSETS: u64 = 4093;

/// Bodies are slices of this, so that a misplaced byte shows.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; 2 << SIZE_BITS];
    StdRng::seed_from_u64(0).fill(&mut noise[..]);
    noise
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    pub id: u64,
    pub size: usize,
    pub persistent: bool,
}

/// The properties and headers that queue features look at.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extras {
    pub priority: Option<u8>,
    pub ttl_ms: Option<u64>,
    pub dedup_id: Option<u64>,
    pub delay_ms: Option<i64>,
    pub filter: Option<&'static str>,
}

impl Extras {
    fn headers(self) -> TableBuilder {
        let mut headers = TableBuilder::default();
        if let Some(id) = self.dedup_id {
            headers = headers.string("x-deduplication-header", id.to_string());
        }
        if let Some(delay) = self.delay_ms {
            headers = headers.integer("x-delay", delay);
        }
        if let Some(value) = self.filter {
            headers = headers.string("x-stream-filter-value", value);
        }
        headers
    }
}

impl Message {
    /// Mostly small, and now and then past each size at which the engine changes its ways.
    pub fn random(id: u64, persistent: bool, rng: &mut StdRng) -> Self {
        let size = match rng.random_range(0..100) {
            0 => rng.random_range(8_000..80_000),
            1..10 => rng.random_range(100..2_000),
            10..15 => 0,
            _ => rng.random_range(1..100),
        };
        Self { id, size, persistent }
    }

    pub fn id_in(properties: &Properties<'_>) -> u64 {
        properties.timestamp.unwrap() >> SIZE_BITS
    }

    fn body(self) -> &'static [u8] {
        &NOISE[usize::try_from(self.id % BODY_OFFSETS).unwrap()..][..self.size]
    }

    /// Publishes to one queue, or with `None` to `amq.fanout`.
    pub fn write(self, out: &mut Vec<u8>, channel: u16, queue: Option<&str>) {
        let address = queue.map_or(("amq.fanout", ""), |queue| ("", queue));
        self.write_to(out, channel, address, Extras::default());
    }

    pub fn write_to(self, out: &mut Vec<u8>, channel: u16, address: (&str, &str), extras: Extras) {
        let exchange = address.0.as_bytes();
        let routing_key = address.1.as_bytes();
        let headers = extras.headers();
        let expiration = extras.ttl_ms.map(|ttl| ttl.to_string());
        BasicPublish { exchange, routing_key, ..BasicPublish::default() }.write(out, channel);
        let properties = Properties {
            headers: Some(headers.as_table()).filter(|table| !table.as_bytes().is_empty()),
            priority: extras.priority,
            expiration: expiration.as_ref().map(String::as_bytes),
            delivery_mode: Some(1 + u8::from(self.persistent)),
            timestamp: Some(self.id << SIZE_BITS | self.size as u64),
            ..Properties::default()
        };
        content::write_header(out, channel, &properties.to_bytes(), self.size);
        content::write_body(out, channel, self.body(), FRAME_MAX as usize);
    }

    /// Reads a header and a body once they are all there, and checks that they are intact.
    fn read<'a>(rest: &mut &'a [u8], channel: u16) -> Option<(Self, Table<'a>)> {
        let mut next = |kind| {
            let frame = next_frame(rest)?;
            assert_eq!((frame.kind, frame.channel), (kind, channel));
            Some(frame.payload)
        };
        let header = ContentHeader::parse(next(FrameKind::Header)?).unwrap();
        let properties = Properties::parse(header.properties).unwrap();
        let stamp = properties.timestamp.unwrap();
        let size = usize::try_from(stamp % (1 << SIZE_BITS)).unwrap();
        assert_eq!(header.body_size, size as u64);
        let message = Self { id: stamp >> SIZE_BITS, size, persistent: properties.is_persistent() };
        let mut expected = message.body();
        while !expected.is_empty() {
            expected = expected.strip_prefix(next(FrameKind::Body)?).expect("an intact body");
        }
        Some((message, properties.headers.unwrap_or_default()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    /// Empty for a get.
    pub consumer: String,
    pub tag: u64,
    pub redelivered: bool,
    pub message: Message,
    /// `x-delivery-count`.
    pub returns: Option<u64>,
    pub offset: Option<u64>,
    /// Why it was last dead-lettered.
    pub death: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Delivered(Delivery),
    Got {
        delivery: Delivery,
        remaining: usize,
    },
    Confirmed {
        tag: u64,
        multiple: bool,
    },
    Refused {
        tag: u64,
        multiple: bool,
    },
    Declared {
        messages: usize,
        consumers: usize,
    },
    /// The answer to a purge or a delete.
    Removed(usize),
    Cancelled(String),
    ChannelClosed(u16),
    ConnectionClosed(u16),
    Heartbeat,
    Other(MethodId),
}

impl Event {
    /// The next event and its channel. If it is not all there yet, `rest` is left anywhere.
    pub fn read(rest: &mut &[u8]) -> Option<(u16, Self)> {
        let Frame { kind, channel, payload } = next_frame(rest)?;
        if kind == FrameKind::Heartbeat {
            return Some((channel, Self::Heartbeat));
        }
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
        let mut delivery = |consumer, tag, redelivered| {
            let (message, headers) = Message::read(rest, channel)?;
            let number = |name| headers.get(name)?.as_integer()?.try_into().ok();
            Some(Delivery {
                consumer: text(consumer),
                tag,
                redelivered,
                message,
                returns: number("x-delivery-count"),
                offset: number("x-stream-offset"),
                death: headers.get("x-last-death-reason").and_then(Value::as_string).map(text),
            })
        };
        let event = match Method::parse(payload).unwrap() {
            Method::BasicDeliver(it) => {
                Self::Delivered(delivery(it.consumer_tag, it.delivery_tag, it.redelivered)?)
            }
            Method::BasicGetOk(it) => Self::Got {
                delivery: delivery(b"", it.delivery_tag, it.redelivered)?,
                remaining: it.message_count as usize,
            },
            Method::BasicAck(it) => Self::Confirmed { tag: it.delivery_tag, multiple: it.multiple },
            Method::BasicNack(it) => Self::Refused { tag: it.delivery_tag, multiple: it.multiple },
            Method::QueueDeclareOk(it) => Self::Declared {
                messages: it.message_count as usize,
                consumers: it.consumer_count as usize,
            },
            Method::QueuePurgeOk(it) => Self::Removed(it.message_count as usize),
            Method::QueueDeleteOk(it) => Self::Removed(it.message_count as usize),
            Method::BasicCancel(it) => Self::Cancelled(text(it.consumer_tag)),
            Method::ChannelClose(it) => Self::ChannelClosed(it.reply_code),
            Method::ConnectionClose(it) => Self::ConnectionClosed(it.reply_code),
            other => Self::Other(other.id()),
        };
        Some((channel, event))
    }

    /// The plain `-ok` for a request.
    pub fn ok(request: Method<'_>) -> Self {
        Self::Other(MethodId { method: request.id().method + 1, ..request.id() })
    }
}

fn next_frame<'a>(rest: &mut &'a [u8]) -> Option<Frame<'a>> {
    let frame = Frame::parse(rest, FRAME_MAX as usize - 8).unwrap()?;
    *rest = &rest[frame.wire_len()..];
    Some(frame)
}

/// All that a client sends up to `connection.open`.
pub fn handshake(heartbeat: u16) -> Vec<u8> {
    let mut out = PROTOCOL_HEADER.to_vec();
    let capabilities = TableBuilder::default().bool("consumer_cancel_notify", true);
    let properties = TableBuilder::default().table("capabilities", capabilities.as_table());
    let start = ConnectionStartOk {
        client_properties: properties.as_table(),
        mechanism: b"PLAIN",
        response: b"\0guest\0guest",
        locale: b"en_US",
    };
    start.write(&mut out, 0);
    ConnectionTuneOk { channel_max: 100, frame_max: FRAME_MAX, heartbeat }.write(&mut out, 0);
    ConnectionOpen { virtual_host: b"/", ..ConnectionOpen::default() }.write(&mut out, 0);
    out
}
