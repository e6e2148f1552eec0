//! The median and the 99th percentile of the times that messages take.

use std::time::Duration;

use hdrhistogram::Histogram;

const SIGNIFICANT_DIGITS: u8 = 3;

/// From when a message was due to be published until its delivery has been read.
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
