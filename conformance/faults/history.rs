//! The events of a run: what clients did and saw, and which nodes were allowed to fail meanwhile.

use std::fmt::{self, Debug};

/// Connections are numbered over the whole run. Each has one channel.
pub type ConnectionId = u32;
/// A node's name.
pub type Node = char;
pub type Queue = &'static str;

/// One publish, as its body names it. A message that is published again has a new number, so the
/// checker can tell the client's repeats from the broker's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub publisher: u32,
    pub number: u64,
}

impl Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.publisher, self.number)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Body {
    pub id: Id,
    pub digest: u64,
}

/// Where a publish must turn up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The queues that must deliver the publish in its publisher's order.
    pub queues: &'static [Queue],
    /// The queues that get it as a dead letter. Their order is that of the consumers' rejects,
    /// which may be any.
    pub dead_letters: &'static [Queue],
}

/// What a client sends is recorded before it is sent, and what it receives afterwards.
#[derive(Clone, Debug)]
pub enum Event {
    Opened {
        connection: ConnectionId,
        node: Node,
    },
    /// A connection ended although the client did not ask for that. A closed channel and a
    /// cancelled consumer count too.
    Dropped {
        connection: ConnectionId,
        reason: String,
    },
    /// A connection's publishes have the tags 1, 2 and so on.
    Published {
        connection: ConnectionId,
        body: Body,
        route: Route,
        repeats: Option<Id>,
    },
    Answered {
        connection: ConnectionId,
        tag: u64,
        multiple: bool,
        is_ack: bool,
    },
    /// The body is absent if it names no publish.
    Delivered {
        connection: ConnectionId,
        queue: Queue,
        body: Option<Body>,
        redelivered: bool,
    },
    /// Acked, or rejected for good.
    Settled {
        queue: Queue,
        id: Id,
    },
    Subscribed {
        connection: ConnectionId,
        offset: u64,
    },
    Read {
        connection: ConnectionId,
        stream: Queue,
        offset: u64,
        body: Option<Body>,
    },
    /// From now on, these nodes and no others may drop their clients.
    Affected(Vec<Node>),
    /// No more faults come. Only a read after this event shows that a stream has kept a message.
    FaultsEnded,
}
