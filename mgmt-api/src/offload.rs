//! Keeps work that grows with the estate off the threads that carry messages.

use tokio::sync::Semaphore;

use crate::error::{Answer, ApiError};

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
