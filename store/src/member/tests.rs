//! What a crash in the middle of founding, installing or dropping leaves behind.

use std::fs;
use std::path::Path;

use bytes::Bytes;
use lebre_engine::data::records::{CatalogWrite, Record};
use lebre_engine::data::{Batch, Chunk, Message, QueueKey, QueueUpdate, State, Tier, Write};
use tempfile::TempDir;

use super::identity::{Founding, IdentityFile};
use super::install::{self, Plan};
use super::pages::{LABEL, Pager};
use super::{
    Applied, INCOMING, Identity, LOG, Member, Origin, SnapshotReader, SnapshotWriter,
    StagedSnapshot, data,
};
use crate::log::{EntryId, GroupId};
use crate::{Limits, format};

const GROUP: GroupId = GroupId(3);

fn open(folder: &Path) -> Member {
    Member::open(folder, false, Limits::default(), |error| panic!("{error}")).unwrap()
}

fn identity() -> Identity {
    Identity { cluster: 1, node: "a".into(), folder: 2 }
}

fn applied(index: u64) -> Applied {
    Applied { id: EntryId { term: 1, node: 1, index }, membership: Bytes::new() }
}

/// A member that has applied up to `index`, and has keys in every family that tell so.
fn filled(index: u64) -> (TempDir, Member) {
    let folder = TempDir::new().unwrap();
    let member = open(folder.path());
    member.enter(identity()).unwrap();
    let chunk = Chunk::of(&Message { body: b"body", properties: b"\0\0", ..Message::default() });
    let writes = vec![
        Write::PutState(State::Schedule { next_serial: index }),
        Write::PutChunk { tier: Tier::Durable, first: index, enqueued_at: 0, chunk },
        Write::PutId { tier: Tier::Durable, id: [1; 16], until: u64::MAX / 4 },
    ];
    let update = QueueUpdate { queue: QueueKey { shard: GROUP.0, id: index }, writes };
    let batch = Batch { queues: vec![update], ..Batch::default() };
    let replica = member.open_replica(GROUP, 1).unwrap().0;
    super::apply(&member, &replica, vec![batch], applied(index), || ()).unwrap();
    member.shared.storage.writeback.write_all().unwrap();
    (folder, member)
}

fn pages(member: &Member) -> Vec<Bytes> {
    let (replica, applied) = member.open_replica(GROUP, 1).unwrap();
    let mut view = SnapshotReader::new(member, &replica, applied.unwrap().id).unwrap();
    std::iter::from_fn(|| view.next_page().unwrap()).collect()
}

fn receive(member: &Member, pages: &[Bytes]) -> Result<StagedSnapshot, crate::Error> {
    let mut writer = SnapshotWriter::new(member, GROUP)?;
    pages.iter().try_for_each(|page| writer.add_page(page))?;
    writer.finish()
}

#[test]
fn an_interrupted_install_is_undone_or_finished() {
    let new = pages(&filled(9).1);
    for steps in 0..4 {
        let (folder, member) = filled(5);
        let old = pages(&member);
        let received = receive(&member, &new).unwrap();
        let plan = Plan { group: GROUP, replica: 1, applied: applied(9), tables: received.tables };
        let snapshot = received.folder.keep();
        if steps > 0 {
            let place = install::commit(&member.shared, &snapshot, &plan).unwrap();
            if steps == 2 {
                data::wipe(&member.shared.storage.database, GROUP).unwrap();
            } else if steps == 3 {
                let copy = folder.path().join("copy");
                fs::create_dir(&copy).unwrap();
                for file in fs::read_dir(&place).unwrap().map(Result::unwrap) {
                    fs::hard_link(file.path(), copy.join(file.file_name())).unwrap();
                }
                install::finish(&member.shared, &place, &plan, &snapshot).unwrap();
                fs::rename(copy, place).unwrap();
            }
        }
        drop(member);
        let member = open(folder.path());
        let (expected, index) = if steps == 0 { (&old, 5) } else { (&new, 9) };
        assert_eq!(&pages(&member), expected, "after {steps} steps");
        data::compact(&member.shared.storage.database, GROUP);
        assert_eq!(&pages(&member), expected, "after {steps} steps");
        assert_eq!(member.log().unwrap().status(GROUP).unwrap().last, Some(applied(index).id));
        assert_eq!(fs::read_dir(folder.path().join(INCOMING)).unwrap().count(), 0);
    }
}

#[test]
fn a_snapshot_with_keys_that_are_not_the_groups_is_refused() {
    let (_folder, member) = filled(5);
    let cases: [&[(u8, &[u8])]; 4] =
        [&[(1, &[0, 4])], &[(7, &[0, 3])], &[(0, b"q\0\x03")], &[(2, &[0, 3]), (1, &[0, 3])]];
    for items in cases {
        let mut pager = Pager::default();
        let mut label = Vec::new();
        format::write_cbor(&mut label, &(GROUP, applied(9).id));
        pager.put_item(LABEL, &[], &label);
        for (family, key) in items {
            pager.put_item(*family, key, b"value");
        }
        assert!(receive(&member, &[pager.take_page()]).is_err());
    }
}

#[test]
fn an_interrupted_founding_is_finished() {
    let folder = TempDir::new().unwrap();
    drop(open(folder.path()));
    // First with nothing done, and then with all but the last step.
    for _ in 0..2 {
        let replicas = vec![(GroupId::CATALOG, 7, applied(1))];
        let catalog = vec![CatalogWrite::Put(Record::NextId(4))];
        let founding = Some(Founding { replicas, catalog });
        IdentityFile { identity: identity(), founding }.save(folder.path()).unwrap();
        fs::create_dir_all(folder.path().join(LOG)).unwrap();
        let member = open(folder.path());
        assert_eq!(member.origin(), Origin::Member(identity()));
        assert_eq!(member.open_replica(GroupId::CATALOG, 7).unwrap().1, Some(applied(1)));
        assert_eq!(member.contents(GroupId::CATALOG).unwrap().catalog, [Record::NextId(4)]);
    }
}

#[test]
fn an_interrupted_drop_is_finished() {
    let (folder, member) = filled(5);
    member.log().unwrap().reset(GROUP, None);
    member.flush().unwrap();
    drop(member);
    assert_eq!(open(folder.path()).contents(GROUP).unwrap().queues, []);
}

#[test]
fn no_durable_family_is_flushed_alone() {
    let (_folder, member) = filled(5);
    let database = &member.shared.storage.database;
    database.flush_family(database.chunks(Tier::Durable)).unwrap();
    assert_eq!(database.db.live_files().unwrap().len(), 3);
}
