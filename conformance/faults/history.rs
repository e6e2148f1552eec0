//! What clients did and saw, and which nodes had an excuse meanwhile.

use std::fmt::{self, Debug};

/// Counted over the whole run. Each has one channel.
pub type Connection = u32;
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
    /// In its publisher's order.
    pub queues: &'static [Queue],
    /// In the order in which consumers rejected it, which may be any.
    pub dead_letters: &'static [Queue],
}

/// What a client sends is recorded before it is sent, and what it receives afterwards.
#[derive(Clone, Debug)]
pub enum Event {
    Opened {
        connection: Connection,
        node: Node,
    },
    /// The client did not ask for it. A closed channel and a cancelled consumer count too.
    Dropped {
        connection: Connection,
        reason: String,
    },
    /// A connection's publishes have the tags 1, 2 and so on.
    Published {
        connection: Connection,
        body: Body,
        route: Route,
        repeats: Option<Id>,
    },
    Answered {
        connection: Connection,
        tag: u64,
        multiple: bool,
        is_ack: bool,
    },
    /// The body is absent if it names no publish.
    Delivered {
        connection: Connection,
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
        connection: Connection,
        offset: u64,
    },
    Read {
        connection: Connection,
        stream: Queue,
        offset: u64,
        body: Option<Body>,
    },
    /// From now on, these nodes and no others may drop their clients.
    Affected(Vec<Node>),
    /// No more faults come. Only what is read after this shows that a stream has kept it.
    Calm,
}
