//! The ways in which a history can break a promise.

use std::fmt::{self, Display};

use crate::history::{ConnectionId, Id, Node, Queue};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Violation {
    Lost { queue: Queue, id: Id },
    Invented { queue: Queue, id: Option<Id> },
    Altered { queue: Queue, id: Id },
    OutOfOrder { queue: Queue, id: Id, after: Id },
    UnflaggedRepeat { queue: Queue, id: Id },
    StrayConfirm { connection: ConnectionId, tag: u64 },
    Gap { connection: ConnectionId, expected: u64, offset: u64 },
    Forked { offset: u64, ids: [Id; 2] },
    StoredTwice { id: Id, offsets: [u64; 2] },
    Dropped { connection: ConnectionId, node: Node, reason: String },
}

impl Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lost { queue, id } => {
                write!(f, "lost: {id:?} was confirmed, and {queue} lacks it")
            }
            Self::Invented { queue, id: Some(id) } => {
                write!(f, "invented: {id:?} was never published to {queue}")
            }
            Self::Invented { queue, id: None } => {
                write!(f, "invented: {queue} delivered a body that names no publish")
            }
            Self::Altered { queue, id } => write!(f, "altered: {id:?} from {queue}"),
            Self::OutOfOrder { queue, id, after } => {
                write!(f, "out of order: {queue} first delivered {id:?} after {after:?}")
            }
            Self::UnflaggedRepeat { queue, id } => {
                write!(f, "repeated: {queue} delivered {id:?} twice without `redelivered`")
            }
            Self::StrayConfirm { connection, tag } => {
                write!(f, "stray confirm: connection {connection} was not waiting for tag {tag}")
            }
            Self::Gap { connection, expected, offset } => {
                write!(
                    f,
                    "gap: connection {connection} read offset {offset} in place of {expected}"
                )
            }
            Self::Forked { offset, ids } => write!(f, "forked: offset {offset} has held {ids:?}"),
            Self::StoredTwice { id, offsets } => {
                write!(f, "stored twice: {id:?} is at the offsets {offsets:?}")
            }
            Self::Dropped { connection, node, reason } => {
                write!(f, "dropped: connection {connection} by {node}, without a fault: {reason}")
            }
        }
    }
}
