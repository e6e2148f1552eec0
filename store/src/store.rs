//! The handle through which a node uses its data folder.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::mpsc::{self, Sender, SyncSender};

use lebre_engine::data::{Batch, Loaded, Read};

use crate::backup;
use crate::contents::Contents;
use crate::database::reclaim::{self, ReleaseMemory};
use crate::database::writer::{self, Job};
use crate::database::{Database, reader};
use crate::error::Error;
use crate::folder::Folder;
use crate::threads::JoinOnDrop;

type Work = Box<dyn FnOnce(&Database) -> Result<(), Error> + Send>;
type ReadJob = (Read, Box<dyn FnOnce(Loaded) + Send>);

/// Dropping the store finishes and syncs what was submitted, and releases the folder.
pub struct Store {
    database: Arc<Database>,
    writes: Sender<Job>,
    reads: Sender<ReadJob>,
    releases: SyncSender<ReleaseMemory>,
    /// The threads are dropped last, because they end when the channels above close.
    _threads: [JoinOnDrop; 4],
}

impl Store {
    /// Opens or creates a data folder. If a later write, sync or read fails, `on_failure` is told
    /// and that job never completes: the caller must stop.
    pub fn open(
        path: &Path,
        on_failure: impl Fn(Error) + Clone + Send + 'static,
    ) -> Result<(Self, Contents), Error> {
        let database = Arc::new(Database::open(Folder::open(path)?)?);
        let contents = database.contents()?;
        Ok((Self::start(database, on_failure)?, contents))
    }

    pub(crate) fn start(
        database: Arc<Database>,
        on_failure: impl Fn(Error) + Clone + Send + 'static,
    ) -> Result<Self, Error> {
        let spawn = |name: &str, work: Work| {
            let database = database.clone();
            let on_failure = on_failure.clone();
            JoinOnDrop::spawn(name, move || work(&database).unwrap_or_else(on_failure))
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

    /// Moves the completed writes from the log into tables. Any damage to a table is detected,
    /// whereas damage at the log's end looks like a write that a crash tore.
    pub fn settle(&self) -> Result<(), Error> {
        self.database.flush_durable()
    }

    /// Streams a backup that holds every batch that has completed, for [`restore`](crate::restore).
    /// It blocks this thread and no other. A failure leaves the store as it was.
    pub fn backup(&self, out: impl Write) -> Result<(), Error> {
        backup::write(&self.database, out)
    }
}
