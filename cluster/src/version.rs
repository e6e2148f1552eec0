//! The versions of what nodes log and send each other, and how nodes agree on one. No I/O.
//!
//! One number covers the layout and the meaning of all that two builds must read alike: Raft
//! entries, snapshots, the cluster map and every message. Each build speaks a range of versions.
//!
//! - A link uses the highest version that both its ends speak.
//! - Entries and snapshots use the *cluster's version*, because any member may come to read them.
//!
//! To change any of those, raise the newest version of [`VersionRange::THIS_BUILD`], and use the new
//! form only where the link or the cluster has that version. A build keeps reading the entries of
//! every earlier version, even one that it no longer speaks, since an idle log keeps them for good.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use lebre_engine::data::records::Name;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version(pub u16);

impl Version {
    /// The version of an entry that was logged without one. Version 2 only added to version 1.
    pub(crate) const UNTAGGED: Self = Self(2);
    /// The first version that nodes negotiate. A cluster that has recorded none has this one.
    pub(crate) const FIRST_NEGOTIATED: Self = Self(3);

    /// Puts the version in front of stored bytes.
    pub(crate) fn tag(self) -> [u8; 2] {
        self.0.to_be_bytes()
    }

    /// Splits what [`Self::tag`] wrote from what follows it.
    pub(crate) fn split_tag(bytes: &[u8]) -> Option<(Self, &[u8])> {
        bytes.split_first_chunk().map(|(tag, rest)| (Self(u16::from_be_bytes(*tag)), rest))
    }
}

impl Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "version {}", self.0)
    }
}

/// The versions that a node speaks, with both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VersionRange {
    pub oldest: Version,
    pub newest: Version,
}

impl Display for VersionRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.oldest == self.newest {
            self.newest.fmt(f)
        } else {
            write!(f, "versions {} to {}", self.oldest.0, self.newest.0)
        }
    }
}

impl VersionRange {
    /// For a rolling upgrade, the range must include the newest version of the release before.
    pub(crate) const THIS_BUILD: Self = Self::new(3, 3);

    pub(crate) const fn new(oldest: u16, newest: u16) -> Self {
        assert!(oldest <= newest, "a range of versions is not empty");
        Self { oldest: Version(oldest), newest: Version(newest) }
    }

    /// The version of this node's link to a peer, or why there can be none. `cluster` is the
    /// highest version that either of the two knows the cluster to have reached.
    pub(crate) fn negotiate(self, peer: Self, cluster: Option<Version>) -> Result<Version, String> {
        let version = self.newest.min(peer.newest);
        if version < self.oldest.max(peer.oldest) {
            let older = if self.newest < peer.newest { "this node" } else { "that node" };
            return Err(format!(
                "it speaks {peer} of the cluster protocol, and this node speaks {self}; \
                 upgrade {older} to a release that shares a version with the other"
            ));
        }
        if let Some(cluster) = cluster {
            self.check_member("this node", cluster)?;
            peer.check_member("that node", cluster)?;
        }
        Ok(version)
    }

    /// Whether a node can work in a cluster of that version.
    fn check_member(self, node: &str, cluster: Version) -> Result<(), String> {
        if cluster > self.newest {
            Err(format!(
                "the cluster has reached {cluster} of its protocol, and {node} speaks only {self}; \
                 upgrade {node}, because a cluster's version never goes down"
            ))
        } else if cluster < self.oldest {
            Err(format!(
                "the cluster is still at {cluster} of its protocol, and {node} speaks only {self}; \
                 first run a release that speaks both on every node"
            ))
        } else {
            Ok(())
        }
    }

    /// Refuses what a later release has written. `what` names it for the operator.
    pub(crate) fn check_readable(self, what: impl Display, version: Version) -> Result<(), String> {
        if version <= self.newest {
            return Ok(());
        }
        Err(format!(
            "{what} is in {version} of the cluster protocol, and this node speaks only {self}; \
             upgrade this node, because a cluster's version never goes down"
        ))
    }
}

/// The cluster's version, and what decides it. The catalog's group keeps this in the cluster map.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterVersion {
    current: Version,
    /// The range that each member last stated.
    stated: BTreeMap<Name, VersionRange>,
}

impl Default for ClusterVersion {
    fn default() -> Self {
        Self::new(Version::FIRST_NEGOTIATED)
    }
}

impl ClusterVersion {
    pub fn new(current: Version) -> Self {
        Self { current, stated: BTreeMap::new() }
    }

    pub fn current(&self) -> Version {
        self.current
    }

    pub fn stated(&self, node: &str) -> Option<VersionRange> {
        self.stated.get(node).copied()
    }

    pub fn state(&mut self, node: &Name, range: VersionRange) {
        self.stated.insert(node.clone(), range);
    }

    /// Rises to the highest version that all of `members` have stated, whether they are up or not.
    /// A member that has stated nothing yet keeps the version where it is.
    pub fn advance<T>(&mut self, members: &BTreeMap<Name, T>) {
        self.stated.retain(|node, _| members.contains_key(node));
        if self.stated.len() == members.len()
            && let Some(common) = self.stated.values().map(|range| range.newest).min()
        {
            self.current = self.current.max(common);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const OLD: VersionRange = VersionRange::new(3, 3);
    const NEW: VersionRange = VersionRange::new(3, 4);
    const NEWEST: VersionRange = VersionRange::new(4, 5);

    fn members(names: &[&str]) -> BTreeMap<Name, &'static str> {
        names.iter().map(|name| ((*name).into(), "an entry")).collect()
    }

    #[test]
    fn a_refusal_says_which_node_to_upgrade() {
        for (own, peer, cluster, advice) in [
            (
                OLD,
                NEWEST,
                None,
                "it speaks versions 4 to 5 of the cluster protocol, and this node speaks version 3; upgrade this node",
            ),
            (NEWEST, OLD, None, "upgrade that node"),
            (
                OLD,
                NEW,
                Some(4),
                "reached version 4 of its protocol, and this node speaks only version 3; upgrade this node",
            ),
            (NEW, OLD, Some(4), "upgrade that node"),
            (
                NEWEST,
                NEW,
                Some(3),
                "still at version 3 of its protocol, and this node speaks only versions 4 to 5; first run",
            ),
        ] {
            let refusal = own.negotiate(peer, cluster.map(Version)).unwrap_err();
            assert!(refusal.contains(advice), "{refusal}");
        }
    }

    #[test]
    fn the_version_waits_for_every_member_and_never_goes_down() {
        let mut version = ClusterVersion::default();
        let mut state = |node: &str, range, names: &[&str]| {
            version.state(&node.into(), range);
            version.advance(&members(names));
            version.current().0
        };
        let all = ["a", "b", "c"];
        assert_eq!(state("a", NEW, &all), 3);
        assert_eq!(state("b", NEW, &all), 3, "c has stated nothing");
        assert_eq!(state("c", OLD, &all), 3);
        assert_eq!(state("a", OLD, &all), 3);
        assert_eq!(state("c", NEW, &all), 3, "a has been rolled back");
        assert_eq!(state("b", NEWEST, &["b", "c"]), 4, "a has been removed");
        assert_eq!(state("c", NEWEST, &all), 4, "a has joined again, and stated nothing");
        assert_eq!(state("a", OLD, &all), 4);
    }

    fn range() -> impl Strategy<Value = VersionRange> {
        (1..6_u16, 0..3_u16).prop_map(|(oldest, more)| VersionRange::new(oldest, oldest + more))
    }

    proptest! {
        #[test]
        fn both_ends_choose_the_highest_version_that_they_share(
            own in range(), peer in range(), cluster in prop::option::of((1..8_u16).prop_map(Version))
        ) {
            let is_shared = |version: &Version| {
                [own, peer].iter().all(|range| (range.oldest..=range.newest).contains(version))
            };
            let highest = (1..8).map(Version).rfind(is_shared);
            let expected = highest.filter(|_| cluster.iter().all(is_shared));
            prop_assert_eq!(own.negotiate(peer, cluster).ok(), expected);
            prop_assert_eq!(peer.negotiate(own, cluster).ok(), expected);
        }
    }
}
