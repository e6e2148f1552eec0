//! A store that is used one call at a time, and things to put in it.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use lebre_engine::data::{
    Batch, Chunk, ChunkBuilder, Loaded, Marks, Message, Query, QueueKey, QueueUpdate, Read, Seq,
    StoredChunk, Tier, Write,
};
use lebre_store::{Contents, Error, Limits, Store};

pub const QUEUE: QueueKey = QueueKey { shard: 3, id: 255 };
pub const TIMEOUT: Duration = Duration::from_mins(1);

pub struct Fixture {
    pub store: Store,
    pub contents: Contents,
    /// What a job brings when it completes, or the failure that came instead.
    sender: Sender<Result<Option<Loaded>, Error>>,
    outcomes: Receiver<Result<Option<Loaded>, Error>>,
}

impl Fixture {
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::open_with(path, Limits::default())
    }

    pub fn open_with(path: &Path, limits: Limits) -> Result<Self, Error> {
        let (sender, outcomes) = mpsc::channel();
        let failures = sender.clone();
        let (store, contents) =
            Store::open_with(path, limits, move |error| drop(failures.send(Err(error))))?;
        Ok(Self { store, contents, sender, outcomes })
    }

    pub fn commit(&self, batch: Batch) {
        let sender = self.sender.clone();
        self.store.write(batch, move || drop(sender.send(Ok(None))));
        self.outcomes.recv_timeout(TIMEOUT).unwrap().unwrap();
    }

    pub fn write(&self, queue: QueueKey, writes: impl IntoIterator<Item = Write>) {
        self.commit(batch(queue, writes, true));
    }

    pub fn query(&self, query: Query) -> Result<Loaded, Error> {
        let sender = self.sender.clone();
        let read = Read { queue: QUEUE, query };
        self.store.read(read, move |loaded| drop(sender.send(Ok(Some(loaded)))));
        self.outcomes.recv_timeout(TIMEOUT).unwrap().map(Option::unwrap)
    }

    /// The chunks that start in `range`.
    pub fn chunks(&self, range: Range<Seq>) -> Result<Vec<StoredChunk>, Error> {
        match self.query(Query::Chunks { range, backwards: false, max_bytes: usize::MAX })? {
            Loaded::Chunks { chunks, .. } => Ok(chunks),
            other => panic!("{other:?} answers another query"),
        }
    }

    /// Where each chunk of [`QUEUE`] starts. Each is checked to be what `put` wrote.
    pub fn firsts(&self) -> Result<Vec<Seq>, Error> {
        let chunks = self.chunks(0..Seq::MAX)?;
        assert!(
            chunks.iter().all(|stored| stored.chunk == chunk(stored.first)),
            "a wrong chunk was served"
        );
        Ok(chunks.iter().map(|stored| stored.first).collect())
    }
}

pub fn batch(queue: QueueKey, writes: impl IntoIterator<Item = Write>, sync: bool) -> Batch {
    let update = QueueUpdate { queue, writes: writes.into_iter().collect() };
    Batch { queues: vec![update], sync, ..Batch::default() }
}

/// A message with no properties set, and no body.
pub fn plain() -> Message<'static> {
    Message { properties: b"\0\0", ..Message::default() }
}

/// Ten messages, whose bodies depend on their numbers.
pub fn chunk(first: Seq) -> Chunk {
    let mut builder = ChunkBuilder::default();
    for seq in first..first + 10 {
        let body = seq.to_be_bytes().repeat(12);
        builder.push(&Message { address: b"\0\x01q", body: &body, ..plain() });
    }
    builder.finish()
}

/// Writes a chunk whose time is its number.
pub fn put(tier: Tier, first: Seq) -> Write {
    Write::PutChunk { tier, first, enqueued_at: first, chunk: chunk(first) }
}

pub fn marks() -> Marks {
    Marks { settled: vec![1..2, 7..10], returned: vec![(0..1, 1), (2..5, u32::MAX)] }
}

pub fn mark(tier: Tier, first: Seq) -> Write {
    Write::PutMarks { tier, first, marks: marks() }
}

/// The files of RocksDB and of the log that have an extension, the fullest last.
pub fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = ["rocksdb", "log"].iter().flat_map(|name| fs::read_dir(folder.join(name)).unwrap());
    let paths = paths.map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect();
    paths.sort_by_key(|path| path.metadata().unwrap().blocks());
    paths
}
