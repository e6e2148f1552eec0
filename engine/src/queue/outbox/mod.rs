//! Messages on their way to other queues: dead letters, and delayed messages that are due.
//!
//! A message enters the outbox in the same write that takes it out of its queue, and leaves the
//! outbox when every target has committed it. One batch is under way at a time, and is resent until
//! then. A target remembers what it has received from each outbox, so no message is lost or
//! repeated.
//!
//! A batch that causes many copies goes out in *waves*: its targets get it a few at a time, and
//! each wave starts when the one before has been answered.

mod targets;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use self::targets::{Bundle, find_targets, must_wait};
use crate::backlog::{Backlog, Entry};

use crate::budget::Share;
use crate::catalog::QueueEntry;
use crate::catalog::settings::Discipline;
use crate::data::{Chunk, ChunkBuilder, Lane, Message, Millis, QueueKey, Seq};
use crate::routing::Route;
use crate::routing::fan_out::{self, Copies, is_shared};
use crate::rpc::{Forward, Transfer};
use crate::status::{DropReason, Drops};
use crate::turn::{CopyBudgetWait, Turn, Work};

pub const LANE: Lane = Lane(512);
/// A batch ends at this size, counted after fan-out.
const BATCH_BYTES: usize = 1024 * 1024;
/// An at-least-once batch stays in memory for as long as its target refuses it, so it is small.
const AT_LEAST_ONCE_BATCH_BYTES: usize = 32 * 1024;
/// A batch up to this size takes nothing from the node's budget for copies.
const FREE_BYTES: usize = AT_LEAST_ONCE_BATCH_BYTES;
const RETRY_MS: Millis = 1000;
/// A large wave gets more time, or a slow disk would be sent the wave again while it is still
/// writing it.
const RETRY_BYTES_PER_MS: Millis = 2048;
/// The longest that a large batch waits before it tries a silent target again.
const MAX_BACKOFF_MS: Millis = 16_000;

#[derive(Debug)]
pub struct Outbox {
    pub lane: Backlog,
    /// Messages that have not entered the lane yet, and whether they are durable.
    staged: Option<(ChunkBuilder, bool)>,
    /// The messages of the batch that is under way.
    held: Vec<Range<Seq>>,
    /// For each target that has not taken all of the batch, its transfer and the first number that
    /// it lacks.
    transfers: BTreeMap<QueueKey, (Transfer, Seq)>,
    /// The targets of the last wave that have not answered, and the first target of the next one.
    unanswered: BTreeSet<QueueKey>,
    next_wave: Option<QueueKey>,
    retry_at: Option<Millis>,
    /// The transfers' share of the node's budget for copies.
    share: Option<Share>,
    budget_wait: CopyBudgetWait,
    /// A target has let a wave go unanswered until it was due to be sent again.
    is_target_silent: bool,
    /// How often a target has been silent since a batch was last completed.
    silences: u32,
    /// The held messages that have nowhere to go. They count as dropped when they are settled.
    undeliverable: Vec<(Seq, DropReason)>,
    dropped: Drops,
    /// How many messages operators have claimed.
    claimed: u64,
    /// An operator waits for messages of the outbox, so no new batch may start.
    pub is_claim_waiting: bool,
}

/// What happens to a message that cannot be forwarded now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ForwardPolicy {
    /// The outbox does not back off or wait for a route, room or the disk, because it must not hold
    /// up the deletion of its queue.
    NeverWait,
    /// The message waits, but is dropped if it is unroutable or refused.
    AtMostOnce,
    /// The message waits, even for a route or for room in its target.
    AtLeastOnce,
}

impl Outbox {
    pub fn new(lane: Backlog) -> Self {
        Self {
            lane,
            staged: None,
            held: Vec::new(),
            transfers: BTreeMap::new(),
            unanswered: BTreeSet::new(),
            next_wave: None,
            retry_at: None,
            share: None,
            budget_wait: CopyBudgetWait::default(),
            is_target_silent: false,
            silences: 0,
            undeliverable: Vec::new(),
            dropped: Drops::default(),
            claimed: 0,
            is_claim_waiting: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lane.is_empty() && self.staged.is_none()
    }

    pub fn push(&mut self, message: &Message<'_>, durable: bool, turn: &Turn<'_>) {
        if !matches!(&self.staged, Some((open, same)) if *same == durable && open.has_room_for(message))
        {
            self.seal(turn);
        }
        self.staged.get_or_insert_with(|| (ChunkBuilder::default(), durable)).0.push(message);
    }

    /// Appends the staged messages to the lane.
    pub fn seal(&mut self, turn: &Turn<'_>) {
        let Some((builder, durable)) = self.staged.take() else { return };
        let limit = turn.limits.queue_memory_bytes;
        let page = self.lane.fresh_memory() > limit || self.lane.is_paged_beyond(limit);
        let chunk = builder.finish();
        let entry = Entry {
            chunk,
            durable,
            enqueued_at: turn.now,
            returns: 0,
            has_expiring: false,
            is_early: false,
        };
        self.lane.append(entry, page, turn.position);
    }

    /// Takes a target's receipt: the target has committed its part of the batch below `next`.
    pub fn forwarded(&mut self, target: QueueKey, next: Seq, catalog_index: u64) {
        let sent = self
            .transfers
            .get_mut(&target)
            .filter(|(transfer, _)| transfer.catalog_index == catalog_index);
        let Some((transfer, missing_from)) = sent else { return };
        *missing_from = next.max(*missing_from);
        self.unanswered.remove(&target);
        if transfer.seqs.last() < Some(&next) {
            self.transfers.remove(&target);
            if self.transfers.is_empty() {
                self.retry_at = None;
                self.silences = 0;
            }
        }
    }

    /// Does what is due: sends the next wave, resends after a timeout, or settles a finished batch
    /// and starts the next.
    pub fn forward(&mut self, source: &QueueEntry, policy: ForwardPolicy, turn: &mut Turn<'_>) {
        self.seal(turn);
        let is_answered = self.unanswered.is_empty() && !self.transfers.is_empty();
        let has_next_wave = self.next_wave.is_some() && !self.transfers.is_empty();
        // A large batch gives its memory back while it waits for a full target or for the disk.
        let is_refused = is_answered && !has_next_wave && self.share.is_some();
        if is_refused || (has_next_wave && turn.is_disk_short && policy != ForwardPolicy::NeverWait)
        {
            self.recall();
        } else if is_answered && has_next_wave {
            return self.send_wave(policy, turn);
        } else if is_answered {
            self.settle_taken();
        }
        if self.retry_at.is_some_and(|time| turn.now < time)
            && (policy != ForwardPolicy::NeverWait || !self.transfers.is_empty())
        {
            return;
        }
        self.retry_at = None;
        if policy == ForwardPolicy::AtLeastOnce
            && self.transfers.keys().all(|&target| turn.catalog.queue(target).is_none())
        {
            self.recall();
        }
        self.is_target_silent = !self.transfers.is_empty() && !self.unanswered.is_empty();
        self.silences = self.silences.saturating_add(self.is_target_silent.into());
        // One resend covers a failover. A target that stays silent has no majority, and must not
        // keep the node's budget from the queues whose targets work.
        if self.is_target_silent
            && self.silences > 1
            && self.share.is_some()
            && policy != ForwardPolicy::NeverWait
        {
            self.recall();
            let backoff = RETRY_MS.saturating_mul(2_u64.saturating_pow(self.silences - 1));
            self.retry_at = Some(turn.now + backoff.min(MAX_BACKOFF_MS));
            return;
        }
        while self.transfers.is_empty() {
            self.settle_held();
            self.next_wave = None;
            self.share = None;
            // A target ignores numbers below the start of its latest batch, so no message may
            // overtake a claimed one.
            if self.claimed > 0 || self.is_claim_waiting {
                return;
            }
            self.start_batch(source, policy, turn);
            if self.held.is_empty() {
                return;
            }
        }
        self.send_wave(policy, turn);
    }

    /// Sends the transfers from `next_wave` on, or from the start, up to the limit on copies.
    fn send_wave(&mut self, policy: ForwardPolicy, turn: &mut Turn<'_>) {
        let first = self.next_wave.take().unwrap_or(QueueKey { shard: 0, id: 0 });
        let mut copies = Copies::default();
        let mut forwards: Vec<Vec<Transfer>> = Vec::new();
        self.unanswered.clear();
        for (&target, (transfer, _)) in self.transfers.range(first..) {
            let cost = |chunk| copies.cost(target, chunk, turn.catalog);
            let cost: usize = transfer.chunks.iter().map(cost).sum();
            if cost > 0
                && copies.bytes > 0
                && copies.bytes + cost > fan_out::limit_bytes(turn.limits)
            {
                self.next_wave = Some(target);
                break;
            }
            transfer.chunks.iter().for_each(|chunk| copies.add(target, chunk, turn.catalog));
            self.unanswered.insert(target);
            let transfer = Transfer {
                is_at_least_once: policy == ForwardPolicy::AtLeastOnce,
                ..transfer.clone()
            };
            match forwards.last_mut().filter(|last| last[0].target.shard == target.shard) {
                Some(same_shard) => same_shard.push(transfer),
                None => forwards.push(vec![transfer]),
            }
        }
        self.retry_at = Some(turn.now + RETRY_MS + copies.bytes as Millis / RETRY_BYTES_PER_MS);
        turn.forwards.extend(forwards.into_iter().map(Forward::Transfers));
    }

    fn settle_held(&mut self) {
        self.held.drain(..).for_each(|range| self.lane.settle(range));
        self.undeliverable.drain(..).for_each(|(_, reason)| self.dropped[reason] += 1);
    }

    /// Settles the start of a refused batch, as far as every target has taken it, so that only the
    /// messages which still wait are counted.
    fn settle_taken(&mut self) {
        let Some(missing_from) = self.transfers.values().map(|(_, seq)| *seq).min() else { return };
        for range in &mut self.held {
            let middle = missing_from.clamp(range.start, range.end);
            self.lane.settle(range.start..middle);
            range.start = middle;
        }
        for (_, reason) in self.undeliverable.extract_if(.., |(seq, _)| *seq < missing_from) {
            self.dropped[reason] += 1;
        }
    }

    /// Takes back the messages that some target lacks, so that they are routed again.
    fn recall(&mut self) {
        self.share = None;
        if self.transfers.is_empty() {
            return;
        }
        self.settle_taken();
        self.transfers.clear();
        self.undeliverable.clear();
        self.held.drain(..).for_each(|range| self.lane.requeue(range));
    }

    fn start_batch(&mut self, source: &QueueEntry, policy: ForwardPolicy, turn: &Turn<'_>) {
        debug_assert!(
            self.held.is_empty() && self.transfers.is_empty(),
            "one batch is under way at a time"
        );
        let is_at_least_once = policy == ForwardPolicy::AtLeastOnce;
        let mut bundles = BTreeMap::<QueueKey, Bundle>::new();
        let mut route = Route::default();
        let mut bytes = 0;
        let mut durable = None;
        let mut is_stuck = false;
        let max_bytes = if is_at_least_once { AT_LEAST_ONCE_BATCH_BYTES } else { BATCH_BYTES };
        let mut memory_bytes = 0;
        let mut lacks_memory = self.budget_wait.must_wait(turn);
        while bytes < max_bytes
            && !is_stuck
            && !lacks_memory
            && let Some(next) = self.lane.next(Discipline::Fifo)
            && self.lane.is_committed(next.start, turn.committed)
            && let Some(piece) = self.lane.peek(next, usize::MAX)
            && *durable.get_or_insert(piece.durable) == piece.durable
        {
            let mut taken = piece.first..piece.first;
            for message in piece.messages.messages() {
                // After a restart the message must take the same route, or a target would miss or
                // repeat it.
                route.random_seed =
                    Some(xxh3_64_with_seed(&taken.end.to_le_bytes(), source.record.key.id));
                let cycles = find_targets(&mut route, &message, source, turn);
                is_stuck = (is_at_least_once && !route.is_routed)
                    || (policy != ForwardPolicy::NeverWait && must_wait(&route, turn));
                if is_stuck || bytes >= max_bytes {
                    break;
                }
                let is_shared = is_shared(message.size(), route.queues.len());
                let copies = if is_shared { 1 } else { route.queues.len() };
                memory_bytes += message.size() * copies;
                lacks_memory = !self.reserve(memory_bytes, bytes == 0, turn);
                if lacks_memory {
                    break;
                }
                self.undeliverable
                    .extend(std::iter::repeat_n((taken.end, DropReason::Cycle), cycles));
                if route.queues.is_empty() && cycles == 0 {
                    self.undeliverable.push((taken.end, DropReason::Unroutable));
                }
                let shared = is_shared.then(|| match piece.messages.count() {
                    1 => piece.messages.clone(),
                    _ => Chunk::of(&message),
                });
                for &target in &route.queues {
                    bundles.entry(target).or_default().push(taken.end, &message, shared.as_ref());
                }
                bytes += message.size() * route.queues.len().max(1);
                taken.end += 1;
            }
            if !taken.is_empty() {
                self.lane.hold(taken.clone());
                self.held.push(taken);
            }
        }
        self.retry_at = is_stuck.then_some(turn.now + RETRY_MS);
        let batch_start = self.held.first().map_or(0, |range| range.start);
        let transfer = |(target, bundle): (QueueKey, Bundle)| {
            let (chunks, seqs) = bundle.finish();
            let first = seqs.first().copied().unwrap_or_default();
            let transfer = Transfer {
                source: source.record.key,
                target,
                catalog_index: turn.catalog.index(),
                batch_start,
                durable: durable == Some(true),
                is_at_least_once,
                chunks,
                seqs,
            };
            (target, (transfer, first))
        };
        self.transfers = bundles.into_iter().map(transfer).collect();
    }

    /// Whether the batch may grow to this much memory. Only a batch's first message waits for the
    /// budget.
    fn reserve(&mut self, bytes: usize, is_first: bool, turn: &Turn<'_>) -> bool {
        if bytes <= FREE_BYTES {
            return true;
        }
        // The share grows in steps, so that small messages do not each touch the budget.
        let bytes = bytes.next_multiple_of(Chunk::FULL_BYTES);
        if is_first {
            self.share = self.budget_wait.take(bytes, turn);
            return self.share.is_some();
        }
        self.share.get_or_insert_with(|| Share::empty(turn.copy_budget)).require(bytes)
    }

    /// Whether the outbox has messages that might not reach a target if its queue were deleted now.
    pub fn has_waiting_messages(&self, is_at_least_once: bool) -> bool {
        let is_stuck = self.retry_at.is_some() && self.transfers.is_empty();
        !self.is_empty() && (is_at_least_once || is_stuck)
    }

    /// Takes back the messages that their targets have refused, so that a claim can have them.
    /// Returns false while an answer is awaited. Messages whose target is silent stay under way,
    /// since the target may have taken them.
    pub fn recall_for_claim(&mut self) -> bool {
        let is_under_way = !self.unanswered.is_empty() || self.next_wave.is_some();
        if is_under_way && !self.transfers.is_empty() {
            return self.is_target_silent;
        }
        self.recall();
        self.settle_held();
        true
    }

    pub fn claim(&mut self, range: Range<Seq>) {
        self.claimed += range.end - range.start;
        self.lane.hold(range);
    }

    pub fn end_claim(&mut self, range: Range<Seq>, is_moved: bool) {
        debug_assert!(
            range.end - range.start <= self.claimed,
            "only claimed messages are given back"
        );
        self.claimed -= range.end - range.start;
        if is_moved { self.lane.settle(range) } else { self.lane.requeue(range) }
    }

    /// Drops every message that no operator holds, and returns how many that was.
    pub fn purge(&mut self, turn: &Turn<'_>) -> u64 {
        self.seal(turn);
        self.recall();
        self.settle_held();
        self.retry_at = None;
        let count = self.lane.ready().count;
        self.lane.purge();
        count
    }

    pub fn collect(&mut self, now: Millis, work: &mut Work) {
        work.discards.dropped += std::mem::take(&mut self.dropped);
        if let Some(time) = self.retry_at {
            work.wake_by(time);
        }
        self.budget_wait.collect(now, work);
    }
}
