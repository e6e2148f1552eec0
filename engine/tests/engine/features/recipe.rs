//! A random combination of queue arguments.

use lebre_codec::TableBuilder;
use lebre_simulator::requests::Kind;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

/// The model's unit of time. It is so long that no delay within the node adds up to half of one.
pub const TICK_MS: u64 = 1_000_000;
/// Operations come every ten ticks. Retries fall due 1, 2 or 3 ticks after one, and every other
/// period ends 5 ticks after one, so that no two things have to be put in order within a tick.
pub const TICKS_PER_OPERATION: u64 = 10;
pub const RETRY_TICKS: u64 = 21;
pub const MAX_RETRY_STEPS: u64 = 3;
pub const PERIODS: [u64; 3] = [15, 55, 125];

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent features")]
pub struct Recipe {
    pub kind: Kind,
    pub discipline: &'static str,
    pub max_priority: Option<u8>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    pub overflow: &'static str,
    pub ttl: Option<u64>,
    /// Whether messages have expiries of their own.
    pub has_expiring: bool,
    pub delivery_limit: Option<u64>,
    pub retry: Option<&'static str>,
    pub deduplicates: bool,
    pub cache_ttl: Option<u64>,
    pub single_active: bool,
    pub dead_letters: bool,
}

/// A period that ends within its last tick.
pub fn millis(ticks: u64) -> u64 {
    (ticks * TICK_MS).saturating_sub(TICK_MS / 2)
}

fn maybe<T: Copy>(rng: &mut StdRng, odds: f64, values: &[T]) -> Option<T> {
    rng.random_bool(odds).then(|| *values.choose(rng).unwrap())
}

impl Recipe {
    pub fn random(rng: &mut StdRng) -> Self {
        let discipline = *["fifo", "fifo", "lifo", "random"].choose(rng).unwrap();
        let deduplicates = rng.random_bool(0.35);
        Self {
            kind: *[Kind::Durable, Kind::Durable, Kind::Quorum].choose(rng).unwrap(),
            discipline,
            max_priority: maybe(rng, 0.4, &[1, 3]),
            max_length: maybe(rng, 0.35, &[0, 1, 4, 12, 30]),
            max_bytes: maybe(rng, 0.25, &[150, 3000]),
            overflow: ["drop-head", "drop-head", "reject-publish", "reject-publish-dlx"]
                .choose(rng)
                .unwrap(),
            ttl: maybe(rng, 0.4, &[0, 55, 55, 125, 125]),
            // Which expired messages a random choice comes upon cannot be foretold.
            has_expiring: discipline != "random" && rng.random_bool(0.4),
            delivery_limit: maybe(rng, 0.4, &[0, 1, 3]),
            retry: maybe(rng, 0.3, &["all", "failed", "returned"]),
            deduplicates,
            cache_ttl: maybe(rng, 0.5, &PERIODS).filter(|_| deduplicates),
            single_active: rng.random_bool(0.25),
            dead_letters: rng.random_bool(0.7),
        }
    }

    pub fn arguments(&self) -> TableBuilder {
        let retry_step = RETRY_TICKS * TICK_MS - TICK_MS / 10;
        let numbers = [
            ("x-max-priority", self.max_priority.map(u64::from)),
            ("x-max-length", self.max_length),
            ("x-max-length-bytes", self.max_bytes),
            ("x-message-ttl", self.ttl.map(millis)),
            ("x-delivery-limit", self.delivery_limit),
            ("x-delayed-retry-min", self.retry.map(|_| retry_step)),
            ("x-delayed-retry-max", self.retry.map(|_| retry_step * MAX_RETRY_STEPS)),
            ("x-cache-ttl", self.cache_ttl.map(millis)),
        ];
        let texts = [
            ("x-queue-discipline", Some(self.discipline)),
            ("x-overflow", Some(self.overflow)),
            ("x-delayed-retry-type", self.retry),
            ("x-dead-letter-exchange", self.dead_letters.then_some("amq.fanout")),
        ];
        let mut table = TableBuilder::default()
            .bool("x-message-deduplication", self.deduplicates)
            .bool("x-single-active-consumer", self.single_active);
        for (name, number) in numbers.into_iter().filter_map(|(name, number)| Some((name, number?)))
        {
            table = table.integer(name, number.try_into().unwrap());
        }
        for (name, text) in texts.into_iter().filter_map(|(name, text)| Some((name, text?))) {
            table = table.string(name, text);
        }
        table
    }

    pub fn rank(&self, priority: Option<u8>) -> u8 {
        match self.max_priority {
            Some(max) => priority.unwrap_or(0).min(max),
            None if self.kind == Kind::Quorum => priority.unwrap_or(4).min(31),
            None => 0,
        }
    }

    pub fn is_over_limit(&self, (count, bytes): (u64, u64)) -> bool {
        self.max_length.is_some_and(|max| count > max)
            || self.max_bytes.is_some_and(|max| bytes > max)
    }

    pub fn drops_heads(&self) -> bool {
        self.overflow == "drop-head" && self.is_over_limit((u64::MAX, u64::MAX))
    }

    pub fn most_returns(&self) -> Option<u64> {
        self.delivery_limit.or((self.kind == Kind::Quorum && self.dead_letters).then_some(20))
    }

    pub fn counts_deliveries(&self) -> bool {
        self.kind == Kind::Quorum || self.delivery_limit.is_some() || self.retry.is_some()
    }

    /// Whether publishes that no consumer takes have the same outcome however they are batched.
    pub fn is_indifferent_to_batching(&self) -> bool {
        let has_lanes =
            self.max_priority.is_some() || self.kind == Kind::Quorum || self.retry.is_some();
        let drops_unevenly =
            self.deduplicates || (has_lanes && (self.max_bytes.is_some() || self.has_expiring));
        self.ttl != Some(0) && !(self.drops_heads() && drops_unevenly)
    }
}
