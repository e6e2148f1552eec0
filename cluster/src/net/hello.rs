//! What each side says first, once TLS has shown that it holds the secret.

use std::io;

use bytes::Bytes;
use lebre_engine::data::records::Name;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::tls::Connection;
use crate::encoding::{decode, decode_front, encode};
use crate::version::{Version, VersionRange};

/// The start of the problem that is reported when a peer does not list this node.
pub(crate) const NOT_A_MEMBER: &str = "this node is not a member";

/// Sent after a 16-bit length. Every release must be able to read it, to say why there is no link,
/// so fields are added only at its end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub newest_version: Version,
    pub from: Name,
    pub to: Name,
    /// Drawn at random when the process starts.
    pub incarnation: u64,
    pub cluster: Option<u64>,
    /// Equal on both connections of a link, which pairs them.
    pub attempt: u64,
    pub kind: HelloKind,
    /// This field and the next are missing before version 3.
    pub oldest_version: Version,
    pub cluster_version: Option<Version>,
}

/// What the dialling side wants, or what the other side answers. It is not an enum, so that a hello
/// of a kind from a later version can still be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HelloKind(u8);

impl HelloKind {
    /// Asks to be dialled.
    pub const DIAL_BACK: Self = Self(0);
    pub const URGENT: Self = Self(1);
    pub const BULK: Self = Self(2);
    pub const WELCOME: Self = Self(3);
    /// The rest of the hello shows why.
    pub const MISMATCH: Self = Self(4);
    pub const NOT_A_MEMBER: Self = Self(5);
    pub const NAME_IN_USE: Self = Self(6);
}

impl Hello {
    pub async fn write(&self, connection: &mut Connection) -> io::Result<()> {
        let body = encode(self);
        let length =
            u16::try_from(body.len()).map_err(|_| io::Error::other("a name is too long"))?;
        connection.write_all(&[&length.to_be_bytes(), &body[..]].concat()).await?;
        connection.flush().await
    }

    pub async fn read(connection: &mut Connection) -> io::Result<Self> {
        let mut body = vec![0; connection.read_u16().await?.into()];
        connection.read_exact(&mut body).await?;
        Self::decode(&body.into())
    }

    pub fn decode(bytes: &Bytes) -> io::Result<Self> {
        let (newest, _) = decode_front::<Version>(bytes)?;
        if newest >= Version::FIRST_NEGOTIATED {
            return decode(bytes);
        }
        // A release before version 3 spoke one version, and knew of no cluster version.
        let missing_fields = encode(&(newest, None::<Version>));
        decode(&[&bytes[..], &missing_fields].concat().into())
    }

    pub fn versions(&self) -> VersionRange {
        VersionRange { oldest: self.oldest_version, newest: self.newest_version }
    }

    /// The version of a link to the node that says `theirs`. Both ends arrive at the same.
    pub fn negotiate(&self, theirs: &Self) -> Result<Version, String> {
        self.versions()
            .negotiate(theirs.versions(), self.cluster_version.max(theirs.cluster_version))
    }

    /// Why the node that says this hello cannot link with the one that says `theirs`.
    pub fn mismatch(&self, theirs: &Self) -> Option<String> {
        if theirs.from != self.to {
            Some(format!("the node at that address is named {:?}, not {:?}", theirs.from, self.to))
        } else if theirs.to != self.from {
            Some(format!("it expects a node named {:?} at this node's address", theirs.to))
        } else {
            other_cluster(self.cluster, theirs.cluster).or_else(|| self.negotiate(theirs).err())
        }
    }

    /// What is wrong, if `answer` does not let this hello in.
    pub fn refusal(&self, answer: &Self) -> Option<String> {
        let name = &self.from;
        self.mismatch(answer).or_else(|| match answer.kind {
            HelloKind::WELCOME => None,
            HelloKind::NOT_A_MEMBER => Some(format!(
                "{NOT_A_MEMBER}; run `lebre cluster join {name}=HOST:PORT` on a member"
            )),
            HelloKind::NAME_IN_USE => Some(format!("it is linked to another process named {name}")),
            _ => Some("it refuses this node".to_owned()),
        })
    }
}

pub fn other_cluster(ours: Option<u64>, theirs: Option<u64>) -> Option<String> {
    let (ours, theirs) = ours.zip(theirs).filter(|(ours, theirs)| ours != theirs)?;
    Some(format!("it belongs to a different cluster ({theirs:016x}, and this is {ours:016x})"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_is_fixed_and_may_grow() {
        let hello = Hello {
            newest_version: Version(1),
            from: "a".into(),
            to: "bc".into(),
            incarnation: 300,
            cluster: Some(7),
            attempt: 9,
            kind: HelloKind::BULK,
            oldest_version: Version(1),
            cluster_version: None,
        };
        let bytes = b"\x01\x01a\x02bc\xac\x02\x01\x07\x09\x02";
        assert_eq!(Hello::decode(&bytes[..].into()).unwrap(), hello);

        let hello = Hello {
            newest_version: Version(5),
            oldest_version: Version(3),
            cluster_version: Some(Version(4)),
            ..hello
        };
        let bytes = b"\x05\x01a\x02bc\xac\x02\x01\x07\x09\x02\x03\x01\x04";
        assert_eq!(encode(&hello), bytes[..]);
        assert_eq!(Hello::decode(&[bytes, &b"more"[..]].concat().into()).unwrap(), hello);
    }
}
