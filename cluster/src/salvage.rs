//! What the salvage of a member's folder needs to know of a cluster's entries and its map.

use bytes::Bytes;
use lebre_engine::data::Batch;
use lebre_engine::data::records::{CatalogWrite, Name, Record};
use lebre_store::log::Entry;
use lebre_store::member::EntryReader;

use crate::catalog::machine;
use crate::cluster_map::ClusterMap;
use crate::ids::Group;
use crate::shards::entry;
use crate::storage;
use crate::version::VersionRange;

/// Reads entries as a running replica does.
pub struct ClusterEntries;

impl EntryReader for ClusterEntries {
    fn shard_writes(&self, entry: Entry) -> Result<Batch, String> {
        match storage::proposal(entry).map_err(|error| error.to_string())? {
            (index, Some(proposal)) => entry::decode(index, &proposal, VersionRange::THIS_BUILD)
                .map_err(|error| error.to_string()),
            (_, None) => Ok(Batch::default()),
        }
    }

    fn catalog_writes(
        &self,
        records: Vec<Record>,
        index: u64,
        entries: Vec<Entry>,
    ) -> Result<Vec<CatalogWrite>, String> {
        let proposals = entries.into_iter().map(storage::proposal).collect::<Result<_, _>>();
        let writes = proposals.and_then(|proposals| machine::replay(records, index, proposals));
        writes.map_err(|error| error.to_string())
    }
}

/// The nodes to which a stored cluster map gives a replica of the shard.
pub fn replica_nodes(cluster_map: &Bytes, shard: u16) -> Vec<Name> {
    let Ok(cluster_map) = ClusterMap::from_stored(cluster_map, VersionRange::THIS_BUILD) else {
        return Vec::new();
    };
    let has_replica = |node: &&Name| cluster_map.replica(Group::Shard(shard), node).is_some();
    cluster_map.nodes.keys().filter(has_replica).cloned().collect()
}
