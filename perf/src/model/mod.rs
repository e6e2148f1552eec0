//! Predicts what becomes of a queue's requests, and tries the same on a broker.

pub mod live;
mod net;
mod pnml;
mod queue;

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde::Serialize;

pub use self::queue::QueueNet;

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub requests: u64,
    /// The time from one request to the next.
    pub arrivals: Delay,
    pub service: Delay,
    pub consumers: u16,
    /// How many requests may wait, not counting those in service.
    pub length: u64,
    pub wait: Duration,
    pub discipline: Discipline,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Discipline {
    Fifo,
    Lifo,
    Random,
}

impl Discipline {
    pub fn name(self) -> &'static str {
        ["fifo", "lifo", "random"][self as usize]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Delay {
    pub mean: Duration,
    /// Exponential delays come from the stream of this number, so that arrivals and service are
    /// independent, and are the same in every case that is compared.
    pub stream: Option<u8>,
}

type Draws = Box<dyn FnMut() -> Duration + Send>;

impl Delay {
    pub fn fixed(mean: Duration) -> Self {
        Self { mean, stream: None }
    }

    fn draws(self, seed: u64) -> Draws {
        let mut random =
            self.stream.map(|stream| StdRng::seed_from_u64(!(seed << 8 | u64::from(stream))));
        Box::new(move || match &mut random {
            Some(random) => self.mean.mul_f64((1.0 - random.random::<f64>()).ln().abs()),
            None => self.mean,
        })
    }
}

impl Case {
    pub fn is_random(&self) -> bool {
        self.arrivals.stream.or(self.service.stream).is_some()
            || self.discipline == Discipline::Random
    }
}

/// What became of one run's requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcomes {
    pub served: u64,
    pub timed_out: u64,
    pub refused: u64,
    /// The sum of the times that the served spent in the queue.
    pub waits: Duration,
}

impl Outcomes {
    pub fn mean_wait_seconds(&self) -> f64 {
        self.waits.as_secs_f64() / self.served.max(1) as f64
    }
}
