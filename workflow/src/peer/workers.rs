//! Calling workers, which cannot be told to drop a call.
//!
//! So a call is sent only once the worker's bid shows room for it. Until then the call can go to
//! another provider or be withdrawn, and its timeout has not begun.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, OwnedMutexGuard};
use tokio::time::{Instant, sleep, timeout};

use crate::link::Link;
use crate::message::{Answer, Ask, Message};
use crate::{Call, Error, Failure};

/// How often a full worker is asked again, since another peer's call may have ended.
const ASK_FULL_EVERY: Duration = Duration::from_millis(100);
/// An ask can be lost with a broker's node.
const ASK_SILENT_EVERY: Duration = Duration::from_secs(2);

/// The workers that are being called, by inbox.
#[derive(Default)]
pub struct Workers(Mutex<HashMap<String, Weak<Worker>>>);

struct Worker {
    inbox: String,
    /// This lock is held from asking for room until the call is sent, so that each ask sees the
    /// call before it.
    order: Arc<tokio::sync::Mutex<()>>,
    answered: Notify,
}

/// The right to send a worker one call.
pub struct Permit {
    worker: Arc<Worker>,
    order: OwnedMutexGuard<()>,
}

impl Workers {
    /// Waits until the worker has room. Calls get their permits in the order in which they came.
    pub async fn permit(&self, link: &Link, inbox: &str) -> Result<Permit, Error> {
        let worker = self.get(inbox);
        let order = worker.order.clone().lock_owned().await;
        while worker.load(link).await? >= 1.0 {
            let _ = timeout(ASK_FULL_EVERY, worker.answered.notified()).await;
        }
        Ok(Permit { worker, order })
    }

    fn get(&self, inbox: &str) -> Arc<Worker> {
        let mut all = self.0.lock();
        all.retain(|_, worker| worker.strong_count() > 0);
        all.get(inbox).and_then(Weak::upgrade).unwrap_or_else(|| {
            let worker =
                Worker { inbox: inbox.into(), order: Arc::default(), answered: Notify::new() };
            let worker = Arc::new(worker);
            all.insert(inbox.into(), Arc::downgrade(&worker));
            worker
        })
    }
}

impl Worker {
    async fn load(&self, link: &Link) -> Result<f64, Error> {
        let mut replies = link.expect_replies();
        let ask = Ask { id: replies.id.clone(), reply_to: link.inbox.clone(), ..Ask::default() };
        loop {
            link.send(&self.inbox, &Message::Ask(ask.clone())).await?;
            if let Ok(reply) = timeout(ASK_SILENT_EVERY, replies.next()).await {
                return Ok(if let Some(Message::Bid(bid)) = reply { bid.load } else { 0.0 });
            }
        }
    }

    /// Returns once a call that has just been sent has run for `limit`. If two peers have taken the
    /// worker's last room at once, the time begins when the worker has no call waiting any more.
    async fn overrun(&self, link: &Link, limit: Duration) {
        let mut since = Instant::now();
        while matches!(timeout(limit, self.load(link)).await, Ok(Ok(load)) if load > 1.0) {
            sleep(ASK_FULL_EVERY).await;
            since = Instant::now();
        }
        sleep(limit.saturating_sub(since.elapsed())).await;
    }
}

impl Permit {
    pub async fn call(self, link: &Link, call: Call) -> Result<Value, Failure> {
        let Self { worker, order } = self;
        let mut replies = link.expect_replies();
        let timeout_ms = call.timeout_ms;
        let message = Message::Call { id: replies.id.clone(), reply_to: link.inbox.clone(), call };
        if !link.send(&worker.inbox, &message).await.map_err(Failure::passing)? {
            return Err(Failure::passing("the worker cannot be reached"));
        }
        drop(order);
        let reply = match timeout_ms {
            None => replies.next().await,
            Some(limit) => tokio::select! {
                reply = replies.next() => reply,
                () = worker.overrun(link, Duration::from_millis(limit)) => {
                    return Err(Failure::overrun(limit));
                }
            },
        };
        worker.answered.notify_one();
        let Some(Message::Answer(Answer { output, error, is_final, is_unreadable, .. })) = reply
        else {
            return Err(Failure::passing("the worker's reply is no answer").with_unknown_outcome());
        };
        match error {
            None => Ok(output.unwrap_or_default()),
            Some(error) if is_final => {
                Err(Failure { is_outcome_unknown: is_unreadable, ..Failure::for_good(error) })
            }
            Some(error) => Err(Failure::passing(error)),
        }
    }
}
