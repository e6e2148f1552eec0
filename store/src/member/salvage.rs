//! Bringing a copy of a member's database up to the end of its log, with no Raft to ask.
//!
//! Every entry is applied, whether or not the log marks it as committed: that mark is written late,
//! so a confirmed message can lie beyond it. An entry that never was committed holds only what
//! clients had asked for and got no answer to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use lebre_engine::data::Batch;
use lebre_engine::data::records::{CatalogWrite, Record};

use super::{LOG, data, install};
use crate::database::staging::Staged;
use crate::database::{Database, applied};
use crate::error::Error;
use crate::log::{self, Entry, EntryId, GroupId, SalvagedLog};

/// Gives entries their meaning, which the store does not know.
pub trait EntryReader {
    /// The writes of a shard's entry, or why it cannot be read.
    fn shard_writes(&self, entry: Entry) -> Result<Batch, String>;

    /// The writes of the catalog's `entries`, which go on from `records` as of entry `index`.
    fn catalog_writes(
        &self,
        records: Vec<Record>,
        index: u64,
        entries: Vec<Entry>,
    ) -> Result<Vec<CatalogWrite>, String>;
}

/// How far a member's copy of a group reaches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub last_index: u64,
    /// How many of the entries were only in the log.
    pub replayed: u64,
}

/// Applies the log to one copy of the database, and keeps the results.
pub struct CatchUp<'a> {
    database: &'a Database,
    reader: &'a dyn EntryReader,
    progress: &'a dyn Fn(usize),
    pub extents: BTreeMap<GroupId, Extent>,
    pub damage: Vec<String>,
}

impl<'a> CatchUp<'a> {
    pub fn new(
        database: &'a Database,
        reader: &'a dyn EntryReader,
        progress: &'a dyn Fn(usize),
    ) -> Self {
        Self { database, reader, progress, extents: BTreeMap::new(), damage: Vec::new() }
    }

    /// Installs the snapshots that `folder` was installing, and applies the entries that follow.
    /// The catalog's entries number what they make, so they need a copy that `has_all_tables`.
    pub fn run(&mut self, folder: &Path, has_all_tables: bool) -> Result<(), Error> {
        for place in install::unfinished(folder)? {
            self.note_damage(install::copy_into(self.database, &place))?;
        }
        let applied = self.note_damage(applied::all(&self.database.db))?;
        let mut logs = match log::salvage(&folder.join(LOG)) {
            // The check of the folder has reported this damage, unless the member has not made its
            // log yet.
            Err(Error::Damaged(_)) => BTreeMap::new(),
            logs => logs?,
        };
        for group in applied.keys().chain(logs.keys()).copied().collect::<BTreeSet<_>>() {
            let applied = applied.get(&group).map(|(_, applied)| applied.id);
            if let Some(id) = applied {
                self.extents.insert(group, Extent { last_index: id.index, replayed: 0 });
            }
            let log = logs.remove(&group).unwrap_or_default();
            let outcome = match (group, applied) {
                (GroupId::CATALOG, Some(id)) if has_all_tables => self.replay_catalog(id, &log),
                (GroupId::CATALOG, _) => Ok(()),
                _ => self.replay_shard(group, applied, &log),
            };
            self.note_damage(outcome)?;
        }
        Ok(())
    }

    /// A shard's writes do not depend on earlier ones, so the replay goes on past a gap.
    fn replay_shard(
        &mut self,
        group: GroupId,
        applied: Option<EntryId>,
        log: &SalvagedLog,
    ) -> Result<(), Error> {
        let mut staged = Staged::new(self.database);
        let mut next = EntryId::next(applied);
        for entry in log.after(applied) {
            let entry = entry?;
            let index = entry.id.index;
            (self.progress)(entry.body.len());
            if index != next {
                self.damage
                    .push(format!("the log lacks entries {next} to {} of {group}", index - 1));
            }
            next = index.saturating_add(1);
            let batch = self.reader.shard_writes(entry);
            let batch = batch.map_err(|why| Error::Damaged(format!("in {group}, {why}")));
            staged.add_updates(&self.note_damage(batch)?.queues);
            if staged.is_full() {
                staged.write()?;
            }
            self.advance(group, index, 1);
        }
        staged.write()
    }

    /// The replay ends at a gap: later entries would give queues the ids of other queues.
    fn replay_catalog(&mut self, applied: EntryId, log: &SalvagedLog) -> Result<(), Error> {
        let mut entries = Vec::new();
        for (entry, next) in log.after(Some(applied)).zip(EntryId::next(Some(applied))..) {
            let entry = entry?;
            if entry.id.index != next {
                self.damage.push(format!("the catalog's log cannot be used from entry {next} on"));
                break;
            }
            (self.progress)(entry.body.len());
            entries.push(entry);
        }
        let count = entries.len() as u64;
        let keys = data::keys(GroupId::CATALOG).swap_remove(0);
        let records = data::contents(self.database, keys)?.catalog;
        let writes = self.reader.catalog_writes(records, applied.index, entries);
        let writes = writes
            .map_err(|why| Error::Damaged(format!("the catalog's log cannot be used: {why}")));
        let mut staged = Staged::new(self.database);
        writes?.iter().for_each(|write| staged.add_catalog(write));
        staged.write()?;
        self.advance(GroupId::CATALOG, applied.index + count, count);
        Ok(())
    }

    fn advance(&mut self, group: GroupId, last_index: u64, replayed: u64) {
        let extent = self.extents.entry(group).or_default();
        extent.last_index = last_index;
        extent.replayed += replayed;
    }

    /// Damage costs only the step that met it. Any other failure ends the salvage.
    fn note_damage<T: Default>(&mut self, outcome: Result<T, Error>) -> Result<T, Error> {
        match outcome {
            Err(Error::Damaged(cause)) => {
                self.damage.push(cause);
                Ok(T::default())
            }
            other => other,
        }
    }
}
