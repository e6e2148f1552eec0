use lebre_engine::data::records::{CatalogWrite, Record};
use lebre_engine::data::{Batch, QueueKey};
use lebre_store::{Error, Store};
use openraft::StorageHelper;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine};
use tempfile::TempDir;

use super::fixture::{self, QUEUE, SHARD, bodies, commit, entry, identity, replica, stored};
use crate::ids::Group;
use crate::storage::Origin;

#[tokio::test]
async fn what_was_not_flushed_is_replayed() {
    let (folder, disk) = fixture::member().await;
    let mut shard = replica(&disk, SHARD, 1).await;
    let bodies = bodies(40, 5000);
    commit(&mut shard, &bodies[..10]).await;
    disk.member.flush().unwrap();
    commit(&mut shard, &bodies[10..]).await;
    let last = shard.1.applied_state().await.unwrap().0.unwrap();
    shard.0.purge(last).await.unwrap();
    shard.0.save_vote(&openraft::Vote::new(1, 1)).await.unwrap();

    let crashed = fixture::copy(folder.path());
    let again = fixture::open(crashed.path(), false).unwrap();
    assert_eq!(stored(&again, QUEUE).await, bodies[..10]);
    let (mut log, mut machine) = replica(&again, SHARD, 1).await;
    StorageHelper::new(&mut log, &mut machine).with_id(1).get_initial_state().await.unwrap();
    assert_eq!(stored(&again, QUEUE).await, bodies);
    assert_eq!(again.states(3).await.unwrap(), disk.states(3).await.unwrap());
}

#[tokio::test]
async fn a_log_that_lags_the_flushed_data_gives_way() {
    let (folder, disk) = fixture::member().await;
    let (mut log, mut machine) = replica(&disk, SHARD, 1).await;
    log.blocking_append((0..5).map(|index| entry(1, index, "lost".into()))).await.unwrap();
    let applied = entry(2, 2, "won".into());
    fixture::apply(&mut machine, vec![applied.clone()]).await;
    drop((log, machine));
    disk.close().await;

    let disk = fixture::open(folder.path(), false).unwrap();
    let state = replica(&disk, SHARD, 1).await.0.get_log_state().await.unwrap();
    assert_eq!([state.last_purged_log_id, state.last_log_id], [Some(applied.log_id); 2]);
}

#[tokio::test]
async fn a_replica_goes_without_its_neighbours() {
    let (folder, disk) = fixture::member().await;
    for shard in 2..=4 {
        commit(&mut replica(&disk, Group::Shard(shard), 1).await, &bodies(3, 10)).await;
    }
    let mut stale = replica(&disk, SHARD, 1).await.1;
    disk.drop_replica(SHARD).await.unwrap();
    let late = futures_lite::stream::iter([Ok((entry(1, 3, "late".into()), None))]);
    assert!(stale.apply(late).await.is_err());
    replica(&disk, Group::Shard(4), 2).await;

    let crashed = fixture::copy(folder.path());
    for disk in [disk, fixture::open(crashed.path(), false).unwrap()] {
        assert_eq!(disk.replicas(), [(Group::Shard(2), 1), (Group::Shard(4), 2)]);
        for (shard, count) in [(2, 3), (3, 0), (4, 0)] {
            assert_eq!(stored(&disk, QueueKey { shard, ..QUEUE }).await.len(), count);
        }
    }
}

#[tokio::test]
async fn a_single_node_founds_a_cluster_and_is_one_no_more() {
    let folder = TempDir::new().unwrap();
    assert_eq!(fixture::open(folder.path(), false).unwrap().origin(), Origin::Empty);
    let catalog = vec![CatalogWrite::Put(Record::NextId(2))];
    let store = Store::open(folder.path(), |_| ()).unwrap().0;
    store.write(Batch { catalog, ..fixture::put(QUEUE, 0, b"old") }, || ());
    drop(store);

    let disk = fixture::open(folder.path(), false).unwrap();
    assert_eq!(disk.origin(), Origin::Standalone);
    assert!(disk.enter(identity()).await.is_err());
    let replicas = vec![(Group::Catalog, 7), (SHARD, 8)];
    disk.found(identity(), replicas.clone(), Vec::new()).await.unwrap();
    assert!(matches!(disk.store().backup(std::io::sink()), Err(Error::Backup(_))));
    disk.close().await;

    assert!(matches!(Store::open(folder.path(), |_| ()), Err(Error::Member(_))));
    let disk = fixture::open(folder.path(), false).unwrap();
    assert_eq!((disk.origin(), disk.replicas()), (Origin::Member(identity()), replicas));
    replica(&disk, SHARD, 8).await;
    assert_eq!(stored(&disk, QUEUE).await, ["old"]);
}
