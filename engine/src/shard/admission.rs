//! Which of a shard's waiting inputs its next turn takes.
//!
//! The journal completes batches in order, so every client of a shard waits for the messages that
//! were taken before its own request. Large request batches therefore wait here while the journal
//! has enough to do, and the small requests of other connections pass them.

use std::collections::VecDeque;

use foldhash::HashSet;

use crate::ids::SessionId;
use crate::seams::ShardInput;

/// An input with no more than this many bytes of messages waits only for earlier ones of its own
/// connection.
const SMALL_BYTES: usize = 16 * 1024;
/// A turn takes no further large input once this much is on its way to the disk. That also bounds a
/// journal batch, which is copied several times, and which every replica must be able to hold.
const MAX_UNSTORED_BYTES: usize = 4 * 1024 * 1024;

#[derive(Default)]
pub struct Admission {
    waiting: Vec<ShardInput>,
    order: Order,
    /// For each batch that the journal has not completed, the bytes of its large inputs.
    batches: VecDeque<usize>,
}

/// Decides on inputs one after the other, oldest first.
#[derive(Default)]
struct Order {
    is_any_waiting: bool,
    waiting_sessions: HashSet<SessionId>,
    /// The bytes of the large inputs of the current turn.
    turn_bytes: usize,
    /// The same for the turns whose batches are not complete.
    earlier_bytes: usize,
}

impl Order {
    fn has_room(&self) -> bool {
        self.earlier_bytes + self.turn_bytes < MAX_UNSTORED_BYTES
    }

    fn must_wait(&mut self, input: &ShardInput, free_bytes: usize) -> bool {
        let (session, concerns_all) = match input {
            ShardInput::RequestBatch(request_batch) => (Some(request_batch.session), false),
            ShardInput::Resumed(resume) => (Some(resume.session), false),
            ShardInput::Detached(session) => (Some(*session), false),
            ShardInput::AllResumed(..) | ShardInput::Unreachable(_) | ShardInput::LeaseEnded(_) => {
                (None, true)
            }
            ShardInput::Forward(_)
            | ShardInput::Committed
            | ShardInput::Loaded(..)
            | ShardInput::QueueChanged(_)
            | ShardInput::QueueRemoved(_) => (None, false),
        };
        let bytes = input.message_bytes();
        let is_large = bytes > free_bytes;
        let follows_one = self.is_any_waiting
            && (concerns_all || session.is_some_and(|id| self.waiting_sessions.contains(&id)));
        let must_wait = follows_one || (is_large && !self.has_room());
        if must_wait {
            self.is_any_waiting = true;
            self.waiting_sessions.extend(session);
        } else if is_large {
            self.turn_bytes += bytes;
        }
        must_wait
    }
}

impl Admission {
    /// Replaces the inputs that have just arrived with those that the turn takes.
    pub fn begin_turn(&mut self, inputs: &mut Vec<ShardInput>) {
        for _ in inputs.iter().filter(|input| matches!(input, ShardInput::Committed)) {
            self.order.earlier_bytes -= self.batches.pop_front().unwrap_or(0);
        }
        let mut released = Vec::new();
        if self.can_release() {
            self.order.is_any_waiting = false;
            self.order.waiting_sessions.clear();
            // Thousands of small inputs can have gathered behind large ones, so here they all count
            // as large.
            released.extend(self.waiting.extract_if(.., |input| !self.order.must_wait(input, 0)));
        }
        self.waiting
            .extend(inputs.extract_if(.., |input| self.order.must_wait(input, SMALL_BYTES)));
        inputs.splice(..0, released);
    }

    pub fn end_turn(&mut self, has_batch: bool) {
        let bytes = std::mem::take(&mut self.order.turn_bytes);
        if has_batch {
            self.batches.push_back(bytes);
            self.order.earlier_bytes += bytes;
        }
    }

    /// Whether a turn has something to take even if nothing new arrives.
    pub fn can_release(&self) -> bool {
        self.order.is_any_waiting && self.order.has_room()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{Chunk, Message, QueueKey};
    use crate::ids::LeaseId;
    use crate::rpc::{Append, ChunkFlags, QueueRequest, Request, RequestBatch};

    const LARGE: usize = MAX_UNSTORED_BYTES;

    fn publish(session: u64, body_bytes: usize) -> ShardInput {
        let body = vec![0; body_bytes];
        let append = Append {
            chunk: Chunk::of(&Message { body: &body, ..Message::default() }),
            flags: ChunkFlags { persistent: true, has_expiring: false },
            publishes: Vec::new(),
            is_moved: false,
        };
        let request = Request::Queue(QueueKey { shard: 0, id: 1 }, QueueRequest::Append(append));
        ShardInput::RequestBatch(RequestBatch::new(SessionId(session), 1, 0, false, vec![request]))
    }

    /// Runs a turn, and names the inputs that it took.
    fn turn(admission: &mut Admission, mut inputs: Vec<ShardInput>, has_batch: bool) -> String {
        admission.begin_turn(&mut inputs);
        admission.end_turn(has_batch);
        let name = |input: &ShardInput| match input {
            ShardInput::RequestBatch(request_batch) => format!("from {}", request_batch.session.0),
            other => format!("{other:?}"),
        };
        inputs.iter().map(name).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn a_small_publish_passes_the_large_ones_of_other_connections() {
        let mut admission = Admission::default();
        let inputs = vec![publish(1, LARGE), publish(2, LARGE), publish(3, LARGE), publish(4, 9)];
        assert_eq!(turn(&mut admission, inputs, true), "from 1, from 4");
        assert!(!admission.can_release());
        assert_eq!(turn(&mut admission, vec![ShardInput::Committed], true), "from 2, Committed");
    }

    #[test]
    fn nothing_passes_its_own_connection_and_a_lease_ends_after_its_request_batches() {
        let mut admission = Admission::default();
        assert_eq!(turn(&mut admission, vec![publish(1, LARGE)], true), "from 1");
        let inputs = vec![
            publish(2, 2 * SMALL_BYTES),
            publish(2, 9),
            ShardInput::Detached(SessionId(2)),
            ShardInput::LeaseEnded(LeaseId(7)),
        ];
        assert_eq!(turn(&mut admission, inputs, false), "");
        assert_eq!(
            turn(&mut admission, vec![ShardInput::Committed], true),
            "from 2, from 2, Detached(SessionId(2)), LeaseEnded(LeaseId(7)), Committed"
        );
    }

    #[test]
    fn messages_that_need_no_write_hold_nothing_up() {
        let mut admission = Admission::default();
        let inputs = vec![publish(1, LARGE), publish(2, LARGE)];
        assert_eq!(turn(&mut admission, inputs, false), "from 1");
        assert!(admission.can_release());
        assert_eq!(turn(&mut admission, Vec::new(), false), "from 2");
        assert!(!admission.can_release());
    }
}
