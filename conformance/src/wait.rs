//! Bounds on waiting, so that a stuck broker fails a test instead of hanging it.

use std::fmt::Debug;
use std::panic::Location;
use std::time::{Duration, Instant};

/// The longest that any one wait may take. This outlasts the broker's 10 s handshake timeout.
pub const TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Awaits an operation that must succeed within [`TIMEOUT`].
pub trait Soon<T> {
    fn soon(self) -> impl Future<Output = T>;
}

impl<T, E: Debug, F: Future<Output = Result<T, E>>> Soon<T> for F {
    #[track_caller]
    fn soon(self) -> impl Future<Output = T> {
        let caller = Location::caller();
        // lapin's futures are large, and a test awaits many.
        let operation = Box::pin(self);
        async move {
            tokio::time::timeout(TIMEOUT, operation)
                .await
                .unwrap_or_else(|_| panic!("timed out at {caller}"))
                .unwrap_or_else(|error| panic!("failed at {caller}: {error:?}"))
        }
    }
}

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Sleeps. The number is signed, as AMQP's arguments are.
pub fn pause(milliseconds: i64) {
    std::thread::sleep(Duration::from_millis(milliseconds.unsigned_abs()));
}

/// Asserts a lower bound only, because load can stretch any wait.
#[track_caller]
pub fn assert_lasted(elapsed: Duration, milliseconds: i64) {
    // Brokers round their deadlines, and read another clock than this one.
    let slack = Duration::from_millis(20);
    let least = Duration::from_millis(milliseconds.unsigned_abs());
    assert!(elapsed + slack >= least, "only {elapsed:?} of {least:?} had passed");
}
