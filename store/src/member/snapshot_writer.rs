//! Receiving a snapshot into table files, which RocksDB can take over without copying.

use std::fs;
use std::sync::LazyLock;

use bytes::Bytes;
use rocksdb::{Cache, Options, SstFileWriter};
use tempfile::TempDir;

use super::data::{self, Keys};
use super::install::{StagedSnapshot, table_name};
use super::pages::{Item, LABEL, Pager, malformed};
use super::{INCOMING, Member};
use crate::contents::Contents;
use crate::database;
use crate::error::Error;
use crate::files::failed;
use crate::format;
use crate::log::{EntryId, GroupId};

const TABLE_BYTES: u64 = 64 * 1024 * 1024;

static OPTIONS: LazyLock<[Options; 3]> =
    LazyLock::new(|| database::durable_options(&Cache::new_lru_cache(0)));

/// Writes an arriving snapshot to files, which are removed on drop. A failure here does not stop
/// the node, because nothing depends on the snapshot yet.
pub struct SnapshotWriter {
    group: GroupId,
    keys: Vec<Keys>,
    pager: Pager,
    applied: Option<EntryId>,
    last: Option<(u8, Bytes)>,
    table: Option<SstFileWriter<'static>>,
    tables: Vec<u8>,
    folder: TempDir,
}

impl SnapshotWriter {
    pub fn new(member: &Member, group: GroupId) -> Result<Self, Error> {
        member.log()?;
        let incoming = member.shared.path.join(INCOMING);
        let folder = fs::create_dir_all(&incoming)
            .and_then(|()| TempDir::with_prefix_in("snapshot-", &incoming))
            .map_err(failed(&incoming))?;
        Ok(Self {
            group,
            keys: data::keys(group),
            pager: Pager::default(),
            applied: None,
            last: None,
            table: None,
            tables: Vec::new(),
            folder,
        })
    }

    /// Blocks while it writes the page's items.
    pub fn add_page(&mut self, page: &[u8]) -> Result<(), Error> {
        self.pager.put_page(page)?;
        while let Some(item) = self.pager.take_item() {
            if self.applied.is_some() {
                self.add(item)?;
                continue;
            }
            let label = format::parse_cbor::<(GroupId, EntryId)>(&item.value);
            let label = label.filter(|(group, _)| item.family == LABEL && *group == self.group);
            self.applied = Some(label.ok_or_else(|| malformed("the wrong label"))?.1);
        }
        Ok(())
    }

    /// Blocks while it syncs the last table.
    pub fn finish(mut self) -> Result<StagedSnapshot, Error> {
        let applied = self.applied.filter(|_| self.pager.is_finished());
        let applied = applied.ok_or_else(|| malformed("its end missing"))?;
        self.finish_table()?;
        Ok(StagedSnapshot { group: self.group, applied, tables: self.tables, folder: self.folder })
    }

    fn add(&mut self, Item { family, key, value }: Item) -> Result<(), Error> {
        let keys = self.keys.get(usize::from(family));
        let is_own = keys.is_some_and(|keys| keys.start[..] <= key[..] && key[..] < keys.end[..]);
        if !is_own || self.last.replace((family, key.clone())) >= Some((family, key.clone())) {
            return Err(malformed("a stray key"));
        }
        // Start-up reads these records, and would take an unreadable one for damage.
        if family == 0 && Contents::default().add(&key, &value).is_err() {
            return Err(malformed("an unreadable record"));
        }
        let is_full = self.table.as_ref().is_some_and(|table| table.file_size() >= TABLE_BYTES);
        if is_full || self.tables.last() != Some(&family) {
            self.finish_table()?;
        }
        let table = if let Some(table) = &mut self.table {
            table
        } else {
            let table = SstFileWriter::create(&OPTIONS[usize::from(family)]);
            table.open(self.folder.path().join(table_name(self.tables.len())))?;
            self.tables.push(family);
            self.table.insert(table)
        };
        Ok(table.put(key, value)?)
    }

    /// RocksDB syncs the file.
    fn finish_table(&mut self) -> Result<(), Error> {
        Ok(self.table.take().map_or(Ok(()), |mut table| table.finish())?)
    }
}
