//! Applies committed entries.

use lebre_engine::data::Batch;

use super::{Applied, Member, Replica};
use crate::error::Error;
use crate::log::GroupId;

/// Makes writes that a crash keeps together with `applied`, or not at all. Reads see them at once.
/// `done` runs when there is room for more, on this thread or another. It is dropped instead if the
/// replica has been dropped or opened again. Does not block.
pub fn apply(
    member: &Member,
    replica: &Replica,
    batches: Vec<Batch>,
    applied: Applied,
    done: impl FnOnce() + Send + 'static,
) -> Result<(), Error> {
    let group = replica.group;
    // A key of another group would be in no snapshot of this one, and would be dropped with the
    // other.
    let is_own = |batch: &Batch| {
        (batch.catalog.is_empty() || group == GroupId::CATALOG)
            && batch.queues.iter().all(|update| update.queue.shard == group.0)
    };
    if !batches.iter().all(is_own) {
        return Err(Error::Failed(format!("an entry of {group} writes to another group")));
    }
    let storage = &member.shared.storage;
    let bytes = batches.iter().map(Batch::size).sum();
    let id = applied.id;
    // The right is checked under the buffer's lock, so that whoever revokes it and then empties the
    // buffer is the last to write.
    let is_applied = storage.writeback.add(|buffer| {
        let is_current = replica.is_current();
        if is_current {
            for batch in batches {
                buffer.add(batch);
            }
            buffer.applied.insert(group, (replica.id, applied));
        }
        is_current
    });
    if is_applied {
        storage.note_applied(bytes);
        member.log()?.note_applied(group, id);
        storage.writeback.when_there_is_room(Box::new(done));
    }
    Ok(())
}
