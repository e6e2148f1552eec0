//! Moving messages between queues. Each is held in its queue until its target has it on disk, so a
//! full or deleted target leaves it where it was, and a crash can repeat it and never lose it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use lebre_store::catalog::Name;
use lebre_store::{ChunkBuilder, Message, QueueKey, Seq};
use rangemap::RangeSet;

use super::{Deed, Operator, settle};
use crate::catalog::{Right, Vhost};
use crate::excerpt::Excerpt;
use crate::fault::Fault;
use crate::handoff::{Answer, Append, Notice, QueueRequest, Receipt, Request, Traits, Verdict};
use crate::message;
use crate::node::line::{CHANNEL, Line};
use crate::queue::death;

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

/// Ready messages. Unacked ones are passed over.
#[derive(Clone, Debug)]
pub struct Selection {
    /// By id. Without them, all that is in the queue at the start, and none that comes later.
    pub ranges: Option<Vec<Range<Seq>>>,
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
    pub rest: Vec<Range<Seq>>,
}

/// The messages for one target, and their ids in the source.
#[derive(Default)]
struct Load {
    chunks: Vec<(ChunkBuilder, Traits)>,
    ids: Vec<Seq>,
}

impl Load {
    fn push(&mut self, id: Seq, message: &Message<'_>, is_durable: bool) {
        let properties = message::properties(message);
        let persistent = is_durable || properties.is_persistent();
        let traits = Traits { persistent, has_expiring: properties.expiration.is_some() };
        if !matches!(self.chunks.last(), Some((open, same)) if *same == traits && open.has_room_for(message))
        {
            self.chunks.push((ChunkBuilder::default(), traits));
        }
        if let Some((open, _)) = self.chunks.last_mut() {
            open.push(message);
        }
        self.ids.push(id);
    }

    /// Numbers the messages from zero, as a refusal will.
    fn appends(chunks: Vec<(ChunkBuilder, Traits)>) -> impl Iterator<Item = QueueRequest> {
        chunks.into_iter().scan(0, |next, (builder, traits)| {
            let count = builder.count();
            let receipts =
                vec![Receipt { messages: 0..count, channel: CHANNEL, first_publish: *next }];
            *next += u64::from(count);
            Some(QueueRequest::Append(Append {
                chunk: builder.finish(),
                traits,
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
    source: Named,
    destination: Destination,
    settlements: Vec<QueueRequest>,
    moved: Moved,
}

impl Operator {
    /// It takes what moving them by hand would: to read the queue and to write to `amq.default`.
    pub async fn relocate(
        &self,
        queue: &str,
        selection: Selection,
        destination: Destination,
    ) -> Result<Moved, Fault> {
        let (key, catalog) =
            (self.queue_for(Deed::Take("move messages from"), queue)?, self.node.catalog());
        let vhost = self.vhost_in(&catalog)?;
        vhost.access(self.user.as_deref()).check(Right::Write, vhost.exchange_resource(""))?;
        if let Destination::Queue(name) = &destination
            && vhost.existing_queue(name)?.record.key == key
        {
            return Err(Fault::precondition("the messages are already in that queue"));
        }
        let (operator, line, source) = (self.clone(), Line::open(&self.node), (queue.into(), key));
        let mover = Mover {
            operator,
            line,
            source,
            destination,
            settlements: Vec::new(),
            moved: Moved::default(),
        };
        // If the caller gave up halfway, messages that the target has would be requeued as well.
        tokio::spawn(mover.run(selection)).await.unwrap_or_else(|_| Err(Fault::stopping()))
    }
}

impl Mover {
    async fn run(mut self, Selection { ranges, max_count }: Selection) -> Result<Moved, Fault> {
        let ((name, key), deadline) = (self.source.clone(), Instant::now() + TURN);
        let lanes = self.operator.extent(&mut self.line, &name, key).await?;
        let chosen: Option<RangeSet<_>> =
            ranges.map(|all| all.into_iter().filter(|it| !it.is_empty()).collect());
        let mut ranges: VecDeque<_> = match chosen {
            None => lanes.into(),
            Some(chosen) => {
                let clip = |a: &Range<Seq>, b: &Range<Seq>| a.start.max(b.start)..a.end.min(b.end);
                lanes
                    .iter()
                    .flat_map(|lane| chosen.overlapping(lane).map(move |it| clip(it, lane)))
                    .collect()
            }
        };
        while let Some(range) = ranges.pop_front() {
            let claim = QueueRequest::Claim {
                channel: CHANNEL,
                range,
                max_count: max_count - self.moved.moved,
            };
            let requests =
                self.settlements.drain(..).chain([claim]).map(|it| Request::Queue(key, it));
            let (Answer::Page(page), _) = self.line.call(key.shard, requests.collect()).await?
            else {
                return Err(self.operator.gone(&name));
            };
            if !page.rest.range.is_empty() {
                ranges.push_front(page.rest.range);
            }
            let may_go_on = self.carry(&page.excerpts).await?;
            if !may_go_on || self.moved.moved >= max_count {
                break;
            }
            if Instant::now() >= deadline {
                self.moved.rest = std::mem::take(&mut ranges).into();
            }
        }
        self.line.tell(key, self.settlements, true).await?;
        Ok(self.moved)
    }

    /// Returns false if the one target takes no more.
    async fn carry(&mut self, excerpts: &[Excerpt]) -> Result<bool, Fault> {
        let catalog = self.operator.node.catalog();
        let (vhost, mut loads) = (self.operator.vhost_in(&catalog)?, BTreeMap::new());
        for excerpt in excerpts {
            for (id, message) in excerpt.range().zip(excerpt.messages.messages()) {
                match self.target_of(&message, vhost) {
                    Ok((target, address)) => {
                        let address = address.as_deref().unwrap_or(message.address);
                        let load = loads.entry(target).or_insert_with(Load::default);
                        death::start_afresh(&Message { address, ..message }, |message| {
                            load.push(id, message, excerpt.is_durable);
                        });
                    }
                    Err(reason) => self.leave(id, || reason),
                }
            }
        }
        let mut is_full = loads.is_empty() && !excerpts.is_empty();
        for ((name, key), Load { chunks, ids }) in loads {
            let requests = Load::appends(chunks)
                .chain([QueueRequest::Extent])
                .map(|it| Request::Queue(key, it));
            let (answer, notices) = self.line.call(key.shard, requests.collect()).await?;
            let refused = notices.into_iter().filter_map(|notice| match notice {
                Notice::Refused(_, numbers) => Some(numbers),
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
                    self.settle(id, Verdict::Ack);
                }
            }
            is_full = self.moved.moved == moved_before;
        }
        Ok(!is_full || !matches!(self.destination, Destination::Queue(_)))
    }

    /// The queue, and the message's new address if it gets one.
    fn target_of(
        &self,
        message: &Message<'_>,
        vhost: &Vhost,
    ) -> Result<(Named, Option<Vec<u8>>), String> {
        let place = match &self.destination {
            Destination::Queue(name) => Some((&**name, None)),
            Destination::LastDeath => death::last_place(message).map(with_address),
            Destination::FirstDeath => death::first_place(message).map(with_address),
        };
        let (name, address) = place.ok_or("a message has not been dead-lettered")?;
        let record =
            &vhost.queue(name).ok_or_else(|| format!("queue '{name}' does not exist"))?.record;
        if record.key == self.source.1 {
            return Err(format!("a message died in queue '{name}', which is where it is"));
        }
        Ok(((record.name.clone(), record.key), address))
    }

    fn leave(&mut self, id: Seq, reason: impl FnOnce() -> String) {
        self.moved.left += 1;
        self.moved.reason.get_or_insert_with(reason);
        self.settle(id, Verdict::Restore);
    }

    fn settle(&mut self, id: Seq, verdict: Verdict) {
        match self.settlements.last_mut() {
            Some(QueueRequest::Settle(last))
                if (last.messages.end, last.verdict) == (id, verdict) =>
            {
                last.messages.end += 1;
            }
            _ => self.settlements.push(settle(id, verdict)),
        }
    }
}

fn with_address((queue, address): (&str, Vec<u8>)) -> (&str, Option<Vec<u8>>) {
    (queue, Some(address))
}
