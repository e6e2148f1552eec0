use std::io;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_lite::future::{self, Boxed};
use futures_lite::{FutureExt, StreamExt, stream};
use lebre_engine::data::records::{CatalogWrite, Record};
use lebre_engine::data::{Batch, QueueKey};
use openraft::storage::RaftStateMachine;

use super::fixture::{self, QUEUE, SHARD, bodies, commit, replica, stored};
use crate::ids::{Group, Proposal};
use crate::snapshot::{Pages, SnapshotData};
use crate::storage::Interpreter;

async fn read(snapshot: SnapshotData) -> Vec<Bytes> {
    let SnapshotData::Outgoing(pages) = snapshot else { panic!("it cannot be sent") };
    pages.pages.try_collect().await.unwrap()
}

fn arriving(pages: Vec<Bytes>) -> Pages {
    Pages { estimated_bytes: 0, pages: stream::iter(pages).map(Ok).boxed() }
}

#[tokio::test]
async fn a_snapshot_replaces_a_shard_as_of_when_it_was_taken() {
    let (_from, source) = fixture::member().await;
    let (folder, target) = fixture::member().await;
    let sent = [bodies(30, 50_000), bodies(1, 3_000_000)].concat();
    let mut leader = replica(&source, SHARD, 1).await;
    commit(&mut leader, &sent).await;
    commit(&mut replica(&source, Group::Shard(4), 1).await, &bodies(1, 10)).await;
    let snapshot = leader.1.get_current_snapshot().await.unwrap().unwrap();
    commit(&mut leader, &bodies(1, 10)).await;
    let pages = read(snapshot.snapshot).await;
    assert!(pages.len() > 4 && pages.iter().all(|page| page.len() < 1_100_000));

    let mut follower = replica(&target, SHARD, 2).await;
    commit(&mut follower, &bodies(3, 10)).await;
    commit(&mut replica(&target, Group::Shard(2), 2).await, &bodies(2, 10)).await;
    let staged = target.stage(SHARD, arriving(pages)).await.unwrap();
    follower.1.install_snapshot(&snapshot.meta, staged).await.unwrap();

    let crashed = fixture::copy(folder.path());
    for disk in [target, fixture::open(crashed.path(), false).unwrap()] {
        assert!(stored(&disk, QUEUE).await == sent);
        assert_eq!(stored(&disk, QueueKey { shard: 2, ..QUEUE }).await.len(), 2);
        assert_eq!(disk.states(4).await.unwrap(), []);
        let applied = replica(&disk, SHARD, 2).await.1.applied_state().await.unwrap().0;
        assert_eq!(applied, snapshot.meta.last_log_id);
    }
}

#[tokio::test]
async fn a_snapshot_that_is_not_whole_is_refused_and_removed() {
    let (folder, disk) = fixture::member().await;
    let mut leader = replica(&disk, SHARD, 1).await;
    commit(&mut leader, &bodies(50, 50_000)).await;
    let pages = read(leader.1.get_current_snapshot().await.unwrap().unwrap().snapshot).await;
    let mut flipped = pages[1].to_vec();
    flipped[999] ^= 1;
    let pages = [pages, vec![flipped.into(), Bytes::new()]].concat();
    let pick =
        |order: &[usize]| arriving(order.iter().map(|number| pages[*number].clone()).collect());
    for order in [&[][..], &[0, 1], &[0, 2], &[1, 0, 2], &[0, 3, 2], &[0, 4], &[0, 1, 2, 2]] {
        assert!(disk.stage(SHARD, pick(order)).await.is_err(), "{order:?}");
    }
    assert!(disk.stage(Group::Catalog, pick(&[0, 1, 2])).await.is_err());
    drop(disk.stage(SHARD, pick(&[0, 1, 2])).await.unwrap());
    assert!(fixture::files(&folder.path().join("incoming")).is_empty());
}

#[tokio::test]
async fn a_snapshot_that_the_disk_has_no_room_for_is_refused_before_it_is_written() {
    let (_folder, disk) = fixture::member().await;
    let mut leader = replica(&disk, SHARD, 1).await;
    commit(&mut leader, &bodies(1, 10)).await;
    let pages = read(leader.1.get_current_snapshot().await.unwrap().unwrap().snapshot).await;
    let huge = Pages { estimated_bytes: 1 << 60, ..arriving(pages.clone()) };
    let refusal = disk.stage(SHARD, huge).await.err().expect("the snapshot is refused");
    assert!(refusal.to_string().contains("MB of disk"), "{refusal}");
    assert!(matches!(disk.take_shortfalls()[..], [(SHARD, bytes)] if bytes > 1 << 59));
    assert!(disk.stage(SHARD, arriving(pages)).await.is_ok());
}

type Restored = (Option<u64>, Vec<Record>);

#[derive(Clone, Default)]
struct Catalog(Arc<Mutex<Vec<Restored>>>);

impl Interpreter for Catalog {
    fn apply(&mut self, _: Vec<(u64, Option<Proposal>)>) -> Boxed<io::Result<Vec<Batch>>> {
        future::ready(Ok(Vec::new())).boxed()
    }

    fn restore(&mut self, index: Option<u64>, catalog: Vec<Record>) -> io::Result<()> {
        self.0.lock().unwrap().push((index, catalog));
        Ok(())
    }
}

#[tokio::test]
async fn the_catalog_is_restored_from_a_snapshot() {
    let from = tempfile::TempDir::new().unwrap();
    let source = fixture::open(from.path(), false).unwrap();
    let writes = vec![CatalogWrite::Put(Record::NextId(9))];
    source.found(fixture::identity(), vec![(Group::Catalog, 1)], writes).await.unwrap();
    let mut leader = replica(&source, Group::Catalog, 1).await.1;
    let snapshot = leader.get_current_snapshot().await.unwrap().unwrap();

    let (_to, target) = fixture::member().await;
    let catalog = Catalog::default();
    let opened = target.open_replica(Group::Catalog, 2, Box::new(catalog.clone())).await;
    opened.unwrap().1.install_snapshot(&snapshot.meta, snapshot.snapshot).await.unwrap();
    assert_eq!(*catalog.0.lock().unwrap(), [(None, vec![]), (Some(1), vec![Record::NextId(9)])]);
}
