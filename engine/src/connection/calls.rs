//! Methods that wait for a shard or for the catalog, and what those send back.

use std::time::Instant;

use bytes::Buf;
use lebre_codec::MethodId;

use super::{Connection, Decline, Phase, open_channel};
use crate::catalog::{Actor, Catalog, Command, CommandOutcome, VhostRef};
use crate::channel::{Step, Then, View, Wait, Wakeup};
use crate::error::Error;
use crate::ids::ConsumerId;
use crate::rpc::{ConsumerEvent, EventBatch, Request, ShardEvent};

#[derive(Debug)]
pub struct Call {
    channel: u16,
    method: MethodId,
    awaits_barrier: bool,
    then: Then,
    /// Consumers that were cancelled meanwhile, and whose `basic.cancel` follows the reply.
    cancelled: Vec<ConsumerId>,
}

impl Call {
    /// RabbitMQ sends `delete-ok` before the `basic.cancel` that the delete causes, and clients
    /// that read a method's reply synchronously depend on that order.
    fn defers_cancel_of(&self, consumer: ConsumerId) -> bool {
        self.channel == consumer.channel.number && matches!(self.then, Then::Delete { .. })
    }
}

impl Connection {
    /// Does what a channel asks for.
    pub(super) fn proceed(
        &mut self,
        channel: u16,
        method: MethodId,
        step: Result<Step, Error>,
        view: View<'_>,
        now: Instant,
    ) {
        let (wait, then) = match step {
            Ok(Step::Done) => return,
            Ok(Step::Closed) => return drop(self.channels.remove(&channel)),
            Ok(Step::Wait(waiting)) => *waiting,
            Err(error) => return self.refuse(channel, &error, method, now),
        };
        let awaits_barrier = matches!(wait, Wait::Barrier { .. });
        self.call = Some(Call { channel, method, awaits_barrier, then, cancelled: Vec::new() });
        match wait {
            Wait::Commit(change) => {
                let actor = Actor {
                    principal: self.shared.principal.clone(),
                    session: Some(self.shared.session),
                };
                self.commit(Command::In(VhostRef::Id(view.vhost.record.id), actor, change));
            }
            Wait::Ask(queue, question) => {
                self.shared.links.request(queue.shard, Request::Queue(queue, question));
            }
            Wait::Barrier { sync } => {
                self.shared.links.raise_barrier(sync);
                if self.shared.links.is_barrier_passed() {
                    self.resume(Ok(Wakeup::Flushed), view, now);
                }
            }
        }
    }

    /// Closes the channel or the connection, whichever the fault calls for.
    pub(super) fn refuse(&mut self, number: u16, error: &Error, method: MethodId, now: Instant) {
        match self.channels.get_mut(&number) {
            Some(channel) if error.code.closes_only_channel() => {
                let peer = self.client.peer.remote;
                let text = error.reply_text();
                tracing::info!(%peer, channel = number, error = text, "closing a channel");
                channel.fail(error, method, &mut self.shared);
            }
            _ => self.fail(error, method, now),
        }
    }

    fn resume(&mut self, wakeup: Result<Wakeup, Error>, view: View<'_>, now: Instant) {
        let Some(Call { channel: number, method, then, cancelled, .. }) = self.call.take() else {
            return;
        };
        let Some(channel) = self.channels.get_mut(&number) else { return };
        let step = wakeup.and_then(|wakeup| channel.resume(then, wakeup, &mut self.shared, view));
        for consumer in cancelled {
            channel.consumer_news(consumer, ConsumerEvent::Cancelled, &mut self.shared, now);
        }
        self.proceed(number, method, step, view, now);
    }

    /// The connection's vhost. If that or its user has been deleted, the connection is closed.
    pub(super) fn view<'a>(&mut self, catalog: &'a Catalog, now: Instant) -> Option<View<'a>> {
        let Phase::Running(record) = &self.phase else { return None };
        let Some(vhost) = catalog.vhost(record.id) else {
            let error = Error::forced(format_args!("vhost '{}' is deleted", record.name));
            self.fail(&error, MethodId::default(), now);
            return None;
        };
        let may_go_on =
            self.reviewed == Some(catalog.revalidation_index()) || self.review(vhost, catalog, now);
        may_go_on.then(|| View { vhost, catalog_index: catalog.index(), now })
    }

    /// Takes the result of the oldest command.
    pub fn committed(
        &mut self,
        result: Result<CommandOutcome, Error>,
        catalog: &Catalog,
        now: Instant,
    ) {
        self.commands_in_flight -= 1;
        if let Some(view) = self.view(catalog, now) {
            self.resume(result.map(Wakeup::Committed), view, now);
        }
    }

    pub fn report(&mut self, report: EventBatch, catalog: &Catalog, now: Instant) {
        self.shared.links.reported(&report);
        if let Some(view) = self.view(catalog, now) {
            let cost = report.events.iter().map(ShardEvent::delivery_cost).sum();
            for event in report.events {
                self.event(report.shard, event, view, now);
            }
            if cost > 0 {
                self.windows.delivered(report.shard, cost, self.shared.output.end(), now);
            }
            self.confirm();
            if self.call.as_ref().is_some_and(|call| call.awaits_barrier)
                && self.shared.links.is_barrier_passed()
            {
                self.resume(Ok(Wakeup::Flushed), view, now);
            }
        }
    }

    fn event(&mut self, shard: u16, event: ShardEvent, view: View<'_>, now: Instant) {
        match event {
            ShardEvent::Answer(answer) => self.resume(Ok(Wakeup::Answered(answer)), view, now),
            ShardEvent::NeedsAllowance(bytes) => self.windows.ask(shard, bytes),
            ShardEvent::Declined(queue, reason) => {
                if let Some((listener, channel)) =
                    self.declines.as_ref().zip(self.channels.values().next())
                {
                    let _ = listener.send(Decline {
                        queue,
                        reason,
                        queues_reached: channel.queues_reached(),
                    });
                }
            }
            ShardEvent::Refused(id, publishes) => {
                if let Some(channel) = open_channel(&mut self.channels, id) {
                    channel.refused(publishes);
                }
            }
            // What was on its way to a channel that has closed since was requeued with the rest.
            ShardEvent::Consumer(consumer, news) => {
                let Some(channel) = open_channel(&mut self.channels, consumer.channel) else {
                    return;
                };
                if matches!(news, ConsumerEvent::Cancelled)
                    && let Some(call) =
                        self.call.as_mut().filter(|call| call.defers_cancel_of(consumer))
                {
                    call.cancelled.push(consumer);
                } else {
                    let before = self.shared.output.remaining();
                    channel.consumer_news(consumer, news, &mut self.shared, now);
                    self.delivery_bytes += self.shared.output.remaining() - before;
                }
            }
        }
    }
}
