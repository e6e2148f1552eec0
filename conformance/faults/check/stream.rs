//! The one log that all readers of the stream must see.

use std::collections::HashMap;

use super::Violation;
use crate::history::{ConnectionId, Id};

#[derive(Default)]
pub struct Log {
    next: HashMap<ConnectionId, u64>,
    ids: HashMap<u64, Id>,
    offsets: HashMap<Id, u64>,
}

impl Log {
    pub fn subscribe(&mut self, connection: ConnectionId, offset: u64) {
        self.next.insert(connection, offset);
    }

    pub fn advance(&mut self, connection: ConnectionId, offset: u64) -> Result<(), Violation> {
        let expected = self.next.insert(connection, offset + 1).expect("a reader has subscribed");
        if offset == expected {
            Ok(())
        } else {
            Err(Violation::Gap { connection, expected, offset })
        }
    }

    pub fn place(&mut self, offset: u64, id: Id) -> Result<(), Violation> {
        let known_id = *self.ids.entry(offset).or_insert(id);
        let known_offset = *self.offsets.entry(id).or_insert(offset);
        if known_id != id {
            Err(Violation::Forked { offset, ids: [known_id, id] })
        } else if known_offset != offset {
            Err(Violation::StoredTwice { id, offsets: [known_offset, offset] })
        } else {
            Ok(())
        }
    }
}
