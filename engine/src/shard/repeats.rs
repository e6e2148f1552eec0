//! Making a request batch take effect once, however many of a mirrored shard's leaders get it.

use super::Shard;
use crate::ids::SessionId;
use crate::rpc::{Answer, Outcome, QueueRequest, Request};
use crate::turn::Pending;

/// What a request does to stored messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    None,
    /// It is resent until it is committed, and a repeat finds nothing to do.
    Repeatable,
    /// A repeat must be recognised.
    Once,
    /// A repeat must also get the same count.
    Removal,
}

impl Weight {
    pub fn of(request: &Request) -> Self {
        match request {
            Request::Queue(
                _,
                QueueRequest::Purge | QueueRequest::PurgeDeadLetters | QueueRequest::Delete { .. },
            ) => Self::Removal,
            Request::Queue(_, QueueRequest::Settle(it)) if it.outcome == Outcome::Ack => {
                Self::Repeatable
            }
            Request::Queue(_, QueueRequest::Append(_) | QueueRequest::Settle(_))
            | Request::Release(_) => Self::Once,
            _ => Self::None,
        }
    }
}

impl Shard {
    /// Makes a request batch wait for its batch, and notes there what a repeat must know.
    pub(super) fn journal_progress(
        &mut self,
        request_batch: (SessionId, u64, u64),
        weight: Weight,
        pending: &mut Pending,
    ) {
        if weight > Weight::None {
            pending.position = self.services.log.require(false);
        }
        if let Some(mirror) = self.mirror.as_mut().filter(|_| weight >= Weight::Once) {
            let removed = match pending.answer {
                Some(Answer::Counts { messages, .. }) if weight == Weight::Removal => {
                    Some(messages)
                }
                _ => None,
            };
            mirror.acted(request_batch, &pending.refusals, removed);
        }
    }

    /// Takes out of a resent request batch what an earlier leader journalled, and answers as that did.
    pub(super) fn skip_journalled(
        &self,
        session: SessionId,
        seq: u64,
        requests: &mut Vec<Request>,
        pending: &mut Pending,
    ) {
        let Some(mirror) = self.mirror.as_ref().filter(|it| it.has_acted(session, seq)) else {
            return;
        };
        pending.refusals.extend(mirror.refusals(session, seq));
        let removed = mirror.removed_by(session, seq);
        requests.retain(|request| {
            let Request::Queue(key, request) = request else { return true };
            match (request, removed) {
                (QueueRequest::Append(it), _) => pending.credit.push((*key, it.chunk.cost())),
                (QueueRequest::Settle(_), _) => return false,
                (
                    QueueRequest::Purge
                    | QueueRequest::PurgeDeadLetters
                    | QueueRequest::Delete { .. },
                    Some(messages),
                ) => {
                    pending.answer = Some(Answer::Counts { messages, consumers: 0 });
                }
                _ => return true,
            }
            if self.queues.is_closed(*key) {
                pending.removals.push(*key);
            }
            false
        });
    }
}
