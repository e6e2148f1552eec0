//! Serving the operators who browse and move a schedule's messages.

use std::collections::VecDeque;

use rangemap::RangeSet;

use super::Schedule;
use crate::data::{Delayed, DueKey};
use crate::ids::SessionId;
use crate::rpc::delayed::{self, DelayedPage, DelayedRequest, MessageId};
use crate::rpc::{Answer, ShardEvent};
use crate::turn::{Holder, Sessions};

#[derive(Debug, Default)]
pub struct Operators {
    tasks: VecDeque<Task>,
    /// The channel that is moving a page. Meanwhile nothing falls due, and other claims wait.
    claimant: Option<Holder>,
}

/// A request that needs a read.
#[derive(Debug)]
pub enum Task {
    Browse(SessionId, MessageId),
    Claim(Holder, MessageId),
    /// The set is not empty.
    Remove(Holder, RangeSet<MessageId>),
}

impl Task {
    fn session(&self) -> SessionId {
        match *self {
            Self::Browse(session, _)
            | Self::Claim((session, _), _)
            | Self::Remove((session, _), _) => session,
        }
    }

    fn first_id(&self) -> MessageId {
        match self {
            Self::Browse(_, from) | Self::Claim(_, from) => *from,
            Self::Remove(_, ids) => ids.first().map_or(0, |range| range.start),
        }
    }
}

impl Operators {
    pub fn has_claim(&self) -> bool {
        self.claimant.is_some()
    }

    fn end_claim(&mut self, holder: Holder) {
        self.claimant.take_if(|claimant| *claimant == holder);
    }

    /// The first task that can go ahead, and where its read starts.
    pub fn start_task(&mut self) -> Option<(Task, DueKey)> {
        let may_start = |task: &Task| match task {
            Task::Claim(holder, _) => self.claimant.is_none_or(|claimant| claimant == *holder),
            _ => true,
        };
        let task = self.tasks.remove(self.tasks.iter().position(may_start)?)?;
        if let Task::Claim(holder, _) = task {
            self.claimant = Some(holder);
        }
        let from = delayed::key_of(task.first_id());
        Some((task, from))
    }

    /// Tells all who wait for an answer that the queue is gone.
    pub fn dismiss(self, under_way: Option<Task>, sessions: &mut Sessions) {
        for task in self.tasks.into_iter().chain(under_way) {
            sessions.notify(task.session(), ShardEvent::Answer(Answer::Gone));
        }
    }
}

impl Schedule {
    /// Answers, unless that takes a read.
    pub fn request(&mut self, session: SessionId, request: DelayedRequest) -> Option<Answer> {
        let task = match request {
            DelayedRequest::Browse(_) | DelayedRequest::Claim(..) if self.is_empty() => {
                return Some(Answer::Delayed(DelayedPage::default()));
            }
            DelayedRequest::Browse(from) => Task::Browse(session, from),
            DelayedRequest::Claim(channel, from) => Task::Claim((session, channel), from),
            DelayedRequest::Remove(channel, ids) => {
                let ids: RangeSet<_> = ids.into_iter().filter(|range| !range.is_empty()).collect();
                if ids.is_empty() {
                    self.operators.end_claim((session, channel));
                    return Some(Answer::Done);
                }
                Task::Remove((session, channel), ids)
            }
        };
        self.operators.tasks.push_back(task);
        None
    }

    /// Ends a channel's claim. A removal that it asked for goes on, since the target has those
    /// messages.
    pub fn release(&mut self, holder: Holder) {
        self.operators.end_claim(holder);
        self.operators.tasks.retain(|task| !matches!(task, Task::Claim(own, _) if *own == holder));
    }

    /// Takes the result of a task's read, and returns the messages that the task removed.
    pub(super) fn finish_task(
        &mut self,
        task: Task,
        chunks: Vec<Delayed>,
        next: Option<DueKey>,
        sessions: &mut Sessions,
    ) -> Vec<Delayed> {
        let next = next.map(delayed::first_id);
        let Task::Remove(holder @ (session, _), mut ids) = task else {
            if let (Task::Claim(holder, _), []) = (&task, &chunks[..]) {
                self.operators.end_claim(*holder);
            }
            let page = DelayedPage { chunks, next };
            sessions.notify(task.session(), ShardEvent::Answer(Answer::Delayed(page)));
            return Vec::new();
        };
        let removed = self.take(&chunks, |id| ids.contains(&id));
        self.needs_sync |= !removed.is_empty();
        // A read waits for the writes before it. So a page is read once more after a removal, and
        // when that finds nothing to remove, the removal is committed.
        if removed.is_empty() {
            ids.remove(0..next.unwrap_or(MessageId::MAX).max(1));
        }
        if ids.is_empty() {
            self.operators.end_claim(holder);
            sessions.notify(session, ShardEvent::Answer(Answer::Done));
        } else {
            self.operators.tasks.push_front(Task::Remove(holder, ids));
        }
        removed
    }
}
