//! Frames and fields as bytes. Nothing here checks that they make sense.

use lapin::BasicProperties;
use lapin::protocol::basic::gen_properties;
use lapin::types::FieldTable;
use lapin::types::generation::gen_field_table;

pub const PROTOCOL_HEADER: &[u8] = b"AMQP\x00\x00\x09\x01";

pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;
pub const HEARTBEAT: u8 = 8;

pub const FRAME_END: u8 = 0xCE;
pub const FRAME_OVERHEAD: usize = 8;

/// The property flags of a message that has none.
pub const NO_PROPERTIES: &[u8] = &[0, 0];

#[derive(Debug, PartialEq, Eq)]
pub struct Frame {
    pub kind: u8,
    pub channel: u16,
    pub payload: Vec<u8>,
}

pub fn frame(kind: u8, channel: u16, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &channel.to_be_bytes(), &long_string(payload), &[FRAME_END]].concat()
}

/// A content header frame of the basic class.
pub fn content_header(channel: u16, body_size: usize, properties: &[u8]) -> Vec<u8> {
    let size = (body_size as u64).to_be_bytes();
    frame(HEADER, channel, &[&[0, 60, 0, 0][..], &size, properties].concat())
}

pub fn short_string(bytes: &[u8]) -> Vec<u8> {
    let length = u8::try_from(bytes.len()).expect("a short string is under 256 bytes");
    [&[length], bytes].concat()
}

pub fn long_string(bytes: &[u8]) -> Vec<u8> {
    let length = u32::try_from(bytes.len()).expect("a long string is under 4 GiB");
    [&length.to_be_bytes(), bytes].concat()
}

pub fn field_table(table: &FieldTable) -> Vec<u8> {
    let written = gen_field_table(table)(Vec::new().into());
    written.expect("the table is encodable").write
}

/// A table in the given order, of values that each start with their type letter.
pub fn literal_table(entries: &[(&[u8], &[u8])]) -> Vec<u8> {
    let entries = entries.iter().flat_map(|(key, value)| [&short_string(key), *value].concat());
    long_string(&entries.collect::<Vec<_>>())
}

pub fn properties(properties: &BasicProperties) -> Vec<u8> {
    let written = gen_properties(properties)(Vec::new().into());
    written.expect("the properties are encodable").write
}

/// Properties that consist of a [`literal_table`] of headers.
pub fn literal_headers(entries: &[(&[u8], &[u8])]) -> Vec<u8> {
    [&[0x20, 0][..], &literal_table(entries)].concat()
}
