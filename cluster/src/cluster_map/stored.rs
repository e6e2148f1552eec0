//! The cluster map as a record of the catalog: a zero, the tag of its version, and the map.

use std::io;

use bytes::Bytes;

use super::ClusterMap;
use crate::encoding;
use crate::version::{ClusterVersion, Version, VersionRange};

/// A map that was stored without a version begins with its replica count, which is never zero.
const TAGGED: [u8; 1] = [0];

pub fn encode(map: &ClusterMap) -> Bytes {
    [&TAGGED[..], &map.version.current().tag(), &encoding::encode(map)].concat().into()
}

pub fn decode(bytes: &Bytes, known: VersionRange) -> io::Result<ClusterMap> {
    let Some((version, map)) = bytes.strip_prefix(&TAGGED).and_then(Version::split_tag) else {
        let last_field = encoding::encode(&ClusterVersion::default());
        return encoding::decode(&[&bytes[..], &last_field].concat().into());
    };
    known.check_readable("the cluster's data", version).map_err(io::Error::other)?;
    encoding::decode(&bytes.slice_ref(map))
}
