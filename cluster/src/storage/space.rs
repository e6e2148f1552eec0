//! Admitting snapshots only as far as the disk has room for them. A copy that filled the disk
//! would stop the node, with all its other replicas.

use std::collections::BTreeMap;
use std::io;

use lebre_store::log::GroupId;
use parking_lot::Mutex;

/// A copy leaves this much free for the log and for flushes, or its own size if that is less.
const MARGIN_BYTES: u64 = 64 * 1024 * 1024;

#[derive(Default)]
pub struct Space(Mutex<State>);

#[derive(Default)]
struct State {
    /// What the copies under way are still expected to write.
    promised_bytes: u64,
    /// How many bytes each refused copy lacked.
    shortfalls: BTreeMap<GroupId, u64>,
}

/// The disk space of one copy. Dropping the reservation gives back what the copy has not used.
pub struct Reservation<'a> {
    space: &'a Space,
    group: GroupId,
    estimated_bytes: u64,
    written_bytes: u64,
}

impl Space {
    pub fn reserve(
        &self,
        group: GroupId,
        estimated_bytes: u64,
        free_bytes: u64,
    ) -> io::Result<Reservation<'_>> {
        let mut state = self.0.lock();
        let needed_bytes = estimated_bytes.saturating_add(estimated_bytes.min(MARGIN_BYTES));
        let unpromised_bytes = free_bytes.saturating_sub(state.promised_bytes);
        state.require(group, needed_bytes, unpromised_bytes)?;
        state.promised_bytes += estimated_bytes;
        Ok(Reservation { space: self, group, estimated_bytes, written_bytes: 0 })
    }

    /// The groups whose copies were refused since the last call, and how many bytes each lacked.
    pub fn take_shortfalls(&self) -> BTreeMap<GroupId, u64> {
        std::mem::take(&mut self.0.lock().shortfalls)
    }
}

impl State {
    fn require(&mut self, group: GroupId, needed_bytes: u64, free_bytes: u64) -> io::Result<()> {
        if needed_bytes <= free_bytes {
            return Ok(());
        }
        self.shortfalls.insert(group, needed_bytes - free_bytes);
        let needed = needed_bytes.div_ceil(1_000_000);
        let free = free_bytes / 1_000_000;
        let words = format!("it needs {needed} MB of disk, and {free} MB are free");
        Err(io::Error::new(io::ErrorKind::StorageFull, words))
    }
}

impl Reservation<'_> {
    /// Counts a page that is about to be written. The estimate can be too low, and others use the
    /// disk meanwhile, so each page is checked too.
    pub fn spend(&mut self, page_bytes: u64, free_bytes: u64) -> io::Result<()> {
        let mut state = self.space.0.lock();
        state.promised_bytes -= page_bytes.min(self.unused_bytes());
        self.written_bytes += page_bytes;
        let margin_bytes = self.written_bytes.min(MARGIN_BYTES);
        state.require(self.group, page_bytes + margin_bytes, free_bytes)
    }

    fn unused_bytes(&self) -> u64 {
        self.estimated_bytes.saturating_sub(self.written_bytes)
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.space.0.lock().promised_bytes -= self.unused_bytes();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GB: u64 = 1_000_000_000;

    #[test]
    fn copies_under_way_share_what_is_free() {
        let space = Space::default();
        let mut first = space.reserve(GroupId(1), 2 * GB, 3 * GB).unwrap();
        assert!(space.reserve(GroupId(2), GB, 3 * GB).is_err());
        first.spend(GB, 3 * GB).unwrap();
        assert!(space.reserve(GroupId(2), GB, 2 * GB).is_err());
        assert_eq!(space.take_shortfalls(), BTreeMap::from([(GroupId(2), MARGIN_BYTES)]));
        drop(first);
        assert!(space.reserve(GroupId(2), GB, 2 * GB).is_ok());
        assert_eq!(space.take_shortfalls(), BTreeMap::new());
    }

    #[test]
    fn a_copy_that_outgrows_its_estimate_stops_before_the_disk_is_full() {
        let space = Space::default();
        let page_bytes = 1 << 20;
        let mut free_bytes = GB;
        let mut copy = space.reserve(GroupId(1), 0, free_bytes).unwrap();
        while copy.spend(page_bytes, free_bytes).is_ok() {
            free_bytes -= page_bytes;
        }
        assert!((MARGIN_BYTES..MARGIN_BYTES + page_bytes).contains(&free_bytes));
    }
}
