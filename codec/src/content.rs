//! The frames that carry a message: its method, its header and its body.

use crate::frame::{self, Frame, FrameKind};
use crate::method::BasicDeliver;
use crate::table::Table;
use crate::wire::{Parsed, Reader, SyntaxError, Writer};

/// The only class that has content.
pub const BASIC_CLASS: u16 = 60;
const HEADER_PREFIX_BYTES: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    pub class: u16,
    pub body_size: u64,
    /// Flags and values as on the wire. [`Properties::parse`] validates them.
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Result<Self, SyntaxError> {
        let mut reader = Reader::new(payload);
        let class = reader.short()?;
        let _weight = reader.short()?;
        Ok(Self { class, body_size: reader.longlong()?, properties: reader.rest() })
    }
}

/// Writes the header frame of a message.
#[inline(always)]
pub fn write_header(out: &mut Vec<u8>, channel: u16, properties: &[u8], body_size: usize) {
    let mut start = [0; frame::HEAD_BYTES + HEADER_PREFIX_BYTES];
    let len = HEADER_PREFIX_BYTES + properties.len();
    start[..7].copy_from_slice(&frame::head(FrameKind::Header, channel, len));
    start[7..9].copy_from_slice(&BASIC_CLASS.to_be_bytes());
    start[11..].copy_from_slice(&(body_size as u64).to_be_bytes());
    out.extend_from_slice(&start);
    out.extend_from_slice(properties);
    out.push(frame::END);
}

/// Writes a body in frames of at most `frame_max` bytes. An empty body has none.
#[inline(always)]
pub fn write_body(out: &mut Vec<u8>, channel: u16, body: &[u8], frame_max: usize) {
    for payload in body.chunks(frame_max - frame::OVERHEAD_BYTES) {
        Frame { kind: FrameKind::Body, channel, payload }.write(out);
    }
}

/// An exchange name and a routing key, as the two short strings that publish and deliver share.
/// Keeping them joined lets a message's address be stored and sent with one copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address<'a>(pub &'a [u8]);

impl<'a> Address<'a> {
    /// The address within a payload that parsed as `basic.publish`.
    #[inline]
    pub fn of_publish(payload: &'a [u8]) -> Self {
        Self(payload.get(6..payload.len().saturating_sub(1)).unwrap_or_default())
    }

    /// The bytes of an address.
    pub fn join(exchange: &[u8], routing_key: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut writer = Writer::new(&mut bytes);
        writer.shortstr(exchange);
        writer.shortstr(routing_key);
        bytes
    }

    /// The exchange name and the routing key.
    #[inline]
    pub fn split(self) -> (&'a [u8], &'a [u8]) {
        let mut reader = Reader::new(self.0);
        (reader.shortstr().unwrap_or_default(), reader.shortstr().unwrap_or_default())
    }
}

/// Writes `basic.deliver` for one consumer, from a prefix that is prepared once.
#[derive(Clone, Debug)]
pub struct DeliverWriter {
    channel: u16,
    method_and_consumer_tag: Vec<u8>,
}

impl DeliverWriter {
    pub fn new(channel: u16, consumer_tag: &[u8]) -> Self {
        let mut prefix = Vec::new();
        let mut writer = Writer::new(&mut prefix);
        writer.short(BasicDeliver::ID.class);
        writer.short(BasicDeliver::ID.method);
        writer.shortstr(consumer_tag);
        Self { channel, method_and_consumer_tag: prefix }
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, tag: u64, redelivered: bool, address: Address<'_>) {
        let mut middle = [redelivered.into(); 9];
        middle[..8].copy_from_slice(&tag.to_be_bytes());
        let len = self.method_and_consumer_tag.len() + middle.len() + address.0.len();
        out.extend_from_slice(&frame::head(FrameKind::Method, self.channel, len));
        out.extend_from_slice(&self.method_and_consumer_tag);
        out.extend_from_slice(&middle);
        out.extend_from_slice(address.0);
        out.push(frame::END);
    }
}

macro_rules! properties {
    ($($bit:literal $name:ident: $type:ty = $wire:ident,)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Properties<'a> {
            $(pub $name: Option<$type>,)*
        }

        impl<'a> Properties<'a> {
            #[inline(always)]
            pub fn parse(bytes: &'a [u8]) -> Parsed<Self> {
                let mut reader = Reader::new(bytes);
                let flags = reader.short()?;
                if flags & !($(1 << $bit)|*) != 0 {
                    return Err(SyntaxError::UnknownProperties);
                }
                let mut properties = Self::default();
                $(if flags & 1 << $bit != 0 {
                    properties.$name = Some(reader.$wire()?);
                })*
                reader.finish()?;
                Ok(properties)
            }

            pub fn to_bytes(&self) -> Vec<u8> {
                let mut bytes = Vec::new();
                self.write(&mut bytes);
                bytes
            }

            pub fn write(&self, out: &mut Vec<u8>) {
                let mut writer = Writer::new(out);
                writer.short($(u16::from(self.$name.is_some()) << $bit)|*);
                $(if let Some(value) = self.$name {
                    writer.$wire(value);
                })*
            }
        }
    };
}

properties! {
    15 content_type: &'a [u8] = shortstr,
    14 content_encoding: &'a [u8] = shortstr,
    13 headers: Table<'a> = table,
    12 delivery_mode: u8 = octet,
    11 priority: u8 = octet,
    10 correlation_id: &'a [u8] = shortstr,
    9 reply_to: &'a [u8] = shortstr,
    8 expiration: &'a [u8] = shortstr,
    7 message_id: &'a [u8] = shortstr,
    6 timestamp: u64 = longlong,
    5 kind: &'a [u8] = shortstr,
    4 user_id: &'a [u8] = shortstr,
    3 app_id: &'a [u8] = shortstr,
    2 cluster_id: &'a [u8] = shortstr,
}

impl Properties<'_> {
    pub fn is_persistent(&self) -> bool {
        self.delivery_mode == Some(2)
    }
}
