//! The handle through which a node uses its data folder.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::mpsc::{self, Sender, SyncSender};
use std::thread::{self, JoinHandle};

use rocksdb::IteratorMode;

use crate::backup;
use crate::batch::{Batch, QueueKey, State};
use crate::catalog::Record;
use crate::database::Database;
use crate::error::Error;
use crate::folder::Folder;
use crate::format;
use crate::query::{Loaded, Read};
use crate::reader;
use crate::reclaim::{self, ReleaseMemory};
use crate::writer::{self, Job};

/// What start-up reads: everything but messages.
#[derive(Debug, Default)]
pub struct Contents {
    /// Each record comes after those that it refers to.
    pub catalog: Vec<Record>,
    pub queues: Vec<(QueueKey, State)>,
}

type Work = Box<dyn FnOnce(&Database) -> Result<(), Error> + Send>;
type ReadJob = (Read, Box<dyn FnOnce(Loaded) + Send>);

/// Dropping the store finishes and syncs what was submitted, and releases the folder.
pub struct Store {
    database: Arc<Database>,
    writes: Sender<Job>,
    reads: Sender<ReadJob>,
    releases: SyncSender<ReleaseMemory>,
    /// Last, because the threads end when the channels above close.
    _threads: [Joined; 4],
}

/// A thread that is waited for when this is dropped.
pub struct Joined(Option<JoinHandle<()>>);

impl Joined {
    pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<Self, Error> {
        match thread::Builder::new().name(name.into()).spawn(work) {
            Ok(thread) => Ok(Self(Some(thread))),
            Err(error) => Err(Error::Failed(format!("cannot start a thread: {error}"))),
        }
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        self.0.take().map(JoinHandle::join);
    }
}

impl Store {
    /// Opens or creates a data folder. If a later write, sync or read fails, `on_failure` is told
    /// and that job never completes: the caller must stop.
    pub fn open(
        path: &Path,
        on_failure: impl Fn(Error) + Clone + Send + 'static,
    ) -> Result<(Self, Contents), Error> {
        let database = Arc::new(Database::open(Folder::open(path)?)?);
        let contents = read_contents(&database)?;
        Ok((Self::start(database, on_failure)?, contents))
    }

    pub(crate) fn start(
        database: Arc<Database>,
        on_failure: impl Fn(Error) + Clone + Send + 'static,
    ) -> Result<Self, Error> {
        let spawn = |name: &str, work: Work| {
            let database = database.clone();
            let on_failure = on_failure.clone();
            Joined::spawn(name, move || work(&database).unwrap_or_else(on_failure))
        };
        let (writes, jobs) = mpsc::channel();
        let (syncer, groups) = mpsc::channel();
        let (reads, read_jobs) = mpsc::channel::<ReadJob>();
        let syncing = Arc::new(AtomicUsize::new(0));
        let writer_syncing = syncing.clone();
        let write: Work = Box::new(move |db| writer::write(db, &jobs, &syncer, &writer_syncing));
        let sync: Work = Box::new(move |db| writer::sync(db, &groups, &syncing));
        let read: Work = Box::new(move |db| {
            read_jobs.iter().try_for_each(|(read, done)| reader::read(db, &read).map(done))
        });
        let (releases, requests) = mpsc::sync_channel(1);
        let threads = [
            spawn("lebre-write", write)?,
            spawn("lebre-sync", sync)?,
            spawn("lebre-read", read)?,
            spawn("lebre-reclaim", Box::new(move |db| reclaim::run(db, &requests)))?,
        ];
        Ok(Self { database, writes, reads, releases, _threads: threads })
    }

    /// Submits a batch. `done` runs on another thread, after that of every earlier batch.
    pub fn write(&self, batch: Batch, done: impl FnOnce() + Send + 'static) {
        // The channel closes only after a failure, which has been reported.
        let _ = self.writes.send(Job { batch, done: Box::new(done) });
    }

    /// Answers a query. It sees every batch that has completed.
    pub fn read(&self, read: Read, done: impl FnOnce(Loaded) + Send + 'static) {
        let _ = self.reads.send((read, Box::new(done)));
    }

    /// Has the memory tables moved to disk, without waiting for that. They otherwise go only when
    /// they are full, and a memory alarm stops the publishes that would fill them.
    pub fn release_memory(&self) {
        // A full channel already holds the same request.
        let _ = self.releases.try_send(ReleaseMemory);
    }

    /// Moves what has completed from the log into tables. There any damage is found, while the log's
    /// end cannot be told from one that a crash tore.
    pub fn settle(&self) -> Result<(), Error> {
        self.database.flush_durable()
    }

    /// Streams a backup that holds every batch that has completed, for [`restore`](crate::restore).
    /// It blocks this thread and no other. A failure leaves the store as it was.
    pub fn backup(&self, out: impl Write) -> Result<(), Error> {
        backup::write(&self.database, out)
    }
}

impl Contents {
    pub(crate) fn add(&mut self, key: &[u8], value: &[u8]) -> Result<(), Error> {
        let parsed = match key.first() {
            Some(&format::CATALOG_PREFIX) => {
                format::parse_cbor(value).map(|record| self.catalog.push(record))
            }
            Some(&format::STATE_PREFIX) => {
                format::parse_state(key, value).map(|state| self.queues.push(state))
            }
            _ => None,
        };
        parsed.ok_or_else(|| {
            Error::Damaged(format!("the record with key {} is unreadable", key.escape_ascii()))
        })
    }
}

pub fn read_contents(database: &Database) -> Result<Contents, Error> {
    let mut contents = Contents::default();
    for entry in database.db.iterator(IteratorMode::Start) {
        let (key, value) = entry?;
        contents.add(&key, &value)?;
    }
    Ok(contents)
}
