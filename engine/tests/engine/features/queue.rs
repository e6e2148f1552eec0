//! What a queue with any combination of features should do, in the plainest way.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use lebre_simulator::requests::Kind;
use lebre_simulator::sim::Message;

use super::recipe::{MAX_RETRY_STEPS, RETRY_TICKS, Recipe};

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub message: Message,
    pub rank: u8,
    pub dedup_id: Option<u64>,
    pub expires_at: u64,
    pub returns: u64,
    /// Whether it may be flagged without having been returned.
    pub has_seen_restart: bool,
    /// Whether it must be.
    pub was_delivered: bool,
}

/// In order of service: by priority, retries first, and then by arrival.
pub type Place = ((Reverse<u8>, bool), u64);

pub struct Queue {
    pub recipe: Recipe,
    pub now: u64,
    pub ready: BTreeMap<Place, Entry>,
    /// By the tick in which each is due.
    pub retries: BTreeMap<u64, Entry>,
    /// The messages that have died since this was last emptied, each with its possible reasons.
    pub dead: Vec<(Message, Vec<&'static str>)>,
    /// Until when each is known, and whether durably.
    ids: BTreeMap<u64, (u64, bool)>,
    arrivals: u64,
    /// A new message goes to a consumer that has room even if its TTL is zero.
    newcomer: Option<Place>,
}

impl Queue {
    pub fn new(recipe: Recipe) -> Self {
        let (ready, retries, dead, ids) = Default::default();
        Self { recipe, now: 0, ready, retries, dead, ids, arrivals: 0, newcomer: None }
    }

    fn load(&self) -> (u64, u64) {
        (self.ready.len() as u64, self.ready.values().map(|entry| entry.message.size as u64).sum())
    }

    /// Returns whether the publish is confirmed.
    pub fn publish(&mut self, entry: Entry) -> bool {
        let id = entry.dedup_id.filter(|_| self.recipe.deduplicates);
        if id.and_then(|id| self.ids.get(&id)).is_some_and(|(until, _)| *until > self.now) {
            return true;
        }
        let (mut count, mut bytes) = self.load();
        if (self.recipe.kind, self.recipe.overflow) != (Kind::Quorum, "reject-publish") {
            count += 1;
            bytes += entry.message.size as u64;
        }
        if self.recipe.overflow != "drop-head" && self.recipe.is_over_limit((count, bytes)) {
            if self.recipe.overflow == "reject-publish-dlx" {
                self.dead.push((entry.message, vec!["maxlen"]));
            }
            return false;
        }
        let until = self.recipe.cache_ttl.map_or(u64::MAX, |ttl| self.now + ttl);
        let is_durable = self.recipe.kind.keeps(entry.message.persistent);
        self.ids.extend(id.map(|id| (id, (until, is_durable))));
        self.newcomer = Some(self.append(entry, true));
        true
    }

    fn append(&mut self, entry: Entry, is_new: bool) -> Place {
        self.arrivals += 1;
        let place = ((Reverse(entry.rank), is_new), self.arrivals);
        self.ready.insert(place, entry);
        place
    }

    pub fn finish(&mut self, entry: &Entry) {
        if let Some(id) = entry.dedup_id.filter(|_| self.recipe.cache_ttl.is_none()) {
            self.ids.remove(&id);
        }
    }

    pub fn bury(&mut self, entry: &Entry, reasons: &[&'static str]) {
        self.finish(entry);
        self.dead.push((entry.message, reasons.to_vec()));
    }

    pub fn take_back(&mut self, place: Place, mut entry: Entry, failed: bool) {
        entry.returns += 1;
        let cause = if failed { "failed" } else { "returned" };
        if self.recipe.most_returns().is_some_and(|most| entry.returns > most) {
            self.bury(&entry, &["delivery_limit"]);
        } else if self.recipe.retry.is_some_and(|retry| retry == "all" || retry == cause) {
            let due = self.now + RETRY_TICKS * entry.returns.min(MAX_RETRY_STEPS);
            assert!(self.retries.insert(due, entry).is_none(), "two retries in a tick");
        } else {
            self.ready.insert(place, entry);
        }
    }

    /// Returns whether anything may happen in the new tick.
    pub fn tick(&mut self) -> bool {
        self.now += 1;
        let woken = self.retries.remove(&self.now).map(|entry| self.append(entry, false));
        woken.is_some() || self.ready.values().any(|entry| entry.expires_at == self.now)
    }

    /// The messages of which one is served next. Expired ones that were in the way are gone.
    pub fn candidates(&mut self) -> Vec<Place> {
        loop {
            let Some(&(lane, _)) = self.ready.keys().next() else { return Vec::new() };
            let mut places = self.ready.range(..=(lane, u64::MAX)).map(|(place, _)| *place);
            let places: Vec<_> = match self.recipe.discipline {
                "fifo" => places.next().into_iter().collect(),
                "lifo" => places.next_back().into_iter().collect(),
                _ => places.collect(),
            };
            let has_expired = |place: &&Place| {
                self.ready[*place].expires_at <= self.now && self.newcomer != Some(**place)
            };
            let Some(expired) = places.iter().find(has_expired) else { return places };
            let entry = self.ready.remove(expired).unwrap();
            self.bury(&entry, &["expired"]);
        }
    }

    /// Expires from the oldest end of each lane, and only then drops what is too much.
    pub fn keep_house(&mut self) {
        self.newcomer = None;
        let mut reasons = vec!["expired"];
        loop {
            let mut last_lane = None;
            let mut heads =
                self.ready.iter().filter(|(place, _)| last_lane.replace(place.0) != Some(place.0));
            if let Some((&place, &entry)) = heads.find(|(_, entry)| entry.expires_at <= self.now) {
                self.ready.remove(&place);
                self.bury(&entry, &reasons);
            } else if self.recipe.drops_heads() && self.recipe.is_over_limit(self.load()) {
                let (_, entry) = self.ready.pop_first().unwrap();
                self.bury(&entry, &["maxlen"]);
                // An expired message that a drop uncovers may go for either reason.
                reasons = vec!["expired", "maxlen"];
            } else {
                return;
            }
        }
    }

    pub fn purge(&mut self) {
        let retries = std::mem::take(&mut self.retries).into_values();
        for entry in std::mem::take(&mut self.ready).into_values().chain(retries) {
            self.finish(&entry);
        }
    }

    /// A restart with every write on disk. It counts no return.
    pub fn restart(&mut self, held: impl Iterator<Item = (Place, Entry)>) {
        self.ready.extend(held);
        let keeps = |entry: &mut Entry| {
            entry.has_seen_restart = true;
            self.recipe.kind.keeps(entry.message.persistent)
        };
        self.ready.retain(|_, entry| keeps(entry));
        self.retries.retain(|_, entry| keeps(entry));
        self.ids.retain(|_, (_, is_durable)| *is_durable);
    }
}
