//! Bodies that say which publish they are.

use std::hash::{DefaultHasher, Hasher};

use crate::history::{Body, Id};

pub fn make(id: Id, size: usize) -> Vec<u8> {
    let name = format!("{id:?} ");
    name.repeat(size.div_ceil(name.len())).into_bytes()
}

pub fn digest(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

pub fn parse(bytes: &[u8]) -> Option<Body> {
    let name = str::from_utf8(bytes.split(|byte| *byte == b' ').next()?).ok()?;
    let (publisher, number) = name.split_once('/')?;
    let id = Id { publisher: publisher.parse().ok()?, number: number.parse().ok()? };
    Some(Body { id, digest: digest(bytes) })
}
