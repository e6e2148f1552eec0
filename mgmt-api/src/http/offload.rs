//! Keeps work that grows with the number of objects off the threads that carry messages.

use tokio::sync::{Semaphore, SemaphorePermit};

use super::error::{Answer, ApiError};

/// Bounds the threads and the memory that requests take, however many come at once.
static PERMITS: Semaphore = Semaphore::const_new(4);

pub async fn offload<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Answer<T> {
    let permit = PERMITS.acquire().await;
    let done = tokio::task::spawn_blocking(move || {
        // The closure holds the permit, since the work goes on if the client hangs up.
        let _permit = permit;
        work()
    });
    done.await.map_err(|_| ApiError::Unavailable("the broker is stopping".into()))
}

/// Waits for a permit to answer with messages. Each such answer can hold 64 MiB until it has been
/// read.
pub async fn message_permit() -> Option<SemaphorePermit<'static>> {
    static PERMITS: Semaphore = Semaphore::const_new(4);
    PERMITS.acquire().await.ok()
}
