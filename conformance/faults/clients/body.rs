//! Bodies that say which publish they are.

use crate::history::{Body, Id};

pub fn make(id: Id, size: usize) -> Vec<u8> {
    let name = format!("{id:?} ");
    name.repeat(size.div_ceil(name.len())).into_bytes()
}

/// A sound body repeats its name, so its length identifies it. Any other body gets zero. A hash
/// would be too slow for the gigabytes of a wide fan-out.
pub fn digest(id: Id, bytes: &[u8]) -> u64 {
    if bytes == make(id, bytes.len()) { bytes.len() as u64 } else { 0 }
}

pub fn parse(bytes: &[u8]) -> Option<Body> {
    let name = str::from_utf8(bytes.split(|byte| *byte == b' ').next()?).ok()?;
    let (publisher, number) = name.split_once('/')?;
    let id = Id { publisher: publisher.parse().ok()?, number: number.parse().ok()? };
    Some(Body { id, digest: digest(id, bytes) })
}
