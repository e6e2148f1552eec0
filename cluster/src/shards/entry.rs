//! A shard's journal batches as a Raft entry: a version, and then the store's form of them.

use std::io;

use futures_lite::future::Boxed;
use lebre_engine::data::Batch;
use lebre_engine::data::records::Record;
use lebre_store::entry;

use crate::ids::Proposal;
use crate::storage::Interpreter;
use crate::version::{Version, VersionRange};

pub fn encode(version: Version, batches: &[Batch]) -> Proposal {
    assert!(
        batches.iter().all(|batch| batch.catalog.is_empty()),
        "a shard's journal never writes to the catalog"
    );
    let mut parts = entry::encode(batches, |_| true);
    parts.insert(0, version.tag().to_vec().into());
    Proposal(parts.concat().into())
}

/// The writes of the entry at `index`.
pub fn decode(index: u64, proposal: &Proposal, known: VersionRange) -> io::Result<Batch> {
    entry::parse(&proposal.body(index, known)?)
        .map_err(|cause| io::Error::other(format!("entry {index} is unreadable: {cause}")))
}

pub struct ShardMachine {
    pub versions: VersionRange,
}

impl Interpreter for ShardMachine {
    fn apply(&mut self, entries: Vec<(u64, Option<Proposal>)>) -> Boxed<io::Result<Vec<Batch>>> {
        let batch = |(index, proposal): (u64, Option<Proposal>)| {
            proposal.map(|proposal| decode(index, &proposal, self.versions))
        };
        Box::pin(std::future::ready(entries.into_iter().filter_map(batch).collect()))
    }

    fn restore(&mut self, _: Option<u64>, _: Vec<Record>) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_of_a_later_version_is_named_even_if_it_would_parse() {
        let proposal = encode(Version(4), &[]);
        assert_eq!(decode(7, &proposal, VersionRange::new(4, 5)).unwrap(), Batch::default());
        let error = decode(7, &proposal, VersionRange::new(3, 3)).unwrap_err().to_string();
        assert!(error.starts_with("entry 7 is in version 4 of the cluster protocol"), "{error}");
    }

    #[test]
    fn an_entry_with_a_bad_chunk_says_what_is_wrong_with_it() {
        // No updates, and one chunk of one byte.
        let proposal = Proposal([&Version(4).tag()[..], &[0, 1, 1, 0]].concat().into());
        let error = decode(7, &proposal, VersionRange::new(4, 4)).unwrap_err().to_string();
        assert_eq!(error, "entry 7 is unreadable: a chunk ends within a message");
    }
}
