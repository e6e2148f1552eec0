//! What a disk holds of one queue, and the answers that the store would give.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use lebre_engine::data::{
    Delayed, DueKey, IdHash, Index, Lane, LaneState, Loaded, Millis, Query, Seq, State,
    StoredChunk, Tier, Write,
};

/// As in the real store.
const MIN_CHUNK_COST: usize = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredQueue {
    pub states: BTreeMap<(u8, u64, Vec<u8>), State>,
    pub chunks: BTreeMap<Seq, StoredChunk>,
    /// Those whose chunk has been deleted.
    stray_marks: BTreeSet<Seq>,
    pub delayed: BTreeMap<DueKey, Delayed>,
    /// By id and whether it is durable.
    pub ids: BTreeMap<(IdHash, bool), Millis>,
}

impl StoredQueue {
    pub fn write(&mut self, write: Write) {
        match write {
            Write::PutChunk { tier, first, enqueued_at, chunk } => {
                let stored =
                    StoredChunk { tier, first, enqueued_at, chunk, marks: None, is_shared: false };
                let before = self.chunks.range(..stored.range().end).next_back();
                assert!(
                    before.is_none_or(|(_, before)| before.range().end <= first),
                    "{first} overlaps"
                );
                self.chunks.insert(first, stored);
            }
            Write::DeleteChunk { tier, first } => {
                let marks = self.chunk(tier, first).marks.take();
                self.stray_marks.extend(marks.map(|_| first));
                self.chunks.remove(&first);
            }
            Write::PutMarks { tier, first, marks } => self.chunk(tier, first).marks = Some(marks),
            Write::DeleteMarks { tier, first } => {
                if !self.stray_marks.remove(&first) {
                    self.chunk(tier, first).marks = None;
                }
            }
            Write::DeleteRange { tier, range } => {
                self.chunks.retain(|first, chunk| chunk.tier != tier || !range.contains(first));
            }
            Write::PutDelayed(delayed) => {
                let old = self.delayed.insert(delayed.key, delayed);
                assert!(old.is_none(), "a delayed message was overwritten");
            }
            Write::DeleteDelayed { tier, key } | Write::DeleteDelayedPieces { tier, key, .. } => {
                assert_eq!(
                    self.delayed.remove(&key).map(|delayed| delayed.tier),
                    Some(tier),
                    "{key:?}"
                );
            }
            Write::PutId { tier, id, until } => {
                self.ids.insert((id, tier == Tier::Durable), until);
            }
            Write::DeleteId { tier, id } => drop(self.ids.remove(&(id, tier == Tier::Durable))),
            Write::Clear(Index::Delayed) => self.delayed.clear(),
            Write::Clear(Index::Ids) => self.ids.clear(),
            Write::PutState(state) => drop(self.states.insert(identity(&state), state)),
            Write::DeleteState(state) => drop(self.states.remove(&identity(&state))),
            Write::Time(_) => {}
        }
    }

    fn chunk(&mut self, tier: Tier, first: Seq) -> &mut StoredChunk {
        let stored = self.chunks.get_mut(&first).filter(|chunk| chunk.tier == tier);
        stored.unwrap_or_else(|| panic!("chunk {first} is not in {tier:?}"))
    }

    pub fn lane(&self, lane: Lane) -> LaneState {
        match self.states.get(&(0, lane.0.into(), Vec::new())) {
            Some(State::Lane(state)) => state.clone(),
            _ => LaneState::default(),
        }
    }

    /// Checks that the queue could be opened from what is stored, were a crash to come now.
    pub fn check(&self) {
        assert!(self.stray_marks.is_empty(), "marks outlived {:?}", self.stray_marks);
        let stated = self.states.values().filter_map(|state| match state {
            State::Lane(lane) => Some(lane.tail),
            _ => None,
        });
        let lanes: BTreeSet<_> = stated.chain(self.chunks.keys().copied()).map(Lane::of).collect();
        for lane in lanes {
            self.check_lane(lane);
        }
        let next_serial = match self.states.get(&(1, 0, Vec::new())) {
            Some(State::Schedule { next_serial }) => *next_serial,
            Some(&State::CountedSchedule { next_serial, count, body_bytes }) => {
                assert_eq!(
                    self.durable_delayed(),
                    (count, body_bytes),
                    "the stored count is wrong"
                );
                next_serial
            }
            _ => 0,
        };
        for delayed in self.delayed.values().filter(|delayed| delayed.tier == Tier::Durable) {
            assert!(delayed.key.serial < next_serial, "{:?} could be used again", delayed.key);
        }
    }

    /// How many there are, and the size of their bodies.
    fn durable_delayed(&self) -> (u64, u64) {
        let durable = self.delayed.values().filter(|delayed| delayed.tier == Tier::Durable);
        let messages = durable.flat_map(lebre_engine::rpc::delayed::messages);
        messages.fold((0, 0), |(count, bytes), (_, message)| {
            (count + 1, bytes + message.body.len() as u64)
        })
    }

    fn check_lane(&self, lane: Lane) {
        let state = self.lane(lane);
        let mut count = 0;
        let mut body_bytes = 0;
        let chunks =
            self.chunks.range(lane.start()..Lane(lane.0 + 1).start()).map(|(_, chunk)| chunk);
        for stored in chunks.filter(|chunk| chunk.tier == Tier::Durable) {
            let Range { start, end } = stored.range();
            assert!(state.head <= start && end <= state.tail, "{start} is outside {state:?}");
            count += stored.chunk.count();
            body_bytes += u64::from(stored.chunk.body_bytes());
            if let Some(marks) = &stored.marks {
                let index = stored.chunk.index();
                for range in &marks.settled {
                    count -= range.end - range.start;
                    body_bytes -= u64::from(index.body_bytes(range));
                }
            }
        }
        assert_eq!(state.count, u64::from(count), "the stored count is not that of the messages");
        assert_eq!(state.body_bytes, body_bytes, "the stored size is not that of the messages");
        assert!(
            state.head <= state.tail && state.delivery_watermark.end <= state.tail,
            "{state:?}"
        );
    }

    pub fn read(&self, query: &Query) -> Loaded {
        match query {
            Query::Chunks { range, backwards, max_bytes } => {
                self.read_chunks(range.clone(), *backwards, *max_bytes)
            }
            Query::Seek { range, time } => {
                let mut chunks = self.chunks.range(range.clone());
                let found = chunks.find(|(_, chunk)| chunk.enqueued_at >= *time);
                Loaded::Seek(found.map_or(range.end, |(first, _)| *first))
            }
            Query::Due { from, until, max_bytes } => {
                let mut messages = Vec::new();
                let mut bytes = 0;
                for (key, delayed) in self.delayed.range(from..) {
                    if key.due > *until || bytes >= *max_bytes {
                        return Loaded::Due { messages, next: Some(*key) };
                    }
                    bytes += delayed.chunk.size().max(MIN_CHUNK_COST);
                    messages.push(delayed.clone());
                }
                Loaded::Due { messages, next: None }
            }
            Query::Ids(ids) => {
                let keys = ids.iter().flat_map(|id| [(*id, true), (*id, false)]);
                Loaded::Ids(keys.filter_map(|key| Some((key.0, *self.ids.get(&key)?))).collect())
            }
        }
    }

    fn read_chunks(&self, mut covered: Range<Seq>, backwards: bool, max_bytes: usize) -> Loaded {
        let mut all = self.chunks.range(covered.clone());
        let mut chunks = Vec::<StoredChunk>::new();
        let mut bytes = 0;
        while let Some((&first, stored)) = if backwards { all.next_back() } else { all.next() } {
            if let Some(last) = chunks.last().filter(|_| bytes >= max_bytes) {
                covered = if backwards { last.first..covered.end } else { covered.start..first };
                break;
            }
            bytes += stored.chunk.size().max(MIN_CHUNK_COST);
            chunks.push(stored.clone());
        }
        Loaded::Chunks { covered, chunks }
    }

    pub fn drop_scratch(&mut self) {
        self.chunks.retain(|_, stored| stored.tier == Tier::Durable);
        self.delayed.retain(|_, delayed| delayed.tier == Tier::Durable);
        self.ids.retain(|(_, is_durable), _| *is_durable);
    }
}

fn identity(state: &State) -> (u8, u64, Vec<u8>) {
    match state {
        State::Lane(lane) => (0, Lane::of(lane.tail).0.into(), Vec::new()),
        State::Schedule { .. } | State::CountedSchedule { .. } => (1, 0, Vec::new()),
        State::Source { source, .. } => (2, source.id, Vec::new()),
        State::Cursor { name, .. } => (3, 0, name.to_vec()),
        State::Ttls { .. } => (4, 0, Vec::new()),
        State::Closed => (5, 0, Vec::new()),
        State::EpochFloor { .. } => (6, 0, Vec::new()),
        State::Clock(_) => (9, 0, Vec::new()),
        State::Session(id, _) => (7, *id, Vec::new()),
        State::Drops(_) => (8, 0, Vec::new()),
    }
}
