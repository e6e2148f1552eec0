//! A way in to the parsers of what nodes send each other, for the fuzzer.

use bytes::Bytes;

use crate::catalog::{Ask, Op, Told};
use crate::net::{self, decode};
use crate::post::Post;
use crate::shards::entry;

pub fn read(input: &[u8]) {
    let bytes = Bytes::copy_from_slice(input);
    if let Ok(Post::Letter(_, letter)) = decode(&bytes) {
        drop(letter.open());
    }
    let _ =
        (decode::<Ask>(&bytes), decode::<Op>(&bytes), decode::<Told>(&bytes), entry::parse(&bytes));
    net::read_any(&bytes);
}
