//! What gateways append to the log, and what cursors send back: a byte with the format's number,
//! followed by postcard.

use bytes::Bytes;
use lebre_client_common::Millis;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT: u8 = 1;

/// The requests that came to a gateway together. An entry without requests is a cursor's mark.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    /// A gateway counts up from a random id.
    pub id: u64,
    /// The time by the gateway's clock. Every replica takes this as the present time.
    pub at: Millis,
    /// The routing key for replies.
    pub gateway: String,
    pub requests: Vec<Bytes>,
    /// The replicas were given data here that is not in the log.
    pub is_seed: bool,
}

/// One replica's replies to some of an entry's requests.
#[derive(Debug, Serialize, Deserialize)]
pub struct Replies {
    pub entry: u64,
    pub offset: u64,
    pub replica: String,
    /// The index of the first of those requests.
    pub from: usize,
    pub each: Vec<Reply>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reply {
    /// A hash of what must be the same on every replica, or else [`Reply::NO_DIGEST`].
    pub digest: u64,
    pub bytes: Bytes,
}

impl Reply {
    /// The digest of a reply that tells nothing of the replica's data, and so is compared with no
    /// other.
    pub const NO_DIGEST: u64 = 0;
}

/// A gateway's record, in the log, that the other replicas have outvoted one.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub replica: String,
    /// The offset of the entry to which the replica gave a wrong reply.
    pub offset: u64,
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    // Only a sequence of unknown length can fail, and there is none.
    postcard::to_io(value, vec![FORMAT]).unwrap_or_default()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(bytes.strip_prefix(&[FORMAT])?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_of_the_first_format_is_read() {
        let entry: Entry = decode(b"\x01\x87\x01\x05\x01g\x02\x01a\x02bc\0").unwrap();
        assert_eq!((entry.id, entry.at, &*entry.gateway), (135, 5, "g"));
        assert_eq!(entry.requests, ["a", "bc"]);
    }
}
