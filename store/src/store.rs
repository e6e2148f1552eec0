//! The handle through which a node uses its data folder.

use std::io::Write;
use std::path::Path;
use std::slice;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender, SyncSender};

use bytes::Bytes;
use lebre_engine::data::{Batch, Loaded, Read};

use crate::contents::Contents;
use crate::database::Database;
use crate::database::reclaim::{self, ReleaseMemory};
use crate::error::{Error, reporter};
use crate::folder::Folder;
use crate::log::{GroupId, Log};
use crate::storage::{Limits, Storage};
use crate::threads::JoinOnDrop;
use crate::{backup, entry, single_node};

type Work = Box<dyn FnOnce(&Storage) -> Result<(), Error> + Send>;
type ReadJob = (Read, Box<dyn FnOnce(Loaded) + Send>);

/// Dropping the store syncs what was submitted, and releases the folder.
pub struct Store {
    /// The id of a single node's log. What a member writes through its store is not logged, since
    /// it belongs to queues that end with the process.
    log_id: Option<u64>,
    reads: Sender<ReadJob>,
    releases: SyncSender<ReleaseMemory>,
    /// The threads are dropped after the channels above, because two of them end when those close.
    threads: Vec<JoinOnDrop>,
    storage: Arc<Storage>,
}

impl Store {
    /// Opens or creates a data folder. If a later write, sync or read fails, `on_failure` is told
    /// and that job never completes: the caller must stop.
    pub fn open(
        path: &Path,
        on_failure: impl Fn(Error) + Send + Sync + 'static,
    ) -> Result<(Self, Contents), Error> {
        Self::open_with(path, Limits::default(), on_failure)
    }

    pub fn open_with(
        path: &Path,
        limits: Limits,
        on_failure: impl Fn(Error) + Send + Sync + 'static,
    ) -> Result<(Self, Contents), Error> {
        let database = Arc::new(Database::open(Folder::open(path)?)?);
        let report = reporter(on_failure);
        let log = single_node::open(path, &database, limits, report.clone())?;
        let log_id = log.status(GroupId::SINGLE_NODE)?.replica;
        let contents = database.contents()?;
        let storage = Storage::new(database, limits, report);
        storage.log.get_or_init(|| log);
        Ok((Self::start(Arc::new(storage), Some(log_id))?, contents))
    }

    pub(crate) fn start(storage: Arc<Storage>, log_id: Option<u64>) -> Result<Self, Error> {
        let (reads, read_jobs) = mpsc::channel::<ReadJob>();
        let read = move |storage: &Storage| {
            read_jobs.iter().try_for_each(|(read, done)| storage.writeback.read(&read).map(done))
        };
        let (releases, requests) = mpsc::sync_channel(1);
        let works: [(&str, Work); 4] = [
            ("lebre-read", Box::new(read)),
            ("lebre-reclaim", Box::new(move |storage| reclaim::run(&storage.database, &requests))),
            ("lebre-apply", Box::new(|storage| storage.writeback.run())),
            ("lebre-upkeep", Box::new(Storage::run_upkeep)),
        ];
        let mut store = Self { log_id, reads, releases, threads: Vec::new(), storage };
        for (name, work) in works {
            let storage = store.storage.clone();
            let run = move || drop(work(&storage).map_err(&*storage.report));
            store.threads.push(JoinOnDrop::spawn(name, run)?);
        }
        Ok(store)
    }

    /// Submits a batch. `done` runs after that of every earlier batch, on this thread or another,
    /// and must not use the store.
    pub fn write(&self, batch: Batch, done: impl FnOnce() + Send + 'static) {
        let writeback = self.storage.writeback.clone();
        let Some((log, log_id)) = self.storage.log.get().zip(self.log_id) else {
            writeback.add(|buffer| buffer.add(batch));
            return writeback.when_there_is_room(Box::new(done));
        };
        let sync = batch.sync;
        if !batch.is_durable() {
            writeback.add(|buffer| buffer.add(batch));
        } else if let Err(error) = self.log_and_apply(log, log_id, batch) {
            return drop((self.storage.report)(error));
        }
        let done = Box::new(move || writeback.when_there_is_room(Box::new(done)));
        if sync { log.request_sync(done) } else { log.follow(done) }
    }

    fn log_and_apply(&self, log: &Log, log_id: u64, batch: Batch) -> Result<(), Error> {
        let parts = entry::encode(slice::from_ref(&batch), lebre_engine::data::Write::is_durable);
        let bytes = parts.iter().map(Bytes::len).sum();
        // The buffer stays locked, so that it gets batches in the order of the log.
        self.storage.writeback.add(|buffer| {
            let id = log.append_gathered(GroupId::SINGLE_NODE, parts)?;
            buffer.add(batch);
            single_node::mark_applied(buffer, log_id, id);
            Ok::<_, Error>(())
        })?;
        self.storage.note_applied(bytes);
        Ok(())
    }

    /// Answers a query. It sees every batch that has completed.
    pub fn read(&self, read: Read, done: impl FnOnce(Loaded) + Send + 'static) {
        // The channel closes only after a failure, which has been reported.
        let _ = self.reads.send((read, Box::new(done)));
    }

    /// Has the memory tables moved to disk, without waiting for that. They otherwise go only when
    /// they are full, and a memory alarm stops the publishes that would fill them.
    pub fn release_memory(&self) {
        // A full channel already holds the same request.
        let _ = self.releases.try_send(ReleaseMemory);
    }

    /// Moves all writes from the log into tables, so that the next start has nothing to replay, and
    /// gives the log's disk space back.
    pub fn settle(&self) -> Result<(), Error> {
        self.storage.settle()
    }

    /// Streams a backup that holds every batch that has completed, for [`restore`](crate::restore).
    /// It blocks this thread and no other. It begins with a flush, whose failure is the store's. Any
    /// later failure leaves the store as it was.
    pub fn backup(&self, out: impl Write) -> Result<(), Error> {
        backup::write(&self.storage, out)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.storage.stop();
    }
}
