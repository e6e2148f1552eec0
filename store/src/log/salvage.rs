//! Reading what is left of a log, for a salvage. Nothing is changed.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::group::Slot;
use super::record::{Header, Record};
use super::recovery::{self, Replay};
use super::segment::{Manifest, Segment};
use super::{Entry, EntryId, GroupId};
use crate::error::Error;

/// The entries of one group that can be read. A damaged log leaves gaps among them.
#[derive(Default)]
pub struct SalvagedLog(Vec<Slot>);

impl SalvagedLog {
    /// The entries that go on from `applied`. There are none if the log has a rival of that entry,
    /// because a later leader has then replaced all that follows the rival.
    pub fn after(&self, applied: Option<EntryId>) -> impl Iterator<Item = Result<Entry, Error>> {
        let next = EntryId::next(applied);
        let (earlier, later) = self.0.split_at(self.0.partition_point(|slot| slot.id.index < next));
        let has_rival = earlier
            .last()
            .is_some_and(|slot| slot.id.index + 1 == next && Some(slot.id) != applied);
        later.iter().filter(move |_| !has_rival).map(Slot::load)
    }
}

/// Leaves out what is damaged, which [`check`](super::check) names.
pub fn salvage(folder: &Path) -> Result<BTreeMap<GroupId, SalvagedLog>, Error> {
    let mut manifest = Manifest::open_read_only(folder)?;
    if let Ok(recovered) = recovery::read(&mut manifest) {
        let groups = recovered.groups.into_iter();
        return Ok(groups
            .map(|(group, log)| (group, SalvagedLog(log.visible(0..u64::MAX).cloned().collect())))
            .collect());
    }
    let mut replay = Replay::default();
    for &number in &manifest.list.numbers {
        match manifest.open_segment(number).and_then(|segment| scan(&segment, &mut replay)) {
            Ok(()) | Err(Error::Damaged(_)) => {}
            Err(error) => return Err(error),
        }
    }
    let mut groups = BTreeMap::<_, SalvagedLog>::new();
    for ((group, index), slot) in replay.slots {
        // A group whose heads are all lost keeps every entry.
        if replay.heads.get(&group).is_none_or(|head| head.live.contains(&index)) {
            groups.entry(group).or_default().0.push(slot);
        }
    }
    Ok(groups)
}

/// Finds every record that is whole. A header's checksum covers its offset and the log's salt, so
/// no part of a body can pass for a header.
fn scan(segment: &Arc<Segment>, replay: &mut Replay) -> Result<(), Error> {
    let unit = segment.layout.unit_bytes();
    let bytes = segment.read(0, usize::try_from(segment.capacity()?).unwrap_or(0))?;
    let record_at = |start: usize| -> Option<(Record, usize)> {
        let header = Header::parse(bytes[start..].first_chunk()?, segment.salt, start as u64)?;
        let body = bytes.get(start + unit..)?.get(..usize::try_from(header.body_bytes).ok()?)?;
        let span = usize::try_from(segment.layout.span(header.body_bytes)).ok()?;
        Some((header.record(bytes.slice_ref(body))?, span))
    };
    let mut start = 0;
    while start < bytes.len() {
        let Some((record, span)) = record_at(start) else {
            start += unit;
            continue;
        };
        replay.add(record, segment, start as u64);
        start += span;
    }
    Ok(())
}
