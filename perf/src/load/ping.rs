//! Times one message at a time. One thread works both connections, so no wake-up of the generator's
//! own is timed.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use super::consumer::Consumer;
use super::publisher::Source;
use crate::client::Link;
use crate::error::Result;

const SIGNIFICANT_DIGITS: u8 = 3;

/// From just before a publish until its delivery has been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Latency {
    pub median: Duration,
    pub p99: Duration,
}

pub struct Times(Histogram<u64>);

impl Times {
    pub fn new() -> Self {
        let nanoseconds = Histogram::new_with_max(u64::MAX, SIGNIFICANT_DIGITS);
        Self(nanoseconds.expect("the bounds and the precision are valid"))
    }

    pub fn record(&mut self, time: Duration) {
        self.0.saturating_record(time.as_nanos().try_into().unwrap_or(u64::MAX));
    }

    pub fn latency(&self) -> Latency {
        let quantile = |quantile| Duration::from_nanos(self.0.value_at_quantile(quantile));
        Latency { median: quantile(0.5), p99: quantile(0.99) }
    }
}

pub fn measure(
    source: &mut Source<'_>,
    link: &Link,
    consumer: &mut Consumer<'_>,
    started: Instant,
) -> Result<Latency> {
    let mut times = Times::new();
    while let Some(frames) = source.next_batch(1, started) {
        let delivered = consumer.delivered;
        let sent = Instant::now();
        link.send(frames)?;
        while consumer.delivered == delivered {
            consumer.receive()?;
        }
        times.record(sent.elapsed());
    }
    Ok(times.latency())
}
