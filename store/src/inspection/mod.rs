//! Checking a data folder that no broker is using, and salvaging one. Neither changes it.

mod catalog_repair;
mod copying;
mod inventory;
mod repair;
mod standalone;
mod walk;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::path::Path;
use std::{env, io};

use lebre_engine::data::State;
use lebre_engine::data::records::{QueueKind, Record};
use rocksdb::DB;
use tempfile::TempDir;

use self::inventory::{Inventory, Progress};
pub use self::standalone::{MemberSummary, ShardSummary};
use self::walk::Source;
use crate::database::{self, Database};
use crate::error::Error;
use crate::files::{self, failed};
use crate::folder::{self, Folder};
use crate::member::{self, CatchUp, EntryReader};
use crate::{backup, old_log, single_node};

#[derive(Debug, Default)]
pub struct Findings {
    /// Empty if the folder is sound.
    pub damage: Vec<String>,
    pub queues: usize,
    /// The number of undamaged messages.
    pub messages: u64,
    /// What a salvage made up or left out, in words.
    pub changes: Vec<String>,
    /// What a salvaged member had of its cluster.
    pub summary: Option<MemberSummary>,
}

/// Reads all that the folder holds, and verifies its checksums and counts.
pub fn check(folder: &Path, progress: Progress<'_>) -> Result<Findings, Error> {
    let _lock = lock(folder)?;
    let (db, mut damage) = open(folder);
    let is_log_ahead = check_log(folder, db.as_ref(), &mut damage);
    let Some(db) = db else { return Ok(Findings { damage, ..Findings::default() }) };
    if is_log_ahead && !folder::is_member(folder) {
        return check_with_log(folder, damage, progress);
    }
    // Start-up finishes installing a snapshot, and until then its counts need not add up.
    let compares_counts = !member::is_installing(folder);
    Ok(examine(&Source { db, spare: None }, damage, compares_counts, progress)?.1)
}

/// Checks a single node's data as it would be after a start. The log is applied to a temporary
/// database, which shares the folder's tables.
fn check_with_log(
    folder: &Path,
    mut damage: Vec<String>,
    progress: Progress<'_>,
) -> Result<Findings, Error> {
    let place = TempDir::new().map_err(failed(&env::temp_dir()))?;
    let copy = working_copy(folder, place.path(), true, &[])?;
    damage.extend(single_node::salvage(folder, &copy, progress)?);
    let mut findings = examine(&Source { db: copy.db, spare: None }, damage, true, progress)?.1;
    let [copy, original] = [place.path(), folder].map(|path| path.display().to_string());
    findings.damage.iter_mut().for_each(|cause| *cause = cause.replace(&copy, &original));
    Ok(findings)
}

/// Adds the log's damage to `damage`. Returns whether the log may have entries that `db` lacks.
fn check_log(folder: &Path, db: Option<&DB>, damage: &mut Vec<String>) -> bool {
    let checked = if folder::is_member(folder) {
        member::check(folder, db).map(|()| true)
    } else {
        single_node::check(folder, db)
    };
    checked.unwrap_or_else(|error| {
        damage.push(error.into_cause());
        true
    })
}

/// Makes `target`, which must be missing or empty, a single node's data folder with all that is whole
/// in `folder`. If that is a member's, `entries` reads its log.
pub fn salvage(
    folder: &Path,
    target: &Path,
    entries: &dyn EntryReader,
    progress: Progress<'_>,
) -> Result<Findings, Error> {
    let _lock = lock(folder)?;
    let is_member = folder::is_member(folder);
    let mut findings = Findings::default();
    backup::build(target, |draft| {
        let (db, mut damage) = open(folder);
        let is_log_ahead = check_log(folder, db.as_ref(), &mut damage);
        // Applies the log to a copy of the database, and returns the damage that it met.
        let catch_up = |copy: &Database, has_all_tables| {
            if !is_member {
                return Ok((single_node::salvage(folder, copy, progress)?, BTreeMap::new()));
            }
            let mut catch_up = CatchUp::new(copy, entries, progress);
            catch_up.run(folder, has_all_tables).map(|()| (catch_up.damage, catch_up.extents))
        };
        let mut extents = BTreeMap::new();
        let db = if is_log_ahead {
            let copy = working_copy(folder, &draft.join("copy"), db.is_some(), &[])?;
            let log_damage;
            (log_damage, extents) = catch_up(&copy, db.is_some())?;
            damage.extend(log_damage);
            copy.db
        } else {
            db.map_or_else(|| repair::repaired(folder, &draft.join("repaired"), &[]), Ok)?
        };
        let mut db = Source { db, spare: None };
        let mut inventory;
        (inventory, findings) = examine(&db, damage.clone(), true, progress)?;
        if inventory.damage.iter().any(|cause| cause.contains(".sst")) {
            let spare = working_copy(folder, &draft.join("spare"), false, &inventory.damage)?;
            catch_up(&spare, false)?;
            db.spare = Some(spare.db);
            (inventory, findings) = examine(&db, damage, true, progress)?;
        }
        if is_member {
            if inventory.catalog.is_empty() && findings.messages == 0 {
                let cause = io::Error::other("this member has no copy of its cluster's data");
                return Err(Error::Folder { path: folder.to_owned(), cause });
            }
            let (summary, changes) = standalone::convert(&mut inventory, &extents);
            findings.summary = Some(summary);
            findings.changes = changes;
        }
        let new = Database::open(Folder::open(draft)?)?;
        findings.changes.extend(copying::copy(&db, &inventory, is_member, &new, progress)?);
        findings.queues = count_queues(&new.contents()?.catalog);
        Ok(())
    })?;
    Ok(findings)
}

/// A copy of the folder's database in `place`, without the tables that `damage` names. Unless the
/// database `opens` as it is, the copy is repaired.
fn working_copy(
    folder: &Path,
    place: &Path,
    opens: bool,
    damage: &[String],
) -> Result<Database, Error> {
    let copy = place.join(folder::DATABASE);
    if opens {
        repair::copy_database(folder, &copy, damage)?;
        match Database::open_copy(Folder::open(place)?) {
            // The original opened only because the damaged parts of RocksDB's own log were skipped.
            Err(Error::Damaged(_)) => files::remove_if_present(place).map_err(failed(place))?,
            opened => return opened,
        }
    }
    drop(repair::repaired(folder, &copy, damage)?);
    Database::open_copy(Folder::open(place)?)
}

fn lock(folder: &Path) -> Result<File, Error> {
    if !folder.join(folder::DATABASE).exists() && !folder.join(folder::MARK).exists() {
        let cause = io::Error::other("it holds no data of lebre's");
        return Err(Error::Folder { path: folder.to_owned(), cause });
    }
    let lock = Folder::lock(folder)?;
    match Folder::is_marked(folder) {
        Err(error) if error.is_other_version() => Err(error),
        _ => Ok(lock),
    }
}

/// Opens the database as a broker would or, failing that, without the damaged parts of its log.
fn open(folder: &Path) -> (Option<DB>, Vec<String>) {
    let path = folder.join(folder::DATABASE);
    let mut damage = Vec::new();
    match Folder::is_marked(folder) {
        Ok(true) => {}
        _ => {
            damage
                .push(format!("{} is missing or unreadable", folder.join(folder::MARK).display()));
        }
    }
    damage.extend(Folder::check_old_log(folder).err().map(Error::into_cause));
    let db = database::open_read_only(&path, false)
        .and_then(|db| old_log::verify(&db).map(|()| db))
        .or_else(|error| {
            damage.push(error.into_cause());
            database::open_read_only(&path, true)
        });
    (db.ok(), damage)
}

fn examine(
    db: &Source,
    damage: Vec<String>,
    compares_counts: bool,
    progress: Progress<'_>,
) -> Result<(Inventory, Findings), Error> {
    let mut inventory = Inventory::take(db, progress)?;
    let mut vhosts = HashMap::new();
    let mut queues = BTreeMap::new();
    for record in &inventory.catalog {
        match record {
            Record::Vhost(vhost) => drop(vhosts.insert(vhost.id, &vhost.name)),
            Record::Queue(queue) => drop(queues.insert(queue.key, queue)),
            _ => {}
        }
    }
    let mut missing = BTreeMap::<_, u64>::new();
    for (lane @ (key, _), claimed) in &inventory.claimed {
        let (count, body_bytes) =
            inventory.found.get(lane).map_or((0, 0), |found| (found.count, found.body_bytes));
        // A stream that was salvaged before counts the offsets in its gaps too.
        let has_old_gaps = queues.get(key).is_some_and(|queue| queue.kind == QueueKind::Stream)
            && body_bytes == claimed.body_bytes;
        if compares_counts && count < claimed.count && !has_old_gaps {
            *missing.entry(key).or_default() += claimed.count - count;
        }
    }
    for (key, state) in inventory.states.iter().filter(|_| compares_counts) {
        let found = inventory.delayed.get(key).map_or(0, |(count, _)| *count);
        if let State::CountedSchedule { count, .. } = *state
            && found < count
        {
            *missing.entry(key).or_default() += count - found;
        }
    }
    let losses = missing.into_iter().filter_map(|(key, count)| {
        let queue = queues.get(key)?;
        let vhost = vhosts.get(&queue.vhost).map_or("", |name| name);
        Some(format!("queue {:?} in vhost {vhost:?} has lost {count} of its messages", queue.name))
    });
    let damage: Vec<_> =
        damage.into_iter().chain(inventory.damage.drain(..)).chain(losses).collect();
    let messages = inventory.counts().map(|(_, count)| count).sum();
    let queues = count_queues(&inventory.catalog);
    let findings = Findings { damage: damage.clone(), queues, messages, ..Findings::default() };
    Ok((Inventory { damage, ..inventory }, findings))
}

fn count_queues(catalog: &[Record]) -> usize {
    catalog
        .iter()
        .filter(|record| matches!(record, Record::Queue(queue) if queue.kind != QueueKind::Delay))
        .count()
}
