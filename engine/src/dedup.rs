//! Deduplication by a message's id.
//!
//! Ids live in an index on disk. The shard looks up the ids of a request batch before it acts on
//! the batch. [`Dedup`] remembers the ids that were written while such a lookup was under way, so
//! the check is atomic with the append.

use std::collections::VecDeque;

use foldhash::HashMap;
use lebre_codec::Properties;

use crate::catalog::settings::Deduplication;
use crate::data::{IdHash, Index, Millis, Tier, Write};
use crate::turn::{KnownIds, Position, Turn, Work};

const HEADER: &str = "x-deduplication-header";

#[derive(Debug, Default)]
pub struct Dedup {
    /// For each recently written id, when it expires and the batch that wrote it.
    recent: HashMap<IdHash, (Millis, Position)>,
    order: VecDeque<(Position, IdHash)>,
    cleared_at: Position,
    writes: Vec<Write>,
}

pub fn id_of(properties: &Properties<'_>) -> Option<IdHash> {
    let value = properties.headers?.get(HEADER).filter(|value| !value.is_void())?;
    let mut bytes = Vec::with_capacity(value.bytes.len() + 9);
    value.write_comparable(&mut bytes);
    Some(xxhash_rust::xxh3::xxh3_128(&bytes).to_be_bytes())
}

impl Dedup {
    pub fn is_known(&self, id: &IdHash, known: Option<&KnownIds>, now: Millis) -> bool {
        let stored =
            || known.filter(|known| known.since >= self.cleared_at)?.until.get(id).copied();
        self.recent.get(id).map(|(until, _)| *until).or_else(stored) > Some(now)
    }

    /// Without a `ttl`, the id is remembered until it is forgotten.
    pub fn remember(&mut self, id: IdHash, durable: bool, ttl: Option<Millis>, turn: &Turn<'_>) {
        let until = ttl.map_or(Millis::MAX, |ttl| turn.now.saturating_add(ttl));
        self.writes.push(Write::PutId { tier: Tier::of(durable), id, until });
        self.note(id, until, turn.position);
    }

    pub fn forget(&mut self, id: IdHash, durable: bool, position: Position) {
        self.writes.push(Write::DeleteId { tier: Tier::of(durable), id });
        self.note(id, 0, position);
    }

    fn note(&mut self, id: IdHash, until: Millis, position: Position) {
        self.recent.insert(id, (until, position));
        self.order.push_back((position, id));
    }

    pub fn clear(&mut self, position: Position) {
        *self = Self {
            cleared_at: position,
            writes: vec![Write::Clear(Index::Ids)],
            ..Self::default()
        };
    }

    /// Forgets every id if deduplication is switched on or off, or gains or loses its TTL, and
    /// returns whether it did. An id that waits for its message to leave would otherwise stay for
    /// ever.
    pub fn reconfigure(
        &mut self,
        old: Option<Deduplication>,
        new: Option<Deduplication>,
        position: Position,
    ) -> bool {
        let has_changed =
            old.map(|dedup| dedup.ttl.is_some()) != new.map(|dedup| dedup.ttl.is_some());
        if has_changed {
            self.clear(position);
        }
        has_changed
    }

    /// Whether the index on disk alone describes the ids.
    pub fn is_blank(&self) -> bool {
        self.order.is_empty() && self.cleared_at == 0
    }

    pub fn collect(&mut self, turn: &Turn<'_>, work: &mut Work) {
        work.writes.extend(std::mem::take(&mut self.writes));
        while let Some(&(position, id)) =
            self.order.front().filter(|oldest| oldest.0 <= turn.looked_up)
        {
            self.order.pop_front();
            if self.recent.get(&id).is_some_and(|(_, latest)| *latest == position) {
                self.recent.remove(&id);
            }
        }
        if self.order.is_empty() {
            self.recent = HashMap::default();
            self.order = VecDeque::new();
        }
    }
}
