//! Reading a snapshot, page by page, from one moment of a group's data.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use rocksdb::Snapshot;

use super::data::{self, Keys};
use super::pages::{LABEL, Pager};
use super::{Member, Replica, space};
use crate::database::Database;
use crate::error::{Error, FailureHandler};
use crate::format;
use crate::log::EntryId;

self_cell::self_cell!(
    struct OwnedSnapshot {
        owner: Arc<Database>,
        #[covariant]
        dependent: Snapshot,
    }
);

pub struct SnapshotReader {
    snapshot: OwnedSnapshot,
    /// What is left to read, by family.
    rest: VecDeque<(u8, Keys)>,
    pager: Pager,
    estimated_bytes: u64,
    report: FailureHandler,
}

impl SnapshotReader {
    /// Starts to read the replica's data as it is now. `applied` must be its last entry, with no
    /// other on its way to being applied.
    pub fn new(member: &Member, replica: &Replica, applied: EntryId) -> Result<Self, Error> {
        let _held = replica.group_lock.lock.lock();
        replica.check()?;
        member.shared.storage.writeback.write_all().map_err(&*member.shared.storage.report)?;
        let database = &member.shared.storage.database;
        let keys = data::keys(replica.group);
        let mut pager = Pager::default();
        let mut label = Vec::new();
        format::write_cbor(&mut label, &(replica.group, applied));
        pager.put_item(LABEL, &[], &label);
        Ok(Self {
            snapshot: OwnedSnapshot::new(database.clone(), |database| database.db.snapshot()),
            estimated_bytes: space::stored_bytes(member, replica.group),
            rest: (0..).zip(keys).collect(),
            pager,
            report: member.shared.storage.report.clone(),
        })
    }

    /// The estimate leaves out what has not been flushed.
    pub fn estimated_bytes(&self) -> u64 {
        self.estimated_bytes
    }

    /// Blocks while it reads the next page.
    pub fn next_page(&mut self) -> Result<Option<Bytes>, Error> {
        if self.pager.is_finished() {
            return Ok(None);
        }
        self.fill().map_err(&*self.report)?;
        Ok(Some(self.pager.take_page()))
    }

    /// Reads one page's items with a new iterator. A lasting iterator would pin memory tables and
    /// files for as long as the peer takes.
    fn fill(&mut self) -> Result<(), Error> {
        while !self.pager.has_page()
            && let Some((number, keys)) = self.rest.pop_front()
        {
            let family = self.snapshot.borrow_owner().durable()[usize::from(number)];
            let options = data::bounded(keys.clone());
            let mut items = self.snapshot.borrow_dependent().raw_iterator_cf_opt(family, options);
            items.seek_to_first();
            while let Some((key, value)) = items.item() {
                self.pager.put_item(number, key, value);
                if self.pager.has_page() {
                    self.rest.push_front((number, [key, &[0]].concat()..keys.end));
                    break;
                }
                items.next();
            }
            items.status()?;
        }
        Ok(())
    }
}
