//! A shard's side of a connection's allowance: the bytes of deliveries for which the connection's
//! node has set memory aside.
//!
//! A queue whose next message does not fit asks for more, and waits for the answer as it would for
//! a read. So a consumer keeps its turn, and a message with a TTL of 0 still reaches it.

use std::collections::BTreeSet;

use super::Sessions;
use crate::data::{Chunk, Millis, QueueKey};
use crate::ids::SessionId;

/// How long queues wait for a connection's answer. Its node may be paused or cut off.
pub const ANSWER_TIMEOUT_MS: Millis = 250;

#[derive(Debug, Default)]
pub struct Allowance {
    /// What the connection has granted. Until it grants, the shard assumes a small free allowance.
    pub bytes: Option<usize>,
    pub state: AllowanceState,
    /// The queues that wait for the answer.
    pub waiting: BTreeSet<QueueKey>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AllowanceState {
    #[default]
    Open,
    Asked {
        until: Millis,
    },
    /// The connection takes no delivery until it sends a window update.
    Full,
}

/// The size of a queue's or a reader's next message, while that message waits for an allowance. Its
/// body may be evicted meanwhile, and reading it again for each consumer would keep the disk busy.
#[derive(Debug, Default)]
pub struct AllowanceWait(Option<usize>);

impl AllowanceWait {
    /// Whether the message that waits still does not fit into this session's allowance.
    #[inline]
    pub fn must_wait(
        &mut self,
        sessions: &mut Sessions,
        (id, queue): (SessionId, QueueKey),
        now: Millis,
    ) -> bool {
        self.0.take_if(|bytes| sessions.admit(id, queue, *bytes, now));
        self.0.is_some()
    }

    /// How many of `messages` the session may have now. The caller has cut them so that only the
    /// last one can exceed the allowance.
    #[inline]
    pub fn admit(
        &mut self,
        sessions: &mut Sessions,
        (id, queue): (SessionId, QueueKey),
        messages: &Chunk,
        now: Millis,
    ) -> u32 {
        if messages.count() > 1 {
            return messages.count() - u32::from(messages.size() > sessions.allowed_bytes(id));
        }
        self.0 = Some(messages.size());
        u32::from(!self.must_wait(sessions, (id, queue), now))
    }

    /// To be called when the message that waited has gone.
    pub fn forget(&mut self) {
        self.0 = None;
    }
}
