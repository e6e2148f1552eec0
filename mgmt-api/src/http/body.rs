//! Reads request bodies, within limits on their size, their pace and their total memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::body::HttpBody;
use axum::extract::{FromRef, FromRequest, Request};
use bytes::Bytes;
use futures_lite::StreamExt;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::error::{Answer, ApiError};
use super::settings::Settings;

/// A body must grow by this much within each timeout. It takes one permit of the budget for each
/// such step but the first.
const STEP_BYTES: usize = 64 * 1024;
/// The memory budget of all the bodies that are arriving. A body that holds the whole budget may go
/// on growing to its route's limit.
const BUDGET_STEPS: usize = 128 * 1024 * 1024 / STEP_BYTES;
static BUDGET: Semaphore = Semaphore::const_new(BUDGET_STEPS);

/// The largest body that a route accepts, in bytes.
#[derive(Clone, Copy)]
pub struct BodyLimit(pub usize);

impl BodyLimit {
    pub const SMALL: Self = Self(1024 * 1024);
}

/// Whether some of a request's body has not been read.
#[derive(Clone)]
pub struct Unread(Arc<AtomicBool>);

impl Unread {
    pub fn watch(request: &mut Request<impl HttpBody>) -> Self {
        let unread = Self(Arc::new((!request.body().is_end_stream()).into()));
        request.extensions_mut().insert(unread.clone());
        unread
    }

    pub fn remains(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// A whole body, within its route's limit.
pub struct RawBody(pub Bytes);

impl<S: Sync> FromRequest<S> for RawBody
where
    Arc<Settings>: FromRef<S>,
{
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Answer<Self> {
        let BodyLimit(limit_bytes) = *request.extensions().get().unwrap_or(&BodyLimit::SMALL);
        if request.body().size_hint().lower() > limit_bytes as u64 {
            return Err(ApiError::TooLarge { limit_bytes });
        }
        let unread = request.extensions().get::<Unread>().cloned();
        let mut pieces = request.into_body().into_data_stream();
        let mut bytes = Vec::new();
        let timeout = Arc::<Settings>::from_ref(state).client_timeout;
        let mut deadline = Instant::now() + timeout;
        let mut permits = Vec::new();
        while let Some(piece) =
            timeout_at(deadline, pieces.next()).await.map_err(|_| ApiError::BodyStalled)?
        {
            let piece = piece.map_err(|_| ApiError::bad("the body is incomplete"))?;
            if bytes.len() + piece.len() > limit_bytes {
                return Err(ApiError::TooLarge { limit_bytes });
            }
            let steps = (bytes.len() + piece.len()) / STEP_BYTES;
            if steps > bytes.len() / STEP_BYTES {
                deadline = Instant::now() + timeout;
            }
            while permits.len() < steps.min(BUDGET_STEPS) {
                let busy = |_| {
                    ApiError::Unavailable("too many large requests are arriving at once".into())
                };
                permits.push(BUDGET.try_acquire().map_err(busy)?);
            }
            bytes.extend_from_slice(&piece);
        }
        if let Some(Unread(remains)) = unread {
            remains.store(false, Ordering::Relaxed);
        }
        Ok(Self(bytes.into()))
    }
}
