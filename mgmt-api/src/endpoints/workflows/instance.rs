//! `/api/workflows/V/instances/ID`

use std::collections::VecDeque;

use axum::Json;
use axum::extract::Path;
use lebre_workflow::names::{HISTORY, INSTANCE_HEADER, stream_of};
use lebre_workflow::{Entry, Event, Instance, annotate, from_archive};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{Streams, header, windows};
use crate::http::error::{Answer, ApiError};
use crate::http::offload::offload;

const SHOWN_EVENTS: usize = 200;
/// The most that is read of one instance. An instance fails long before its own entries reach this.
const MAX_BYTES: usize = 256 * 1024 * 1024;

pub async fn show(streams: Streams, Path((_, id)): Path<(String, String)>) -> Answer<Json<Value>> {
    // A request may read the whole history, so these have their own permits, and do not hold up
    // other requests for messages.
    static PERMITS: Semaphore = Semaphore::const_new(2);
    let _permit = PERMITS.acquire().await;
    let mut entries = match running(&streams, &id).await? {
        Some(entries) => entries,
        None => archived(&streams, &id).await?,
    };
    offload(move || {
        let instance = annotate(&mut entries).ok_or(ApiError::NotFound)?;
        let vhost = streams.catalog.vhost_named(&streams.vhost).ok_or(ApiError::NotFound)?;
        Ok(Json(describe(&instance, &entries, &|inbox| vhost.queue(inbox).is_some())))
    })
    .await?
}

/// Reads the entries of a running instance. Returns `None` if its stream is missing, or is deleted
/// meanwhile.
async fn running(streams: &Streams, id: &str) -> Answer<Option<Vec<Entry>>> {
    let Some(mut stream) = streams.open(&stream_of(id)).await? else { return Ok(None) };
    let mut bodies = Vec::new();
    let mut bytes = 0;
    let read = stream.read(0..u64::MAX, |_, message| {
        bytes += message.body.len();
        bodies.extend((bytes <= MAX_BYTES).then(|| message.body.to_vec()));
    });
    if read.await.is_err() {
        return Ok(None);
    }
    offload(move || {
        let entries = bodies.into_iter().filter_map(|body| serde_json::from_slice(&body).ok());
        let is_start = |entry: &Entry| matches!(entry.event, Event::Started { .. });
        Some(entries.skip_while(|entry| !is_start(entry)).collect())
    })
    .await
}

/// Reads the entries of an ended instance. The search starts at the end of the history, since
/// people mostly look at what ended lately.
async fn archived(streams: &Streams, id: &str) -> Answer<Vec<Entry>> {
    let mut history = streams.existing(HISTORY).await?;
    let mut bodies = VecDeque::new();
    let mut bytes = 0;
    let mut has_start = false;
    for window in windows(history.offsets.clone()) {
        let mut found = Vec::new();
        let read = history.read(window, |_, message| {
            if header(&message, INSTANCE_HEADER) == Some(id.as_bytes()) {
                bytes += message.body.len();
                found.extend((bytes <= MAX_BYTES).then(|| message.body.to_vec()));
            }
        });
        read.await?;
        // One more window is read after the start is found, because a late result may lie a little
        // before it.
        let is_last = has_start;
        has_start |= found.iter().any(|body| from_archive([&body[..]].into_iter()).is_some());
        found.into_iter().rev().for_each(|body| bodies.push_front(body));
        if is_last {
            break;
        }
    }
    offload(move || from_archive(bodies.iter().map(Vec::as_slice))).await?.ok_or(ApiError::NotFound)
}

fn describe(instance: &Instance, entries: &[Entry], is_there: &dyn Fn(&str) -> bool) -> Value {
    let plan = instance.plan();
    let shown = entries.iter().enumerate().skip(entries.len().saturating_sub(SHOWN_EVENTS));
    let event = |(number, entry): (usize, &Entry)| json!({ "number": number, "at": entry.at, "by": entry.by, "text": entry.event.to_string() });
    json!({
        "id": plan.id,
        "process": plan.process,
        "input": plan.input,
        "started_at": instance.started_at,
        "stopping": instance.stopping(),
        "ending": instance.ending(),
        "steps": instance.steps(is_there),
        "carried": instance.carried(),
        "event_count": entries.len(),
        "events": shown.map(event).collect::<Vec<_>>(),
    })
}
