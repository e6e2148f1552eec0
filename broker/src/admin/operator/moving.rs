//! Moving messages between queues. Each is held in its queue until its target has it on disk, so a
//! full or deleted target leaves it where it was, and a crash can repeat it and never lose it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use lebre_engine::Error;
use lebre_engine::catalog::{Right, Vhost};
use lebre_engine::client::{Client, Event, Reply};
use lebre_engine::data::records::Name;
use lebre_engine::data::{Message, QueueKey};
use lebre_engine::ids::ChannelId;
use lebre_engine::message::death;
use lebre_engine::rpc::delayed::{DelayedPage, DelayedRequest, MessageId};
use lebre_engine::rpc::{Answer, Outcome, QueueRequest, Request};
use rangemap::RangeSet;

use super::pages::{Item, Part, delayed_items, ids_of, lane_items, seqs_of};
use super::{Action, MessageState, OpenSource, Operator, Source};
use crate::admin::client::OperatorClient;

/// One call works for about this long.
const CALL_DURATION: Duration = Duration::from_secs(2);

type Target = (Name, QueueKey);

#[derive(Clone, Debug)]
pub enum Destination {
    Queue(Name),
    /// The queue in which each message last died, with the exchange and routing key that it had there.
    LastDeath,
    /// The same for where each first died.
    FirstDeath,
}

/// Unacked messages are always passed over.
#[derive(Clone, Debug)]
pub struct Selection {
    /// The ids to move. Without them, all the messages move that are ready at the start or delayed.
    pub ranges: Option<Vec<Range<MessageId>>>,
    /// Only messages in this state. Dead letters go only if this or their ids name them.
    pub state: Option<MessageState>,
    pub max_count: u64,
}

#[derive(Debug, Default)]
pub struct Moved {
    pub moved: u64,
    /// How many could not go and are still in their places.
    pub left: u64,
    /// Why the first of those could not.
    pub reason: Option<String>,
    /// The ids that this call had no time for.
    pub rest: Vec<Range<MessageId>>,
}

/// One call's work.
struct Mover {
    operator: Operator,
    client: OperatorClient,
    channel: ChannelId,
    source: OpenSource,
    destination: Destination,
    /// The ids that have yet to be looked at, in order. The ids of delayed messages are last.
    remaining: VecDeque<Range<MessageId>>,
    /// What the source has yet to hear of the messages that were claimed.
    outcomes: Vec<(Range<MessageId>, Outcome)>,
    /// How many messages have been offered to targets. Their confirms count the same way.
    appended: u64,
    moved: Moved,
}

impl Operator {
    /// This needs the permissions that moving the messages by hand would: to read the queue, and to
    /// write to `amq.default`.
    pub async fn relocate(
        &self,
        source: Source,
        selection: Selection,
        destination: Destination,
    ) -> Result<Moved, Error> {
        let source = self.find(Action::Take("move messages from"), source)?;
        let catalog = self.node.catalog();
        let vhost = self.vhost_in(&catalog)?;
        vhost.access(&self.principal).check(Right::Write, vhost.exchange_resource(""))?;
        if let Destination::Queue(name) = &destination
            && vhost.existing_queue(name)?.record.key == source.key
        {
            return Err(Error::precondition("the messages are already in that queue"));
        }
        if selection.state == Some(MessageState::Unacked) {
            return Err(Error::precondition("unacked messages cannot be moved"));
        }
        let (client, channel) = self.open_confirming_channel().await?;
        let mover = Mover {
            operator: self.clone(),
            client,
            channel,
            appended: 0,
            source,
            destination,
            remaining: VecDeque::new(),
            outcomes: Vec::new(),
            moved: Moved::default(),
        };
        // If the caller gave up halfway, messages that the target has would be requeued as well.
        tokio::spawn(mover.run(selection)).await.unwrap_or_else(|_| Err(Error::stopping()))
    }
}

impl Mover {
    async fn run(mut self, selection: Selection) -> Result<Moved, Error> {
        let deadline = Instant::now() + CALL_DURATION;
        self.select(&selection).await?;
        while let Some(ids) = self.remaining.front().cloned() {
            let wanted = selection.max_count - self.moved.moved;
            let may_go_on = match Part::of(ids.start) {
                Part::Schedule => self.move_delayed_page(ids.start, wanted).await?,
                _ => self.move_lane_page(&ids, wanted).await?,
            };
            if !may_go_on || self.moved.moved >= selection.max_count {
                break;
            }
            if Instant::now() >= deadline {
                self.moved.rest = std::mem::take(&mut self.remaining).into();
            }
        }
        let shard = self.source.key.shard;
        self.settle_and(|client| client.await_writes(shard, true))?;
        self.client.reply().await?;
        Ok(self.moved)
    }

    async fn select(&mut self, selection: &Selection) -> Result<(), Error> {
        let is_wanted = |state| match selection.state {
            Some(wanted) => state == wanted,
            None => state != MessageState::DeadLettered || selection.ranges.is_some(),
        };
        let (parts, _) = self.operator.parts(&mut self.client, &self.source, is_wanted).await?;
        let Some(ranges) = &selection.ranges else {
            self.remaining = parts.into();
            return Ok(());
        };
        let chosen: RangeSet<_> = ranges.iter().filter(|ids| !ids.is_empty()).cloned().collect();
        for part in parts {
            let clip = |ids: &Range<MessageId>| ids.start.max(part.start)..ids.end.min(part.end);
            self.remaining.extend(chosen.overlapping(&part).map(clip));
        }
        Ok(())
    }

    /// Tells the source what has become of the messages that were claimed, and then makes a call.
    fn settle_and(&mut self, call: impl FnOnce(&mut Client)) -> Result<(), Error> {
        self.client.with(|client| {
            for (ids, outcome) in self.outcomes.drain(..) {
                client.settle_claimed(self.channel, self.source.key, seqs_of(&ids), outcome);
            }
            call(client);
        })
    }

    /// Settles the previous page, and claims the next.
    async fn claim(&mut self, claim: QueueRequest) -> Result<Answer, Error> {
        let key = self.source.key;
        self.settle_and(|client| client.ask(key.shard, Request::Queue(key, claim)))?;
        self.client.answer().await
    }

    /// Moves the start of `ids`, which is the first of `remaining`. Returns as `carry` does.
    async fn move_lane_page(&mut self, ids: &Range<MessageId>, wanted: u64) -> Result<bool, Error> {
        let claim =
            QueueRequest::Claim { channel: self.channel, range: seqs_of(ids), max_count: wanted };
        let Answer::Page(page) = self.claim(claim).await? else {
            return Err(self.operator.gone(&self.source.source));
        };
        self.remaining.pop_front();
        if !page.rest.range.is_empty() {
            self.remaining.push_front(ids_of(page.rest.range.clone()));
        }
        self.carry(lane_items(&page).collect()).await
    }

    /// Moves all of `remaining` that one page of the schedule has. Returns as `carry` does.
    async fn move_delayed_page(&mut self, from: MessageId, wanted: u64) -> Result<bool, Error> {
        let claim = QueueRequest::Delayed(DelayedRequest::Claim(self.channel, from));
        let Answer::Delayed(page) = self.claim(claim).await? else {
            return Err(self.operator.gone(&self.source.source));
        };
        let items = self.choose(&page, wanted);
        if page.chunks.is_empty() {
            return Ok(true);
        }
        let may_go_on = self.carry(items).await?;
        let moved = self.outcomes.drain(..).filter(|(_, outcome)| *outcome == Outcome::Ack);
        let remove = DelayedRequest::Remove(self.channel, moved.map(|(ids, _)| ids).collect());
        self.client.ask(self.source.key, QueueRequest::Delayed(remove)).await?;
        Ok(may_go_on)
    }

    /// The first `wanted` messages of the page that are among `remaining`, which goes on after them.
    fn choose<'a>(&mut self, page: &'a DelayedPage, wanted: u64) -> Vec<Item<'a>> {
        let is_chosen = |item: &Item<'_>| {
            let index = self.remaining.partition_point(|ids| ids.end <= item.id);
            self.remaining.get(index).is_some_and(|ids| ids.contains(&item.id))
        };
        let mut chosen = delayed_items(page).filter(is_chosen);
        let items = chosen.by_ref().take(wanted.try_into().unwrap_or(usize::MAX)).collect();
        let next = chosen.next().map(|item| item.id).or(page.next).unwrap_or(MessageId::MAX);
        drop(chosen);
        self.remaining.drain(..self.remaining.partition_point(|ids| ids.end <= next));
        if let Some(ids) = self.remaining.front_mut() {
            ids.start = ids.start.max(next);
        }
        items
    }

    /// Gives claimed messages to their targets. Returns false if the one target takes no more.
    async fn carry(&mut self, items: Vec<Item<'_>>) -> Result<bool, Error> {
        let catalog = self.operator.node.catalog();
        let vhost = self.operator.vhost_in(&catalog)?;
        let mut by_target = BTreeMap::<Target, Vec<_>>::new();
        for item in &items {
            match self.target_of(item, vhost) {
                Ok((target, address)) => by_target.entry(target).or_default().push((item, address)),
                Err(reason) => self.leave(item.id, || reason),
            }
        }
        let mut is_full = by_target.is_empty() && !items.is_empty();
        for ((name, key), items) in by_target {
            let moved_before = self.moved.moved;
            let first = self.appended + 1;
            let refused = self.append(key, &items).await?;
            for (number, (item, _)) in (first..).zip(items) {
                match &refused {
                    None => self.leave(item.id, || format!("queue '{name}' has been deleted")),
                    Some(refused) if refused.contains(&number) => self.leave(item.id, || {
                        format!("queue '{name}' is full, or has a message with the same deduplication id")
                    }),
                    Some(_) => {
                        self.moved.moved += 1;
                        self.settle(item.id, Outcome::Ack);
                    }
                }
            }
            is_full = self.moved.moved == moved_before;
        }
        Ok(!is_full || !matches!(self.destination, Destination::Queue(_)))
    }

    /// Returns once the target has the messages on disk, with the numbers of those that it refused, or
    /// with `None` if it no longer exists.
    async fn append(
        &mut self,
        target: QueueKey,
        items: &[(&Item<'_>, Option<Vec<u8>>)],
    ) -> Result<Option<RangeSet<u64>>, Error> {
        self.client.with(|client| {
            for (item, address) in items {
                let address = address.as_deref().unwrap_or(item.message.address);
                death::start_afresh(&Message { address, ..item.message }, |message| {
                    client.append_moved(self.channel.number, target, message, item.is_durable);
                });
            }
            // A publish to a deleted queue is confirmed too, so the answer tells whether this one exists.
            client.ask(target.shard, Request::Queue(target, QueueRequest::Extent));
        })?;
        self.appended += items.len() as u64;
        let mut refused = RangeSet::new();
        let mut exists = None;
        let mut confirmed = 0;
        while exists.is_none() || confirmed < self.appended {
            match self.client.next_event().await? {
                Event::Answered(reply) => {
                    exists = Some(!matches!(reply?, Reply::Answer(Answer::Gone)));
                }
                Event::Confirmed { publishes, is_accepted, .. } => {
                    confirmed = *publishes.end();
                    refused.extend((!is_accepted).then(|| *publishes.start()..confirmed + 1));
                }
                _ => {}
            }
        }
        Ok((exists == Some(true)).then_some(refused))
    }

    /// The queue, and the message's new address if it gets one.
    fn target_of(
        &self,
        item: &Item<'_>,
        vhost: &Vhost,
    ) -> Result<(Target, Option<Vec<u8>>), String> {
        let place = match &self.destination {
            Destination::Queue(name) => Some((&**name, None)),
            Destination::LastDeath => death::last_place(&item.message).map(with_address),
            Destination::FirstDeath => death::first_place(&item.message).map(with_address),
        };
        let (name, address) = place.ok_or("a message has not been dead-lettered")?;
        let record =
            &vhost.queue(name).ok_or_else(|| format!("queue '{name}' does not exist"))?.record;
        // A dead letter that returns from the outbox becomes ready again, which is a change.
        if record.key == self.source.key && Part::of(item.id) != Part::Outbox {
            return Err(format!("a message died in queue '{name}', which is where it is"));
        }
        Ok(((record.name.clone(), record.key), address))
    }

    fn leave(&mut self, id: MessageId, reason: impl FnOnce() -> String) {
        self.moved.left += 1;
        self.moved.reason.get_or_insert_with(reason);
        self.settle(id, Outcome::Restore);
    }

    fn settle(&mut self, id: MessageId, outcome: Outcome) {
        match self.outcomes.last_mut() {
            Some((ids, same)) if ids.end == id && *same == outcome => ids.end += 1,
            _ => self.outcomes.push((id..id + 1, outcome)),
        }
    }
}

fn with_address((queue, address): (&str, Vec<u8>)) -> (&str, Option<Vec<u8>>) {
    (queue, Some(address))
}
