//! A channel: one ordered series of publishes and one of deliveries, which confirms or transactions
//! may govern.

use std::ops::Range;
use std::time::Instant;

use lebre_codec::Properties;
use lebre_codec::content::Address;

use super::call::{Call, Reply, Step, Then, Wait};
use super::confirms::Confirms;
use super::consumers::Consumers;
use super::event::Event;
use super::meter::{Activity, Meter};
use super::open_vhost::View;
use super::quota::Permit;
use super::route_cache::RouteCache;
use super::shard_buffers::Publication;
use super::shared::Shared;
use super::transaction::{Transaction, UncommittedPublish};
use super::unacked::{AckDeadline, Deliveries};
use super::{publish_checks, queues};
use crate::catalog::Catalog;
use crate::data::{Chunk, Message, QueueKey};
use crate::error::{Error, Resource};
use crate::ids::{ChannelId, ConsumerId};
use crate::limits::Limits;
use crate::message;
use crate::rpc::{Answer, ChunkFlags, ConsumerEvent, Outcome, QueueRequest};
use crate::status::{ChannelStatus, Counter};

#[derive(Clone, Copy, Debug)]
pub struct Publish<'a> {
    pub message: &'a Message<'a>,
    /// The message's properties, which the protocol has validated by parsing them.
    pub properties: &'a Properties<'a>,
    /// The chunk that holds the message alone, if there is one. It spares a copy.
    pub own: Option<&'a Chunk>,
    /// The message is returned if it reaches no queue.
    pub is_mandatory: bool,
}

#[derive(Debug)]
enum Mode {
    Plain,
    Confirm(Confirms),
    Transaction(Transaction),
}

#[derive(Debug)]
pub struct Channel {
    id: ChannelId,
    mode: Mode,
    routes: RouteCache,
    consumers: Consumers,
    meter: Meter,
    permits: Vec<Permit>,
}

const DONE: Step = Step::Done(Reply::Done);

impl Channel {
    pub fn new(id: ChannelId, permits: Vec<Permit>) -> Self {
        Self {
            id,
            mode: Mode::Plain,
            routes: RouteCache::default(),
            consumers: Consumers::new(id),
            meter: Meter::default(),
            permits,
        }
    }

    pub fn id(&self) -> ChannelId {
        self.id
    }

    /// Returns how many queues the message goes to.
    #[inline(always)]
    pub fn publish(
        &mut self,
        publish: &Publish<'_>,
        shared: &mut Shared,
        view: &View<'_>,
    ) -> Result<usize, Error> {
        publish_checks::check_size(publish.message.body.len() as u64, &shared.limits)?;
        if publish_checks::needs_rewrite(publish.properties) {
            return self.rewrite_and_route(publish, shared, view);
        }
        self.route(publish, &[], shared, view)
    }

    #[cold]
    #[inline(never)]
    fn rewrite_and_route(
        &mut self,
        publish: &Publish<'_>,
        shared: &mut Shared,
        view: &View<'_>,
    ) -> Result<usize, Error> {
        let Publish { message, properties, is_mandatory, .. } = *publish;
        let address = self.consumers.reply_address().cloned();
        let address = address.as_deref();
        publish_checks::rewrite(message, properties, address, view, |message, properties, keys| {
            self.route(
                &Publish { message, properties, own: None, is_mandatory },
                keys,
                shared,
                view,
            )
        })
    }

    #[inline(always)]
    fn route(
        &mut self,
        publish: &Publish<'_>,
        further_keys: &[(&[u8], bool)],
        shared: &mut Shared,
        view: &View<'_>,
    ) -> Result<usize, Error> {
        let Publish { message, properties, own, is_mandatory } = *publish;
        let counting = (&mut self.meter, &mut shared.activity);
        let route = self.routes.find(message.address, properties, further_keys, counting, view)?;
        publish_checks::check_properties(properties, view)?;
        let queues = &route.queues[..];
        let must_return = is_mandatory && !route.is_routed;
        let flags = ChunkFlags::of(properties);
        let mut publication = Publication { message, own, flags, number: None, is_moved: false };
        match &mut self.mode {
            Mode::Plain => {}
            Mode::Confirm(confirms) => {
                let number = confirms.number(self.id.number, &mut shared.confirming);
                publication.number = Some((self.id, number));
            }
            Mode::Transaction(transaction) => {
                transaction.publish(
                    queues,
                    &publication,
                    must_return,
                    &mut shared.ingress,
                    view,
                )?;
                return Ok(queues.len());
            }
        }
        self.meter.published(queues.len(), must_return);
        if queues.is_empty() {
            self.meter.note_unroutable(Address(message.address).split().1, must_return);
        }
        send(self.id.number, queues, &publication, must_return, shared);
        Ok(queues.len())
    }

    /// Adds a message that an operator has taken from another queue. It is confirmed like a publish.
    pub fn append_moved(
        &mut self,
        queue: QueueKey,
        message: &Message<'_>,
        is_durable: bool,
        shared: &mut Shared,
    ) {
        let Mode::Confirm(confirms) = &mut self.mode else {
            unreachable!("a move selects confirms, since it must know what its target has taken")
        };
        let number = Some((self.id, confirms.number(self.id.number, &mut shared.confirming)));
        let mut flags = ChunkFlags::of(&message::properties(message));
        flags.persistent |= is_durable;
        let publication = Publication { message, own: None, flags, number, is_moved: true };
        shared.shards.append(&[queue], &publication);
    }

    /// The channel's last publish, for `confirm` once the shards have done this round.
    pub fn end_confirm_round(&mut self) -> Option<(ChannelId, u64)> {
        let Mode::Confirm(confirms) = &mut self.mode else { return None };
        Some((self.id, confirms.end_round()))
    }

    /// Notes that a queue had no room for these publishes.
    pub fn refused(&mut self, publishes: Range<u64>) {
        match &mut self.mode {
            Mode::Plain => {}
            Mode::Confirm(confirms) => confirms.refuse(publishes),
            Mode::Transaction(transaction) => transaction.is_refused = true,
        }
    }

    /// Answers every publish up to `last`, in order and with as few events as can be.
    pub fn confirm(&mut self, last: u64, shared: &mut Shared) {
        let Mode::Confirm(confirms) = &mut self.mode else { return };
        while let Some((publishes, is_accepted)) = confirms.take_next(last) {
            if is_accepted {
                self.meter.counters[Counter::Confirm] += publishes.end() - publishes.start() + 1;
            }
            let channel = self.id.number;
            shared.events.push_back(Event::Confirmed { channel, publishes, is_accepted });
        }
    }

    #[inline]
    pub fn handle(
        &mut self,
        consumer: ConsumerId,
        event: ConsumerEvent,
        shared: &mut Shared,
        now: Instant,
    ) -> Option<Event> {
        self.consumers.handle(consumer, event, &mut self.meter.counters, shared, now)
    }

    pub fn has_unacked(&self) -> bool {
        !self.consumers.unacked.is_empty()
    }

    #[inline]
    pub fn settle(
        &mut self,
        tag: u64,
        multiple: bool,
        outcome: Outcome,
        shared: &mut Shared,
    ) -> Result<(), Error> {
        let (last, end) = if multiple && tag == 0 {
            (None, u64::MAX)
        } else {
            let unknown = || Error::precondition(format_args!("unknown delivery tag {tag}"));
            (Some(self.consumers.unacked.take_one(tag).ok_or_else(unknown)?), tag)
        };
        while multiple && let Some(earlier) = self.consumers.unacked.take_oldest(end) {
            self.settle_or_defer(earlier, outcome, shared);
        }
        if let Some(last) = last {
            self.settle_or_defer(last, outcome, shared);
        }
        Ok(())
    }

    #[inline]
    fn settle_or_defer(&mut self, deliveries: Deliveries, outcome: Outcome, shared: &mut Shared) {
        match &mut self.mode {
            Mode::Transaction(transaction) => transaction.settlements.push((deliveries, outcome)),
            _ => self.settle_now(deliveries, outcome, shared),
        }
    }

    #[inline]
    fn settle_now(&mut self, deliveries: Deliveries, outcome: Outcome, shared: &mut Shared) {
        self.consumers.settle(deliveries, outcome, &mut self.meter.counters, &mut shared.shards);
    }

    /// Takes the first step of a call.
    pub fn start(
        &mut self,
        call: Call<'_>,
        shared: &mut Shared,
        view: &View<'_>,
    ) -> Result<Step, Error> {
        let session = shared.session;
        match call {
            Call::Change(change) => Ok(Step::Wait(Wait::Commit(change), Then::Reply)),
            Call::InspectExchange(name) if name.is_empty() => Err(Error::default_exchange()),
            Call::InspectExchange(name) => {
                view.access().check_any(view.vhost.exchange_resource(&name))?;
                view.vhost.existing_exchange(&name).map(|_| DONE)
            }
            Call::DeclareQueue(declaration) => queues::declare(declaration, view),
            Call::InspectQueue(queue) => queues::inspect(queue, session, view),
            Call::PurgeQueue(queue) => queues::purge(queue, session, view),
            Call::DeleteQueue { queue, if_unused, if_empty } => {
                queues::delete(queue, QueueRequest::Delete { if_unused, if_empty }, session, view)
            }
            Call::Consume(request) => self.consumers.consume(request, shared, view),
            Call::Cancel(serial) => Ok(self.consumers.cancel(serial)),
            Call::Get { queue, no_ack } => self.consumers.get(queue, no_ack, shared, view),
            Call::SetPrefetch { count, is_global } => {
                Ok(self.consumers.set_prefetch(count, is_global, &mut shared.shards))
            }
            Call::Recover => {
                while let Some(deliveries) = self.consumers.unacked.take_oldest(u64::MAX) {
                    self.settle_now(deliveries, Outcome::Return { failed: false }, shared);
                }
                Ok(DONE)
            }
            Call::SelectConfirms => self.select(Mode::Confirm(Confirms::default())),
            Call::SelectTransactions => self.select(Mode::Transaction(Transaction::default())),
            Call::Commit => self.commit(shared, view),
            Call::Rollback => self.roll_back(shared),
            Call::Close => {
                self.release(shared);
                Ok(Step::Wait(Wait::Barrier { sync: false }, Then::Close))
            }
        }
    }

    /// Takes the next step of a call whose queue has been declared.
    pub fn resume_with_queue(&mut self, then: Then, key: QueueKey) -> Step {
        match then {
            Then::ConsumeReplies { queue, consumer } => self.consumers.start(key, queue, consumer),
            then => Step::Wait(Wait::Ask(key, QueueRequest::Inspect), then),
        }
    }

    /// Takes the next step of a call whose wait is over.
    pub fn resume(
        &mut self,
        then: Then,
        answer: Answer,
        vhost: &str,
        shared: &mut Shared,
        now: Instant,
    ) -> Result<Step, Error> {
        let resource = |queue| Resource::queue(queue, vhost);
        match then {
            Then::Reply => Ok(DONE),
            Then::Declare { queue, declaration } => {
                queues::declared(queue, declaration, &answer, vhost)
            }
            Then::Purge(ref queue) => queues::purged(resource(queue), &answer),
            Then::Delete(ref queue) => queues::deleted(resource(queue), &answer),
            Then::Consume { queue, is_stream, consumer } => {
                self.consumers.started(consumer, Resource::queue(&queue, vhost), is_stream, &answer)
            }
            Then::ConsumeReplies { ref queue, .. } => Err(Error::not_found(resource(queue))),
            Then::Cancel(serial) => {
                self.consumers.remove(serial, &mut shared.shards);
                Ok(DONE)
            }
            Then::Get { ref queue, key, no_ack, timeout_ms } => match answer {
                Answer::Got { run, remaining } => {
                    self.meter.counters.deliver(1, true, no_ack, run.redelivered);
                    let tag = self.consumers.issue_tags(&run);
                    if !no_ack {
                        self.consumers.await_acks(tag, &run, (key, None), timeout_ms, shared, now);
                    }
                    Ok(Step::Done(Reply::Got { tag, run, remaining }))
                }
                Answer::Empty => {
                    self.meter.counters[Counter::GetEmpty] += 1;
                    Ok(Step::Done(Reply::Empty))
                }
                Answer::TooManyUnacked => Err(Error::precondition(format_args!(
                    "this connection holds {} unacked messages",
                    shared.limits.unacked_messages
                ))),
                _ => Err(Error::not_found(resource(queue))),
            },
            Then::SetPrefetch => Ok(self.consumers.prefetch_set(&mut shared.shards)),
            Then::SettleTransaction => self.settle_transaction(shared),
            Then::Close => Ok(Step::Closed),
        }
    }

    fn select(&mut self, mode: Mode) -> Result<Step, Error> {
        match (&self.mode, &mode) {
            (Mode::Plain, _) => self.mode = mode,
            (Mode::Transaction(_), Mode::Confirm(_)) => {
                return Err(Error::precondition("cannot switch from tx to confirm mode"));
            }
            (Mode::Confirm(_), Mode::Transaction(_)) => {
                return Err(Error::precondition("cannot switch from confirm to tx mode"));
            }
            _ => {}
        }
        Ok(DONE)
    }

    /// How many publishes the open transaction has, if the channel is transactional.
    pub fn uncommitted_publishes(&self) -> Option<usize> {
        let Mode::Transaction(transaction) = &self.mode else { return None };
        Some(transaction.publish_count())
    }

    fn uncommitted_settlements(&self) -> impl Iterator<Item = &Deliveries> {
        let settlements = match &self.mode {
            Mode::Transaction(transaction) => &transaction.settlements[..],
            _ => &[],
        };
        settlements.iter().map(|(deliveries, _)| deliveries)
    }

    fn transaction(&mut self) -> Result<&mut Transaction, Error> {
        match &mut self.mode {
            Mode::Transaction(transaction) => Ok(transaction),
            _ => Err(Error::precondition("channel is not transactional")),
        }
    }

    fn commit(&mut self, shared: &mut Shared, view: &View<'_>) -> Result<Step, Error> {
        let transaction = self.transaction()?;
        transaction.check_still_allowed(view)?;
        let publishes = transaction.take_publishes(&mut shared.ingress);
        for (number, publish) in (1..).zip(publishes) {
            let UncommittedPublish { chunk, queues, flags, must_return } = publish;
            let own = Some(&chunk);
            let number = Some((self.id, number));
            for message in &mut chunk.messages() {
                let publication =
                    Publication { message: &message, own, flags, number, is_moved: false };
                self.meter.switch_to(Address(message.address).split().0, &mut shared.activity);
                self.meter.published(queues.len(), must_return);
                send(self.id.number, &queues, &publication, must_return, shared);
            }
        }
        Ok(Step::Wait(Wait::Barrier { sync: false }, Then::SettleTransaction))
    }

    fn settle_transaction(&mut self, shared: &mut Shared) -> Result<Step, Error> {
        let transaction = self.transaction()?;
        // The acks of a refused transaction are not applied, so that nothing is lost.
        if transaction.is_refused {
            return Err(Error::precondition("partial tx completion"));
        }
        let settlements = std::mem::take(&mut transaction.settlements);
        if settlements.is_empty() {
            return Ok(DONE);
        }
        for (deliveries, outcome) in settlements {
            self.settle_now(deliveries, outcome, shared);
        }
        Ok(Step::Wait(Wait::Barrier { sync: true }, Then::Reply))
    }

    fn roll_back(&mut self, shared: &mut Shared) -> Result<Step, Error> {
        let transaction = self.transaction()?;
        transaction.take_publishes(&mut shared.ingress);
        for (deliveries, _) in std::mem::take(&mut transaction.settlements) {
            self.consumers.unacked.insert(deliveries);
        }
        Ok(DONE)
    }

    /// Fails if an ack is overdue. Otherwise it asks to be called again when one will be.
    pub fn check_acks(&self, shared: &mut Shared, now: Instant) -> Result<(), Error> {
        let pending = self.consumers.unacked.spans().chain(self.uncommitted_settlements());
        let deadlines = pending.filter_map(|deliveries| deliveries.deadline);
        let Some(AckDeadline { at, timeout_ms }) = deadlines.min_by_key(|deadline| deadline.at)
        else {
            return Ok(());
        };
        if at <= now {
            return Err(Error::precondition(format_args!(
                "delivery acknowledgement on channel {} timed out. Timeout value used: {timeout_ms} \
                 ms. This timeout value can be configured, see consumers doc guide to learn more",
                self.id.number
            )));
        }
        shared.check_acks_by(at);
        Ok(())
    }

    pub fn recheck(
        &mut self,
        catalog: &Catalog,
        limits: &Limits,
        view: &View<'_>,
    ) -> Result<(), Error> {
        self.consumers.recheck(catalog, limits, view)
    }

    /// Ends the consumers, requeues what the channel holds, and drops what it had not committed.
    pub fn release(&mut self, shared: &mut Shared) {
        self.consumers.release(&mut shared.shards);
        self.account(&mut shared.activity);
        shared.activity.churn.channels_closed += u64::from(!self.permits.is_empty());
        self.permits.clear();
        if let Mode::Transaction(transaction) = &mut self.mode {
            transaction.take_publishes(&mut shared.ingress);
        }
    }

    /// Adds what the channel has done since the last call to its client's activity.
    pub fn account(&mut self, activity: &mut Activity) {
        if let Mode::Confirm(confirms) = &self.mode {
            self.meter.counters[Counter::PublishToConfirm] = confirms.published();
        }
        self.meter.add_to(activity);
    }

    pub fn status(&mut self, activity: &mut Activity, now: Instant) -> ChannelStatus {
        self.account(activity);
        let unconfirmed = match &self.mode {
            Mode::Confirm(confirms) => Some(confirms.unconfirmed()),
            _ => None,
        };
        let uncommitted_publishes = self.uncommitted_publishes();
        let (prefetch, global_prefetch) = self.consumers.prefetches();
        let count = |deliveries: &Deliveries| deliveries.count;
        ChannelStatus {
            number: self.id.number,
            confirms: unconfirmed.is_some(),
            is_transactional: uncommitted_publishes.is_some(),
            prefetch,
            global_prefetch,
            unacked: self.consumers.unacked.spans().map(count).sum(),
            unacked_by_holder: self.consumers.unacked_by_holder(now),
            unconfirmed: unconfirmed.unwrap_or(0),
            uncommitted_publishes: uncommitted_publishes.unwrap_or(0) as u64,
            uncommitted_acks: self.uncommitted_settlements().map(count).sum(),
            counters: self.meter.counters,
            consumers: self.consumers.statuses(),
        }
    }
}

/// Sends a message to its queues, or back to its publisher.
#[inline(always)]
fn send(
    channel: u16,
    queues: &[QueueKey],
    publication: &Publication<'_>,
    must_return: bool,
    shared: &mut Shared,
) {
    shared.activity.sizes.observe(publication.message.body.len());
    shared.shards.append(queues, publication);
    if must_return {
        let message = publication.own.cloned().unwrap_or_else(|| Chunk::of(publication.message));
        shared.events.push_back(Event::Returned { channel, message });
    }
}
