//! Messages on their way to other queues: dead letters, and delayed messages that are due.
//!
//! A message enters the outbox in the same write that takes it out of its queue, and leaves it
//! when every target has committed it. One batch is under way at a time and is resent until then.
//! A target remembers what it has had from each outbox, so nothing is lost and nothing repeated.
//!
//! A batch that causes many copies goes out in *waves*, each when the last has been answered.

mod claims;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use lebre_codec::content::Address;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::backlog::{Backlog, Entry};
use crate::bindings::Envelope;
use crate::budget::Share;
use crate::catalog::QueueEntry;
use crate::catalog::settings::Discipline;
use crate::data::{Chunk, ChunkBuilder, Lane, Message, Millis, QueueKey, Seq};
use crate::message::{self, Annotations, death};
use crate::routing::Route;
use crate::routing::fan_out::{self, Copies, is_shared};
use crate::rpc::{Forward, Transfer};
use crate::status::{DropReason, Drops};
use crate::turn::{Reservation, Turn, Work};

pub const LANE: Lane = Lane(512);
/// A batch ends at this size, counted after fan-out.
const BATCH_BYTES: usize = 1024 * 1024;
/// A batch that may be refused stays in memory for as long as that lasts, so it is small.
const INSISTENT_BATCH_BYTES: usize = 32 * 1024;
/// A batch up to this size takes nothing from the node's budget for copies.
const FREE_BYTES: usize = INSISTENT_BATCH_BYTES;
const RETRY_MS: Millis = 1000;
/// A large wave gets longer, or a slow disk would be sent it again while it still writes it.
const RETRY_BYTES_PER_MS: Millis = 2048;
/// The longest that a large batch waits before it tries a silent target again.
const MAX_BACKOFF_MS: Millis = 16_000;

#[derive(Debug)]
pub struct Outbox {
    pub lane: Backlog,
    /// Messages that have not entered the lane yet, and whether they are durable.
    staged: Option<(ChunkBuilder, bool)>,
    /// What is under way, to which targets it still is, and the first that each has not had.
    held: Vec<Range<Seq>>,
    transfers: BTreeMap<QueueKey, (Transfer, Seq)>,
    /// The targets of the last wave that have not answered, and the first target of the next one.
    unanswered: BTreeSet<QueueKey>,
    next_wave: Option<QueueKey>,
    retry_at: Option<Millis>,
    /// What the transfers have of the node's budget.
    share: Option<Share>,
    reservation: Reservation,
    /// A target has let a wave go unanswered until it was due to be sent again.
    is_target_silent: bool,
    /// How often that has happened since a batch was last taken.
    silences: u32,
    /// The held messages that have nowhere to go. They count as dropped when they are settled.
    undeliverable: Vec<(Seq, DropReason)>,
    dropped: Drops,
    /// How many messages operators hold.
    claimed: u64,
    pub is_claim_waiting: bool,
}

/// What a letter that cannot go on now does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// Its queue is going, and must not be kept from that.
    None,
    /// It waits unless it is unroutable or refused.
    Usual,
    /// It waits for a route and for room too.
    Insistent,
}

/// The messages of a batch for one target.
#[derive(Default)]
struct Bundle {
    chunks: Vec<Chunk>,
    open: ChunkBuilder,
    seqs: Vec<Seq>,
}

impl Bundle {
    fn seal(&mut self) {
        if self.open.count() > 0 {
            self.chunks.push(std::mem::take(&mut self.open).finish());
        }
    }

    fn push(&mut self, seq: Seq, message: &Message<'_>, shared: Option<&Chunk>) {
        if shared.is_some() || !self.open.has_room_for(message) {
            self.seal();
        }
        match shared {
            Some(chunk) => self.chunks.push(chunk.clone()),
            None => self.open.push(message),
        }
        self.seqs.push(seq);
    }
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
            reservation: Reservation::default(),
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

    pub fn seal(&mut self, turn: &Turn<'_>) {
        let Some((builder, durable)) = self.staged.take() else { return };
        let limit = turn.limits.queue_memory_bytes;
        let page = self.lane.fresh_memory() > limit || self.lane.is_paged_beyond(limit);
        let chunk = builder.finish();
        let entry =
            Entry { chunk, durable, enqueued_at: turn.now, returns: 0, has_expiring: false };
        self.lane.append(entry, page, turn.position);
    }

    pub fn forwarded(&mut self, target: QueueKey, next: Seq, catalog_index: u64) {
        let sent =
            self.transfers.get_mut(&target).filter(|(it, _)| it.catalog_index == catalog_index);
        let Some((transfer, owed_from)) = sent else { return };
        *owed_from = next.max(*owed_from);
        self.unanswered.remove(&target);
        if transfer.seqs.last() < Some(&next) {
            self.transfers.remove(&target);
            if self.transfers.is_empty() {
                self.retry_at = None;
                self.silences = 0;
            }
        }
    }

    pub fn forward(&mut self, source: &QueueEntry, patience: Patience, turn: &mut Turn<'_>) {
        self.seal(turn);
        let is_answered = self.unanswered.is_empty() && !self.transfers.is_empty();
        let has_next_wave = self.next_wave.is_some() && !self.transfers.is_empty();
        // A large batch gives its memory back while it waits for a full target or for the disk.
        let is_refused = is_answered && !has_next_wave && self.share.is_some();
        if is_refused || (has_next_wave && turn.is_disk_short && patience != Patience::None) {
            self.recall();
        } else if is_answered && has_next_wave {
            return self.send_wave(patience, turn);
        } else if is_answered {
            self.settle_taken();
        }
        if self.retry_at.is_some_and(|time| turn.now < time)
            && (patience != Patience::None || !self.transfers.is_empty())
        {
            return;
        }
        self.retry_at = None;
        if patience == Patience::Insistent
            && self.transfers.keys().all(|&target| turn.catalog.queue(target).is_none())
        {
            self.recall();
        }
        self.is_target_silent = !self.transfers.is_empty() && !self.unanswered.is_empty();
        self.silences = self.silences.saturating_add(self.is_target_silent.into());
        // One resend gets over a failover. A target that stays silent has no majority, and must not
        // keep the node's budget from the queues whose targets work.
        if self.is_target_silent
            && self.silences > 1
            && self.share.is_some()
            && patience != Patience::None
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
            // Targets take no letter from below a later batch, so none may overtake a claimed one.
            if self.claimed > 0 || self.is_claim_waiting {
                return;
            }
            self.start_batch(source, patience, turn);
            if self.held.is_empty() {
                return;
            }
        }
        self.send_wave(patience, turn);
    }

    /// Sends the transfers from `next_wave` on, or from the start, up to the limit on copies.
    fn send_wave(&mut self, patience: Patience, turn: &mut Turn<'_>) {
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
            let transfer =
                Transfer { is_at_least_once: patience == Patience::Insistent, ..transfer.clone() };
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

    /// Settles the start of a refused batch, as far as every target has had it, so that only
    /// letters which still wait are counted.
    fn settle_taken(&mut self) {
        let Some(owed_from) = self.transfers.values().map(|(_, seq)| *seq).min() else { return };
        for range in &mut self.held {
            let middle = owed_from.clamp(range.start, range.end);
            self.lane.settle(range.start..middle);
            range.start = middle;
        }
        for (_, reason) in self.undeliverable.extract_if(.., |(seq, _)| *seq < owed_from) {
            self.dropped[reason] += 1;
        }
    }

    /// Takes back what targets have not had, to be routed again.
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

    fn start_batch(&mut self, source: &QueueEntry, patience: Patience, turn: &Turn<'_>) {
        let is_at_least_once = patience == Patience::Insistent;
        let mut bundles = BTreeMap::<QueueKey, Bundle>::new();
        let mut route = Route::default();
        let mut bytes = 0;
        let mut durable = None;
        let mut is_stuck = false;
        let max_bytes = if is_at_least_once { INSISTENT_BATCH_BYTES } else { BATCH_BYTES };
        let mut memory_bytes = 0;
        let mut lacks_memory = self.reservation.must_wait(turn);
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
                // After a restart it must go the same way, or a target would miss or repeat it.
                route.random_seed =
                    Some(xxh3_64_with_seed(&taken.end.to_le_bytes(), source.record.key.id));
                let cycles = find_targets(&mut route, &message, source, turn);
                is_stuck = (is_at_least_once && !route.is_routed)
                    || (patience != Patience::None && must_wait(&route, turn));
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
        let transfer = |(target, mut bundle): (QueueKey, Bundle)| {
            bundle.seal();
            let first = bundle.seqs.first().copied().unwrap_or_default();
            let transfer = Transfer {
                source: source.record.key,
                target,
                catalog_index: turn.catalog.index(),
                batch_start,
                durable: durable == Some(true),
                is_at_least_once,
                chunks: bundle.chunks,
                seqs: bundle.seqs,
            };
            (target, (transfer, first))
        };
        self.transfers = bundles.into_iter().map(transfer).collect();
    }

    /// Whether the batch may take this much memory. Only its first message waits for that.
    fn reserve(&mut self, bytes: usize, is_first: bool, turn: &Turn<'_>) -> bool {
        if bytes <= FREE_BYTES {
            return true;
        }
        // In steps, so that small messages do not each touch the budget.
        let bytes = bytes.next_multiple_of(Chunk::FULL_BYTES);
        if is_first {
            self.share = self.reservation.take(bytes, turn);
            return self.share.is_some();
        }
        self.share.get_or_insert_with(|| Share::empty(turn.copy_budget)).require(bytes)
    }

    pub fn collect(&mut self, now: Millis, work: &mut Work) {
        work.discards.dropped += std::mem::take(&mut self.dropped);
        if let Some(time) = self.retry_at {
            work.wake_by(time);
        }
        self.reservation.collect(now, work);
    }
}

/// Letters that multiply can fill a disk with no publisher for its alarm to block.
fn must_wait(route: &Route, turn: &Turn<'_>) -> bool {
    (turn.is_disk_short && route.queues.len() > 1) || route.is_too_costly
}

/// Returns how many targets it left out because they would close a cycle.
fn find_targets(
    route: &mut Route,
    message: &Message<'_>,
    source: &QueueEntry,
    turn: &Turn<'_>,
) -> usize {
    let (exchange, key) = Address(message.address).split();
    let properties = message::properties(message);
    let annotations = Annotations::parse(message.annotations);
    let envelope = Envelope { key, further_keys: &annotations.keys, properties: &properties };
    route.clear();
    let Some(vhost) = turn.catalog.vhost(source.record.vhost) else { return 0 };
    // A delayed message goes on from the exchange that held it, whatever it was published to.
    let is_delayed = source.settings.holds_delayed;
    let name = if is_delayed { source.record.name.as_bytes() } else { exchange };
    if name.is_empty() {
        route.find_by_name(vhost, &envelope);
    } else if let Some(exchange) = str::from_utf8(name).ok().and_then(|name| vhost.exchange(name)) {
        route.find(vhost, exchange, &envelope);
    }
    let routed = route.queues.len();
    route.queues.retain(|&target| {
        let visible =
            turn.catalog.queue(target).filter(|it| !is_delayed && !it.settings.holds_delayed);
        !visible
            .is_some_and(|target| death::is_cycle(&properties, &annotations, &target.record.name))
    });
    routed - route.queues.len()
}
