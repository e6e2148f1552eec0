//! An entry point for the fuzzer, to the parsers of what nodes send each other.

use bytes::Bytes;

use crate::catalog::{LeaderRequest, LeaderResponse, Op};
use crate::encoding::decode;
use crate::messages::PeerMessage;
use crate::net;
use crate::raft::wire::{Appended, Request, Target, decode_append};

pub fn read(input: &[u8]) {
    let bytes = Bytes::copy_from_slice(input);
    if let Ok(PeerMessage::Shard(_, message)) = decode(&bytes) {
        drop(message.unpack());
    }
    let _ =
        (decode::<LeaderRequest>(&bytes), decode::<Op>(&bytes), decode::<LeaderResponse>(&bytes));
    let _ = (decode::<(Target, Request)>(&bytes), decode_append(&bytes));
    let _ = decode(&bytes).map(Appended::into_result);
    net::read_any(&bytes);
}
