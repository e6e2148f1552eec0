//! BLPOP and its like. A replica never waits, so the gateway asks again until there is something.

use std::time::{Duration, Instant};

use bytes::Bytes;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
/// The pause grows to this, since each retry adds to the log.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Wait {
    /// `None` for a client that waits for ever.
    until: Option<Instant>,
    pause: Duration,
}

impl Wait {
    /// `name` is the first word, in lower case. Redis refuses a timeout that cannot be read here.
    pub fn of(name: &[u8], words: &[Bytes], now: Instant) -> Self {
        let word = if name.ends_with(b"mpop") { words.get(1) } else { words.last() };
        let seconds = word.and_then(|word| str::from_utf8(word).ok()?.parse().ok());
        let limit = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let until = limit.filter(|limit| !limit.is_zero()).and_then(|limit| now.checked_add(limit));
        Self { until, pause: FIRST_PAUSE }
    }

    /// How long to pause before asking again, unless the client is to get this reply.
    pub fn pause_after(&mut self, reply: &[u8], now: Instant) -> Option<Duration> {
        let is_empty = matches!(reply, b"*-1\r\n" | b"$-1\r\n" | b"_\r\n");
        let left = self.until.map_or(Duration::MAX, |until| until.saturating_duration_since(now));
        let pause = self.pause.min(left);
        self.pause = LONGEST_PAUSE.min(2 * self.pause);
        (is_empty && !left.is_zero()).then_some(pause)
    }
}
