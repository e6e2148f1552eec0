//! Times one message at a time. One thread works both connections, so no wake-up of the generator's
//! own is timed.

use std::time::Instant;

use super::consumer::Consumer;
use super::latency::{Latency, Times};
use super::source::Source;
use crate::client::Link;
use crate::error::Result;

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
