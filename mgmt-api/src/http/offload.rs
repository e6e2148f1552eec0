//! Keeps work that grows with the estate off the threads that carry messages.

use tokio::sync::{Semaphore, SemaphorePermit};

use super::error::{Answer, ApiError};

/// However many requests come at once, they take only so many threads, and so much memory.
static TURNS: Semaphore = Semaphore::const_new(4);

pub async fn offload<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Answer<T> {
    let turn = TURNS.acquire().await;
    let done = tokio::task::spawn_blocking(move || {
        // Held here, since the work goes on if the client hangs up.
        let _turn = turn;
        work()
    });
    done.await.map_err(|_| ApiError::Unavailable("the broker is stopping".into()))
}

/// A turn at answering with messages. Each such answer can hold 64 MiB until it has been read.
pub async fn turn_with_messages() -> Option<SemaphorePermit<'static>> {
    static TURNS: Semaphore = Semaphore::const_new(4);
    TURNS.acquire().await.ok()
}
