//! The one call that a client may have under way, from its first step to its answer.

use std::time::Instant;

use super::call::{Reply, Step, Then, Wait};
use super::channels::Channels;
use super::open_vhost::OpenVhost;
use super::opening::Opening;
use super::quota::Quota;
use super::shared::Shared;
use crate::catalog::{Actor, Command, CommandOutcome, VhostRef};
use crate::data::QueueKey;
use crate::error::Error;
use crate::ids::ChannelId;
use crate::rpc::{Answer, Request};

#[derive(Debug, Default)]
pub struct Calls {
    waiting: Option<Box<Waiting>>,
    /// The commands that the driver has yet to take.
    commands: Vec<Command>,
    commands_in_flight: usize,
}

#[derive(Debug)]
pub enum Waiting {
    /// For the other nodes' counts of `quotas`, which is empty once they have been asked.
    Open {
        opening: Opening,
        quotas: Vec<Quota>,
    },
    Channel {
        id: ChannelId,
        then: Then,
        awaits_barrier: bool,
    },
    /// For a shard's answer to an operator.
    Answer,
    /// For an operator's writes.
    Barrier,
}

/// What ends the wait of a channel's call.
enum Wakeup {
    /// The catalog has declared this queue.
    Queue(QueueKey),
    Answer(Answer),
}

/// The parts of the client that a call acts on.
pub struct Scope<'a> {
    pub vhost: Option<&'a OpenVhost>,
    pub channels: &'a mut Channels,
    pub shared: &'a mut Shared,
    pub now: Instant,
}

impl Calls {
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    pub fn wait(&mut self, waiting: Waiting) {
        debug_assert!(self.waiting.is_none(), "a client makes one call at a time");
        self.waiting = Some(waiting.into());
    }

    /// Leaves the call unanswered.
    pub fn abandon(&mut self) {
        self.waiting = None;
    }

    pub fn has_commands_in_flight(&self) -> bool {
        self.commands_in_flight > 0
    }

    pub fn take_commands(&mut self) -> impl Iterator<Item = Command> {
        self.commands.drain(..)
    }

    pub fn take_quotas_to_count(&mut self) -> Option<Vec<Quota>> {
        let Waiting::Open { quotas, .. } = self.waiting.as_deref_mut()? else { return None };
        Some(std::mem::take(quotas)).filter(|quotas| !quotas.is_empty())
    }

    pub fn take_opening(&mut self) -> Option<Opening> {
        match *self.waiting.take_if(|waiting| matches!(**waiting, Waiting::Open { .. }))? {
            Waiting::Open { opening, .. } => Some(opening),
            _ => None,
        }
    }

    /// Does what a step of a channel's call asks for.
    pub fn proceed(&mut self, id: ChannelId, step: Result<Step, Error>, scope: Scope<'_>) {
        let (wait, then) = match step {
            Ok(Step::Wait(wait, then)) => (wait, then),
            Ok(Step::Done(reply)) => return scope.shared.answer(Ok(reply)),
            Ok(Step::Closed) => {
                scope.channels.remove(id.number);
                return scope.shared.answer(Ok(Reply::Done));
            }
            Err(error) => return scope.shared.answer(Err(error)),
        };
        let awaits_barrier = matches!(wait, Wait::Barrier { .. });
        self.wait(Waiting::Channel { id, then, awaits_barrier });
        match wait {
            Wait::Commit(change) => {
                let vhost = scope.vhost.expect("a client that has a channel has a vhost");
                let principal = vhost.principal.clone();
                let actor = Actor { principal, session: Some(scope.shared.session) };
                self.commands.push(Command::In(VhostRef::Id(vhost.id), actor, change));
                self.commands_in_flight += 1;
            }
            Wait::Ask(queue, question) => {
                scope.shared.shards.request(queue.shard, Request::Queue(queue, question));
            }
            Wait::Barrier { sync } => {
                scope.shared.shards.raise_barrier(sync);
                self.check_barrier(scope);
            }
        }
    }

    pub fn committed(&mut self, result: Result<CommandOutcome, Error>, scope: Scope<'_>) {
        self.commands_in_flight -= 1;
        let wakeup = result.map(|outcome| match outcome {
            CommandOutcome::Queue { key, .. } => Wakeup::Queue(key),
            _ => Wakeup::Answer(Answer::Done),
        });
        self.resume_channel(wakeup, scope);
    }

    pub fn answered(&mut self, answer: Answer, scope: Scope<'_>) {
        if self.waiting.take_if(|waiting| matches!(**waiting, Waiting::Answer)).is_some() {
            return scope.shared.answer(Ok(Reply::Answer(answer)));
        }
        self.resume_channel(Ok(Wakeup::Answer(answer)), scope);
    }

    /// Goes on with a call that waits for the barrier, if the shards have passed that.
    #[inline]
    pub fn check_barrier(&mut self, scope: Scope<'_>) {
        match self.waiting.as_deref().filter(|_| scope.shared.shards.is_barrier_passed()) {
            Some(Waiting::Channel { awaits_barrier: true, .. }) => {
                self.resume_channel(Ok(Wakeup::Answer(Answer::Done)), scope);
            }
            Some(Waiting::Barrier) => {
                self.waiting = None;
                scope.shared.answer(Ok(Reply::Done));
            }
            _ => {}
        }
    }

    /// A call whose channel has been aborted meanwhile ends here without an answer.
    fn resume_channel(&mut self, wakeup: Result<Wakeup, Error>, scope: Scope<'_>) {
        let Some(Waiting::Channel { id, then, .. }) = self.waiting.take().map(|waiting| *waiting)
        else {
            return;
        };
        let Some((vhost, channel)) = scope.vhost.zip(scope.channels.find(id)) else { return };
        let step = wakeup.and_then(|wakeup| match wakeup {
            Wakeup::Queue(key) => Ok(channel.resume_with_queue(then, key)),
            Wakeup::Answer(answer) => {
                channel.resume(then, answer, &vhost.name, scope.shared, scope.now)
            }
        });
        self.proceed(id, step, scope);
    }
}
