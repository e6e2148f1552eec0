//! Values as they travel between nodes.

use std::io;

use bytes::Bytes;
use postcard::ser_flavors::Size;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Panics on a type that postcard cannot write, such as one with `#[serde(flatten)]`.
pub fn encode(value: &impl Serialize) -> Bytes {
    // Measuring first means that a large body is copied once, into a buffer with no slack.
    postcard::serialize_with_flavor(value, Size::default())
        .and_then(|size| postcard::to_io(value, Vec::with_capacity(size)))
        .expect("postcard writes every type that nodes exchange")
        .into()
}

pub fn decode<T: DeserializeOwned>(bytes: &Bytes) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(malformed)
}

/// Also gives what follows the value, without copying it.
pub fn decode_front<T: DeserializeOwned>(bytes: &Bytes) -> io::Result<(T, Bytes)> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(malformed)?;
    Ok((value, bytes.slice_ref(rest)))
}

pub fn malformed(what: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("a malformed message: {what}"))
}
