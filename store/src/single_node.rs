//! A single node's log, in `log/`. It has one group, whose entries are the batches of all shards and
//! of the catalog.
//!
//! The database's applied index for that group says that the log exists. A new folder has neither,
//! and nor has one of format 1 or 2, a restored backup or a salvage. They get a log when they open.

use std::fs;
use std::path::Path;

use bytes::Bytes;
use lebre_engine::data::Batch;
use rocksdb::{DB, WriteBatch};

use crate::database::Database;
use crate::database::applied::{self, Applied};
use crate::entry;
use crate::error::{Error, FailureHandler};
use crate::files::{self, failed};
use crate::folder::SINGLE_NODE_LOG;
use crate::log::{self, Entry, EntryId, GroupId, Log, Status};
use crate::storage::Limits;
use crate::writeback::{self, Buffer};

const GROUP: GroupId = GroupId::SINGLE_NODE;
/// The log's folder is renamed to this once the database no longer needs it, so that a crash leaves
/// no log that is partly deleted.
const CLOSED: &str = "log.closed";
/// How much of the log a replay reads at once.
const READ_BYTES: usize = 1024 * 1024;

/// Notes in the buffer that it reaches to this entry of the log that has the id `log_id`.
pub fn mark_applied(buffer: &mut Buffer, log_id: u64, id: EntryId) {
    buffer.applied.insert(GROUP, (log_id, Applied { id, membership: Bytes::new() }));
}

/// Opens or makes the log, and brings the database up to its end.
pub fn open(
    folder: &Path,
    database: &Database,
    limits: Limits,
    report: FailureHandler,
) -> Result<Log, Error> {
    if let Some(log) = replay(folder, database, report.clone())? {
        return Ok(log);
    }
    remove(folder, database)?;
    let log = Log::create(&folder.join(SINGLE_NODE_LOG), limits.segment_bytes, report)?;
    let log_id = rand::random();
    log.reset(GROUP, Some(log_id));
    log.align(GROUP, EntryId::default())?;
    log.checkpoint()?;
    let mut buffer = Buffer::default();
    mark_applied(&mut buffer, log_id, EntryId::default());
    writeback::write(database, &buffer.seal())?;
    database.flush_durable()?;
    Ok(log)
}

/// Moves all that the log has into the database, and removes the log. A member does this, as its
/// groups have a log of their own.
pub fn close(folder: &Path, database: &Database, report: FailureHandler) -> Result<(), Error> {
    drop(replay(folder, database, report)?);
    remove(folder, database)
}

/// Removes a log that the database does not need, or finishes doing so.
fn remove(folder: &Path, database: &Database) -> Result<(), Error> {
    let [path, closed] = [SINGLE_NODE_LOG, CLOSED].map(|name| folder.join(name));
    if path.exists() {
        fs::rename(&path, &closed).map_err(failed(&path))?;
        files::sync_folder(folder)?;
    }
    if closed.exists() {
        forget(database)?;
        fs::remove_dir_all(&closed).map_err(failed(&closed))?;
        files::sync_folder(folder)?;
    }
    Ok(())
}

/// Makes the database one that has no log.
pub fn forget(database: &Database) -> Result<(), Error> {
    let mut batch = WriteBatch::default();
    batch.delete(applied::key(GROUP));
    database.write(batch)?;
    database.flush_durable()
}

/// Applies and flushes the entries that the database lacks. Returns the log, if there is one.
fn replay(
    folder: &Path,
    database: &Database,
    report: FailureHandler,
) -> Result<Option<Log>, Error> {
    let Some(mark) = mark(folder, &database.db)? else { return Ok(None) };
    let log = Log::open(&folder.join(SINGLE_NODE_LOG), report)?;
    let status = log.status(GROUP).ok();
    let log_id = mark.0;
    let mut last = applied_up_to(status.as_ref(), mark)?;
    let mut replay = Replay::new(database, log_id, writeback::FULL_BYTES);
    loop {
        let entries = log.read(GROUP, EntryId::next(Some(last))..u64::MAX, READ_BYTES)?.load()?;
        let Some(newest) = entries.last() else { break };
        last = newest.id;
        entries.iter().try_for_each(|entry| replay.add(entry.id, parse(entry)?))?;
    }
    replay.finish()?;
    database.flush_durable()?;
    log.align(GROUP, last)?;
    log.purge(GROUP, last)?;
    Ok(Some(log))
}

/// The id of the log that the database needs, and how far it has applied that.
fn mark(folder: &Path, db: &DB) -> Result<Option<(u64, Applied)>, Error> {
    if folder.join(CLOSED).exists() {
        return Ok(None);
    }
    let mark = applied::all(db)?.remove(&GROUP);
    // Without a mark there can only be a log that was being made, and has never had an entry.
    if mark.is_none()
        && log::exists(&folder.join(SINGLE_NODE_LOG))
        && status(folder)?.and_then(|log| log.last).is_some_and(|last| last.index > 0)
    {
        return Err(Error::Damaged("the database lacks all that its log has had".into()));
    }
    Ok(mark)
}

/// Reads the whole log, and changes nothing.
fn status(folder: &Path) -> Result<Option<Status>, Error> {
    let groups = log::check(&folder.join(SINGLE_NODE_LOG))?;
    Ok(groups.into_iter().find(|(group, _)| *group == GROUP).map(|(_, status)| status))
}

fn applied_up_to(log: Option<&Status>, mark: (u64, Applied)) -> Result<EntryId, Error> {
    let log = log.ok_or_else(|| Error::Damaged("the log has lost its records".into()))?;
    applied::up_to(GROUP, log, Some(mark)).map(Option::unwrap_or_default)
}

fn parse(entry: &Entry) -> Result<Batch, Error> {
    entry::parse(&entry.body).map_err(|cause| {
        Error::Damaged(format!("entry {} of the log is unreadable: {cause}", entry.id.index))
    })
}

/// Checks the log, and changes nothing. Returns whether it may have entries that `db` lacks.
pub fn check(folder: &Path, db: Option<&DB>) -> Result<bool, Error> {
    let Some(db) = db else {
        let has_log = folder.join(SINGLE_NODE_LOG).exists();
        return if has_log { status(folder).map(|_| true) } else { Ok(false) };
    };
    let Some(mark) = mark(folder, db)? else { return Ok(false) };
    let status = status(folder)?;
    let applied = applied_up_to(status.as_ref(), mark)?;
    Ok(status.and_then(|status| status.last).is_some_and(|last| last.index > applied.index))
}

/// Applies every entry that can be read to a `copy` of the folder's database, and returns the damage
/// that it met. Writes do not depend on earlier ones, so the replay goes on past a gap.
pub fn salvage(
    folder: &Path,
    copy: &Database,
    progress: &dyn Fn(usize),
) -> Result<Vec<String>, Error> {
    let entries = match log::salvage(&folder.join(SINGLE_NODE_LOG)) {
        // The check of the folder has reported this damage.
        Err(Error::Damaged(_)) => return Ok(Vec::new()),
        logs => logs?.remove(&GROUP).unwrap_or_default(),
    };
    let mark = applied::all(&copy.db).ok().and_then(|mut groups| groups.remove(&GROUP));
    let mut damage = Vec::new();
    // A copy that has lost its mark may have later entries' chunks, so no delete may cancel out.
    let mut replay = Replay::new(copy, 0, 0);
    for entry in entries.after(mark.map(|(_, applied)| applied.id)) {
        let entry = entry?;
        progress(entry.body.len());
        match parse(&entry) {
            Ok(batch) => replay.add(entry.id, batch)?,
            Err(error) => damage.push(error.into_cause()),
        }
    }
    replay.finish().map(|()| damage)
}

/// Writes entries through a write-back buffer, as a running node does.
struct Replay<'a> {
    database: &'a Database,
    log_id: u64,
    buffer: Buffer,
    full_bytes: usize,
}

impl<'a> Replay<'a> {
    fn new(database: &'a Database, log_id: u64, full_bytes: usize) -> Self {
        Self { database, log_id, buffer: Buffer::default(), full_bytes }
    }

    fn add(&mut self, id: EntryId, batch: Batch) -> Result<(), Error> {
        self.buffer.add(batch);
        mark_applied(&mut self.buffer, self.log_id, id);
        if self.buffer.bytes() >= self.full_bytes {
            writeback::write(self.database, &std::mem::take(&mut self.buffer).seal())?;
        }
        Ok(())
    }

    fn finish(self) -> Result<(), Error> {
        writeback::write(self.database, &self.buffer.seal())
    }
}
