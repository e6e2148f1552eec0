//! Folders, and a state machine that stores each proposal as a message.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use bytes::Bytes;
use futures_lite::future::{self, Boxed};
use futures_lite::{FutureExt, stream};
use lebre_engine::data::records::Record;
use lebre_engine::data::{
    Batch, Chunk, Loaded, Message, Query, QueueKey, QueueUpdate, Read, State, Tier, Write,
};
use lebre_store::Error;
use lebre_store::log::EntryId;
use openraft::EntryPayload;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine};
use tempfile::TempDir;

use crate::ids::{Group, Proposal, ReplicaId};
use crate::storage::convert::{self, Entry};
use crate::storage::{Disk, Identity, Interpreter, Limits, LogStore, StateMachine};

pub const SHARD: Group = Group::Shard(3);
pub const QUEUE: QueueKey = QueueKey { shard: 3, id: 1 };

pub struct Messages(pub QueueKey);

impl Interpreter for Messages {
    fn apply(&mut self, entries: Vec<(u64, Option<Proposal>)>) -> Boxed<io::Result<Vec<Batch>>> {
        let batches = entries
            .into_iter()
            .filter_map(|(index, proposal)| Some(put(self.0, index, &proposal?.0)));
        future::ready(Ok(batches.collect())).boxed()
    }

    fn restore(&mut self, _: Option<u64>, _: Vec<Record>) -> io::Result<()> {
        Ok(())
    }
}

pub fn put(queue: QueueKey, first: u64, body: &[u8]) -> Batch {
    let chunk = Chunk::of(&Message { body, properties: b"\0\0", ..Message::default() });
    let writes = vec![
        Write::PutChunk { tier: Tier::Durable, first, enqueued_at: 0, chunk },
        Write::PutState(State::Schedule { next_serial: first }),
    ];
    Batch { queues: vec![QueueUpdate { queue, writes }], ..Batch::default() }
}

pub fn identity() -> Identity {
    Identity { cluster: 1, node: "a".into(), folder: 2 }
}

/// Opens a folder that flushes only when it is told to.
pub fn open(folder: &Path, may_rebuild: bool) -> Result<Disk, Error> {
    let hour = Duration::from_hours(1);
    let limits = Limits { segment_bytes: 64 * 1024, period: hour, ..Limits::default() };
    Disk::open_with(folder, may_rebuild, limits, u64::MAX, |_| ())
}

pub async fn member() -> (TempDir, Disk) {
    let folder = TempDir::new().unwrap();
    let disk = open(folder.path(), false).unwrap();
    disk.enter(identity()).await.unwrap();
    (folder, disk)
}

pub async fn replica(disk: &Disk, group: Group, id: ReplicaId) -> (LogStore, StateMachine) {
    let shard = convert::group_id(group).0;
    disk.open_replica(group, id, Box::new(Messages(QueueKey { shard, ..QUEUE }))).await.unwrap()
}

pub fn entry(term: u64, index: u64, body: Bytes) -> Entry {
    let log_id = convert::log_id(EntryId { term, node: 1, index });
    Entry { log_id, payload: EntryPayload::Normal(Proposal(body)) }
}

pub async fn apply(machine: &mut StateMachine, entries: Vec<Entry>) {
    machine.apply(stream::iter(entries.into_iter().map(|entry| Ok((entry, None))))).await.unwrap();
}

/// Logs, commits and applies them as the next entries.
pub async fn commit((log, machine): &mut (LogStore, StateMachine), bodies: &[Bytes]) {
    let first = log.get_log_state().await.unwrap().last_log_id.map_or(0, |id| id.index + 1);
    let entries: Vec<_> =
        (first..).zip(bodies).map(|(at, body)| entry(1, at, body.clone())).collect();
    log.blocking_append(entries.clone()).await.unwrap();
    log.save_committed(entries.last().map(|entry| entry.log_id)).await.unwrap();
    apply(machine, entries).await;
}

pub fn bodies(count: u8, bytes: usize) -> Vec<Bytes> {
    (1..=count).map(|number| vec![number; bytes].into()).collect()
}

pub async fn stored(disk: &Disk, queue: QueueKey) -> Vec<Bytes> {
    let (sender, answer) = tokio::sync::oneshot::channel();
    let query = Query::Chunks { range: 0..u64::MAX, backwards: false, max_bytes: usize::MAX };
    disk.store().read(Read { queue, query }, |loaded| drop(sender.send(loaded)));
    let Ok(Loaded::Chunks { chunks, .. }) = answer.await else { panic!("the read failed") };
    let messages = chunks.iter().flat_map(|stored| stored.chunk.messages());
    messages.map(|message| Bytes::copy_from_slice(message.body)).collect()
}

pub fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

/// A copy of a folder that is in use is what a kill would leave.
pub fn copy(folder: &Path) -> TempDir {
    let copy = TempDir::new().unwrap();
    for file in files(folder) {
        let target = copy.path().join(file.strip_prefix(folder).unwrap());
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        // RocksDB deletes the files that it is done with in the background.
        let _ = fs::copy(file, target);
    }
    copy
}
