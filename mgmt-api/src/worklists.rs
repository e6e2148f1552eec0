//! A cache of the worklists that clients have asked for lately.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use lebre_broker::operator::StreamReader;
use lebre_engine::data::QueueKey;
use lebre_workflow::Worklist;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use crate::http::error::Answer;

/// A worklist stays cached for at least this long after it was last asked for.
const KEPT_FOR: Duration = Duration::from_mins(1);

/// The worklists that are in use, so that each request reads only the notices that are new.
#[derive(Default)]
pub struct Worklists(Mutex<HashMap<QueueKey, Weak<tokio::sync::Mutex<Followed>>>>);

#[derive(Default)]
pub struct Followed {
    pub worklist: Worklist,
    next_offset: u64,
    held_until: Option<Instant>,
}

impl Worklists {
    /// Brings the worklist that `stream` holds up to date.
    pub(crate) async fn update(
        &self,
        mut stream: StreamReader,
    ) -> Answer<OwnedMutexGuard<Followed>> {
        let shared = {
            let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            all.retain(|_, followed| followed.strong_count() > 0);
            let shared = all.get(&stream.key()).and_then(Weak::upgrade).unwrap_or_default();
            all.insert(stream.key(), Arc::downgrade(&shared));
            shared
        };
        let mut followed = shared.clone().lock_owned().await;
        if followed.held_until.is_none_or(|until| until < Instant::now() + KEPT_FOR) {
            let until = *followed.held_until.insert(Instant::now() + 2 * KEPT_FOR);
            tokio::spawn(async move {
                tokio::time::sleep_until(until).await;
                drop(shared);
            });
        }
        let read = stream.read(followed.next_offset..u64::MAX, |offset, message| {
            followed.worklist.apply(message.body);
            followed.next_offset = offset + 1;
        });
        read.await?;
        Ok(followed)
    }
}
