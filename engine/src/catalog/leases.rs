//! The start and the end of the leases under which a cluster's nodes serve.

use super::edit::Edit;
use super::{Catalog, Command, removal};
use crate::data::records::{Leases, Name};
use crate::error::Error;
use crate::ids::LeaseId;

pub fn start(edit: &mut Edit<'_>, node: &Name) -> LeaseId {
    let earlier = edit.catalog().leases().find(|(_, holder)| *holder == node);
    if let Some((lease_id, _)) = earlier {
        end(edit, lease_id);
    }
    let mut leases = current(edit.catalog());
    leases.last += 1;
    // The numbers of shards wrap around, so a lease that is still live may have those of this id.
    while edit.catalog().lease_of_shard(LeaseId(leases.last).shards().start).is_some() {
        leases.last += 1;
    }
    let lease_id = LeaseId(leases.last);
    leases.live.insert(lease_id.0, node.clone());
    edit.put_leases(leases, None);
    lease_id
}

pub fn end(edit: &mut Edit<'_>, lease_id: LeaseId) {
    let mut leases = current(edit.catalog());
    if leases.live.remove(&lease_id.0).is_none() {
        return;
    }
    let keys = edit.catalog().queues().map(|queue| queue.record.key);
    let hosted: Vec<_> = keys.filter(|key| lease_id.shards().contains(&key.shard)).collect();
    for key in hosted {
        removal::remove_queue(edit, key);
    }
    edit.put_leases(leases, Some(lease_id));
}

/// Refuses a command from a lease that has ended, or from a connection of another lease. Nothing
/// would ever remove a queue that such a command declared.
pub fn check_origin(catalog: &Catalog, origin: LeaseId, command: &Command) -> Result<(), Error> {
    let is_stale = match command {
        Command::In(_, actor, _) | Command::InWithRules(_, actor, ..) => {
            actor.session.is_some_and(|session| session.lease_id() != origin)
        }
        _ => false,
    };
    if is_stale || !catalog.is_live(origin) { Err(Error::cut_off()) } else { Ok(()) }
}

fn current(catalog: &Catalog) -> Leases {
    catalog.leases.as_deref().cloned().unwrap_or_default()
}
