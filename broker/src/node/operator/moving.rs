//! Moving messages between queues. Each is held in its queue until its target has it on disk, so a
//! full or deleted target leaves it where it was, and a crash can repeat it and never lose it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use lebre_engine::Error;
use lebre_engine::catalog::{Right, Vhost};
use lebre_engine::data::records::Name;
use lebre_engine::data::{ChunkBuilder, Message, QueueKey};
use lebre_engine::message::{self, death};
use lebre_engine::rpc::delayed::{DelayedPage, DelayedRequest, MessageId};
use lebre_engine::rpc::{
    Answer, Append, ChunkFlags, Outcome, QueueRequest, Receipt, Request, ShardEvent,
};
use rangemap::RangeSet;

use super::pages::{Item, Part, delayed_items, ids_of, lane_items, seqs_of};
use super::{Action, Found, MessageState, Operator, Source, settle};
use crate::node::line::{CHANNEL, Line};

/// One call works for about this long.
const TURN: Duration = Duration::from_secs(2);

type Named = (Name, QueueKey);

#[derive(Clone, Debug)]
pub enum Destination {
    Queue(Name),
    /// Where each last died, with the exchange and routing key that it had there.
    LastDeath,
    /// The same for where each first died.
    FirstDeath,
}

/// Unacked messages are always passed over.
#[derive(Clone, Debug)]
pub struct Selection {
    /// By id. Without them, all that are ready at the start, and all that are delayed.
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
    /// What there was no time for.
    pub rest: Vec<Range<MessageId>>,
}

/// The messages for one target, and their ids in the source.
#[derive(Default)]
struct Load {
    chunks: Vec<(ChunkBuilder, ChunkFlags)>,
    ids: Vec<MessageId>,
}

impl Load {
    fn push(&mut self, id: MessageId, message: &Message<'_>, is_durable: bool) {
        let properties = message::properties(message);
        let persistent = is_durable || properties.is_persistent();
        let flags = ChunkFlags { persistent, has_expiring: properties.expiration.is_some() };
        if !matches!(self.chunks.last(), Some((open, same)) if *same == flags && open.has_room_for(message))
        {
            self.chunks.push((ChunkBuilder::default(), flags));
        }
        if let Some((open, _)) = self.chunks.last_mut() {
            open.push(message);
        }
        self.ids.push(id);
    }

    /// Numbers the messages from zero, as a refusal will.
    fn appends(chunks: Vec<(ChunkBuilder, ChunkFlags)>) -> impl Iterator<Item = QueueRequest> {
        chunks.into_iter().scan(0, |next, (builder, flags)| {
            let count = builder.count();
            let receipts =
                vec![Receipt { messages: 0..count, channel: CHANNEL, first_publish: *next }];
            *next += u64::from(count);
            Some(QueueRequest::Append(Append {
                chunk: builder.finish(),
                flags,
                receipts,
                is_moved: true,
            }))
        })
    }
}

/// One call's work.
struct Mover {
    operator: Operator,
    line: Line,
    source: Found,
    destination: Destination,
    /// What has yet to be looked at, in order. The ids of delayed messages are last.
    remaining: VecDeque<Range<MessageId>>,
    /// What the source has yet to hear of the messages that were claimed.
    outcomes: Vec<(Range<MessageId>, Outcome)>,
    moved: Moved,
}

impl Operator {
    /// It takes what moving them by hand would: to read the queue and to write to `amq.default`.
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
        let mover = Mover {
            operator: self.clone(),
            line: Line::open(&self.node),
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
        let deadline = Instant::now() + TURN;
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
        let settlements = self.take_settlements();
        self.line.tell(self.source.key, settlements, true).await?;
        Ok(self.moved)
    }

    async fn select(&mut self, selection: &Selection) -> Result<(), Error> {
        let is_wanted = |state| match selection.state {
            Some(wanted) => state == wanted,
            None => state != MessageState::DeadLettered || selection.ranges.is_some(),
        };
        let (parts, _) = self.operator.parts(&mut self.line, &self.source, is_wanted).await?;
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

    fn take_settlements(&mut self) -> Vec<QueueRequest> {
        self.outcomes.drain(..).map(|(ids, outcome)| settle(seqs_of(&ids), outcome)).collect()
    }

    /// Settles the previous page, and claims the next.
    async fn claim(&mut self, claim: QueueRequest) -> Result<Answer, Error> {
        let key = self.source.key;
        let requests = self.take_settlements().into_iter().chain([claim]);
        let requests = requests.map(|request| Request::Queue(key, request)).collect();
        Ok(self.line.call(key.shard, requests).await?.0)
    }

    /// Moves the start of `ids`, which is the first of `remaining`. Returns as `carry` does.
    async fn move_lane_page(&mut self, ids: &Range<MessageId>, wanted: u64) -> Result<bool, Error> {
        let claim =
            QueueRequest::Claim { channel: CHANNEL, range: seqs_of(ids), max_count: wanted };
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
        let claim = QueueRequest::Delayed(DelayedRequest::Claim(CHANNEL, from));
        let Answer::Delayed(page) = self.claim(claim).await? else {
            return Err(self.operator.gone(&self.source.source));
        };
        let items = self.choose(&page, wanted);
        if page.chunks.is_empty() {
            return Ok(true);
        }
        let may_go_on = self.carry(items).await?;
        let moved = self.outcomes.drain(..).filter(|(_, outcome)| *outcome == Outcome::Ack);
        let remove = DelayedRequest::Remove(CHANNEL, moved.map(|(ids, _)| ids).collect());
        self.line.ask(self.source.key, QueueRequest::Delayed(remove)).await?;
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

    /// Returns false if the one target takes no more.
    async fn carry(&mut self, items: Vec<Item<'_>>) -> Result<bool, Error> {
        let catalog = self.operator.node.catalog();
        let vhost = self.operator.vhost_in(&catalog)?;
        let mut loads = BTreeMap::<Named, Load>::new();
        for item in &items {
            match self.target_of(item, vhost) {
                Ok((target, address)) => {
                    let address = address.as_deref().unwrap_or(item.message.address);
                    let load = loads.entry(target).or_default();
                    death::start_afresh(&Message { address, ..item.message }, |message| {
                        load.push(item.id, message, item.is_durable);
                    });
                }
                Err(reason) => self.leave(item.id, || reason),
            }
        }
        let mut is_full = loads.is_empty() && !items.is_empty();
        for ((name, key), Load { chunks, ids }) in loads {
            let requests = Load::appends(chunks)
                .chain([QueueRequest::Extent])
                .map(|it| Request::Queue(key, it));
            let (answer, events) = self.line.call(key.shard, requests.collect()).await?;
            let refused = events.into_iter().filter_map(|event| match event {
                ShardEvent::Refused(_, numbers) => Some(numbers),
                _ => None,
            });
            let (refused, moved_before): (RangeSet<_>, _) = (refused.collect(), self.moved.moved);
            for (number, id) in (0..).zip(ids) {
                if answer == Answer::Gone {
                    self.leave(id, || format!("queue '{name}' has been deleted"));
                } else if refused.contains(&number) {
                    self.leave(id, || format!("queue '{name}' is full, or has a message with the same deduplication id"));
                } else {
                    self.moved.moved += 1;
                    self.settle(id, Outcome::Ack);
                }
            }
            is_full = self.moved.moved == moved_before;
        }
        Ok(!is_full || !matches!(self.destination, Destination::Queue(_)))
    }

    /// The queue, and the message's new address if it gets one.
    fn target_of(
        &self,
        item: &Item<'_>,
        vhost: &Vhost,
    ) -> Result<(Named, Option<Vec<u8>>), String> {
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
