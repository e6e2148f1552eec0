//! Serving the operators who browse and move a schedule's messages.

use std::collections::VecDeque;

use rangemap::RangeSet;

use crate::data::DueKey;
use crate::ids::SessionId;
use crate::rpc::delayed::{self, DelayedPage, DelayedRequest, MessageId};
use crate::rpc::{Answer, ShardEvent};
use crate::turn::{Holder, Sessions};

#[derive(Debug, Default)]
pub struct Operators {
    tasks: VecDeque<Task>,
    /// The channel that is moving a page. Meanwhile no message falls due, and other claims wait.
    claimant: Option<Holder>,
}

/// A request that needs a read.
#[derive(Debug)]
pub enum Task {
    Browse(SessionId, MessageId),
    Claim(Holder, MessageId),
    /// Removes the messages that have been moved. The set is not empty.
    Remove(Holder, RangeSet<MessageId>),
}

impl Task {
    pub fn session(&self) -> SessionId {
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

    /// Answers an operator's request, or returns `None` if the answer needs a read.
    pub fn request(
        &mut self,
        session: SessionId,
        request: DelayedRequest,
        is_empty: bool,
    ) -> Option<Answer> {
        let task = match request {
            DelayedRequest::Browse(_) | DelayedRequest::Claim(..) if is_empty => {
                return Some(Answer::Delayed(DelayedPage::default()));
            }
            DelayedRequest::Browse(from) => Task::Browse(session, from),
            DelayedRequest::Claim(channel, from) => Task::Claim((session, channel), from),
            DelayedRequest::Remove(channel, ids) => {
                let ids: RangeSet<_> = ids.into_iter().filter(|range| !range.is_empty()).collect();
                if ids.is_empty() {
                    self.end_claim((session, channel));
                    return Some(Answer::Done);
                }
                Task::Remove((session, channel), ids)
            }
        };
        self.tasks.push_back(task);
        None
    }

    /// Ends a channel's claim. A removal that the channel asked for still goes ahead, since the
    /// target already has those messages.
    pub fn release(&mut self, holder: Holder) {
        self.end_claim(holder);
        self.tasks.retain(|task| !matches!(task, Task::Claim(own, _) if *own == holder));
    }

    /// Makes a task that is not finished the next to be read for.
    pub fn continue_task(&mut self, task: Task) {
        self.tasks.push_front(task);
    }

    pub fn end_claim(&mut self, holder: Holder) {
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

    /// Tells every operator who waits for an answer that the queue is gone.
    pub fn answer_gone(self, under_way: Option<Task>, sessions: &mut Sessions) {
        for task in self.tasks.into_iter().chain(under_way) {
            sessions.notify(task.session(), ShardEvent::Answer(Answer::Gone));
        }
    }
}
