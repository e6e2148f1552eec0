//! One method to send, with its content if it has any.

use lapin::types::FieldTable;

use super::method::Id;
use super::wire;

/// Fits the smallest `frame_max` that every broker accepts.
const BODY_FRAME_BYTES: usize = 8192 - wire::FRAME_OVERHEAD;

#[derive(Clone, Debug)]
#[must_use]
pub struct Request {
    pub(super) id: Id,
    channel: u16,
    fields: Vec<u8>,
    content: Option<(Vec<u8>, Vec<u8>)>,
}

impl Request {
    /// A method with no fields yet: on channel 0 for the connection class, otherwise on channel 1.
    pub fn new(id: Id) -> Self {
        Self { id, channel: u16::from(id.0 != 10), fields: Vec::new(), content: None }
    }

    pub fn on_channel(self, channel: u16) -> Self {
        Self { channel, ..self }
    }

    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.fields.extend_from_slice(bytes);
        self
    }

    pub fn short(self, value: u16) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    pub fn long(self, value: u32) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    pub fn long_long(self, value: u64) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    pub fn short_string(self, text: impl AsRef<[u8]>) -> Self {
        self.bytes(&wire::short_string(text.as_ref()))
    }

    pub fn table(self, table: &FieldTable) -> Self {
        self.bytes(&wire::field_table(table))
    }

    pub fn bits(self, bits: &[bool]) -> Self {
        let packed = bits.iter().rfold(0, |byte, &bit| byte << 1 | u8::from(bit));
        self.bytes(&[packed])
    }

    /// Follows the method with a header of encoded `properties`, and `body`.
    pub fn content(self, properties: &[u8], body: impl AsRef<[u8]>) -> Self {
        let content = Some((properties.to_vec(), body.as_ref().to_vec()));
        Self { content, ..self }
    }

    /// Follows the method with content that has no properties.
    pub fn body(self, body: impl AsRef<[u8]>) -> Self {
        self.content(wire::NO_PROPERTIES, body)
    }

    pub fn encode(&self) -> Vec<u8> {
        let (class, method) = self.id;
        let payload = [&class.to_be_bytes()[..], &method.to_be_bytes(), &self.fields].concat();
        let mut bytes = wire::frame(wire::METHOD, self.channel, &payload);
        if let Some((properties, body)) = &self.content {
            bytes.extend(wire::content_header(self.channel, body.len(), properties));
            for part in body.chunks(BODY_FRAME_BYTES) {
                bytes.extend(wire::frame(wire::BODY, self.channel, part));
            }
        }
        bytes
    }
}
