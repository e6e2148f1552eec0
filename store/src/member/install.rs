//! Replacing a group's data with a snapshot.
//!
//! Moving the snapshot's folder into `installing/` commits the install. Before that the old data is
//! whole. After it, the steps can be repeated from the top until the folder has left `installing/`
//! again.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rocksdb::{IngestExternalFileOptions, WriteBatch};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::data;
use super::{INCOMING, INSTALLING, Member, Replica, Shared};
use crate::database::Database;
use crate::database::applied::{self, Applied};
use crate::error::Error;
use crate::files::{self, failed, needed};
use crate::log::{EntryId, GroupId};

const PLAN: &str = "PLAN";

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub group: GroupId,
    pub replica: u64,
    pub applied: Applied,
    /// The family of each table file.
    pub tables: Vec<u8>,
}

/// A snapshot that has arrived whole. Its files are removed on drop.
pub struct StagedSnapshot {
    pub(super) group: GroupId,
    pub(super) applied: EntryId,
    /// The family of each table file.
    pub(super) tables: Vec<u8>,
    pub(super) folder: TempDir,
}

pub fn table_name(number: usize) -> String {
    format!("{number}.sst")
}

impl StagedSnapshot {
    /// Replaces the replica's data, durably. No entry of the replica may be on its way to being applied.
    pub fn install(
        self,
        member: &Member,
        replica: &Replica,
        applied: Applied,
    ) -> Result<(), Error> {
        let _held = replica.group_lock.lock.lock();
        replica.check()?;
        let Self { group, applied: id, tables, folder } = self;
        if (group, id) != (replica.group, applied.id) {
            return Err(Error::Failed(format!("the snapshot of {group} is not the one announced")));
        }
        let plan = Plan { group, replica: replica.id, applied, tables };
        let written = member.shared.storage.writeback.write_all();
        let place = written.and_then(|()| commit(&member.shared, folder.path(), &plan));
        let installed =
            place.and_then(|place| finish(&member.shared, &place, &plan, folder.path()));
        installed.map_err(&*member.shared.storage.report)
    }
}

pub(super) fn commit(shared: &Shared, snapshot: &Path, plan: &Plan) -> Result<PathBuf, Error> {
    let installing = shared.path.join(INSTALLING);
    let place = installing.join(plan.group.0.to_string());
    files::save(snapshot, PLAN, plan)?;
    fs::create_dir_all(&installing).map_err(failed(&installing))?;
    files::sync_folder(&shared.path)?;
    fs::rename(snapshot, &place).map_err(failed(&place))?;
    files::sync_folder(&installing).map(|()| place)
}

pub(super) fn resume(shared: &Shared) -> Result<(), Error> {
    let incoming = shared.path.join(INCOMING);
    files::renew_folder(&incoming)?;
    for place in unfinished(&shared.path)? {
        let plan: Plan = files::load(&place, PLAN)?;
        finish(shared, &place, &plan, &incoming.join(plan.group.0.to_string()))?;
    }
    Ok(())
}

pub(super) fn finish(shared: &Shared, place: &Path, plan: &Plan, bin: &Path) -> Result<(), Error> {
    // RocksDB removes the paths that it is given, and a second attempt needs the files again.
    // So it is given links.
    let links = place.join("links");
    files::renew_folder(&links)?;
    for name in (0..plan.tables.len()).map(table_name) {
        let table = place.join(&name);
        fs::hard_link(&table, links.join(name)).map_err(needed(&table))?;
    }
    if data::wipe(&shared.storage.database, plan.group)? {
        data::compact(&shared.storage.database, plan.group);
    }
    let mut options = IngestExternalFileOptions::default();
    options.set_move_files(true);
    replace_data(&shared.storage.database, &links, plan, &options)?;
    // The folder must be gone durably before anything else is applied, because a repeated
    // install would undo that.
    fs::rename(place, bin).map_err(failed(place))?;
    files::sync_folder(&shared.path.join(INSTALLING))?;
    shared.log()?.note_flushed(plan.group, plan.replica, plan.applied.id);
    files::remove_if_present(bin).map_err(failed(bin))
}

/// The folders of the snapshots whose install has been decided, and has not finished.
pub fn unfinished(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let installing = folder.join(INSTALLING);
    match fs::read_dir(&installing) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .map_err(failed(&installing)),
    }
}

/// Installs the snapshot in `place` into another folder's database, and leaves `place` as it is.
pub fn copy_into(database: &Database, place: &Path) -> Result<(), Error> {
    let plan = files::load(place, PLAN)?;
    replace_data(database, place, &plan, &IngestExternalFileOptions::default())
}

fn replace_data(
    database: &Database,
    tables: &Path,
    plan: &Plan,
    options: &IngestExternalFileOptions,
) -> Result<(), Error> {
    let mut paths = [Vec::new(), Vec::new(), Vec::new()];
    for (number, family) in plan.tables.iter().enumerate() {
        let table = tables.join(table_name(number));
        fs::metadata(&table).map_err(needed(&table))?;
        let stray = Error::Damaged(format!("{} is of no family", table.display()));
        paths.get_mut(usize::from(*family)).ok_or(stray)?.push(table);
    }
    data::wipe(database, plan.group)?;
    for (family, paths) in database.durable().into_iter().zip(paths) {
        if !paths.is_empty() {
            database.db.ingest_external_file_cf_opts(family, options, paths)?;
        }
    }
    let mut batch = WriteBatch::default();
    applied::put(&mut batch, plan.group, plan.replica, &plan.applied);
    database.write(batch)?;
    database.flush_durable()
}
