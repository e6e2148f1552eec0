//! `/api/workflows/V/running` and `/api/workflows/V/ended`

use axum::Json;
use lebre_engine::catalog::Name;
use lebre_workflow::names::{INDEX, STREAM_PREFIX, SUMMARY_HEADER, stream_of};
use lebre_workflow::{Entry, Event, Summary};
use serde_json::{Value, json};

use super::{Streams, header, windows};
use crate::http::error::Answer;
use crate::http::offload::offload;
use crate::http::query::Query;
use crate::http::scope::Scope;
use crate::json::listing::Listing;

const PAGE_SIZE: usize = 50;
/// A search stops after this many windows even if its page is not full, and says where to go on.
const MAX_WINDOWS: usize = 200;

/// Lists the running instances from the catalog, since each has a stream of its own.
pub async fn running(streams: Streams, scope: Scope, listing: Listing) -> Answer {
    streams.existing(INDEX).await?;
    let is_paged = listing.is_paged();
    let page = offload(move || {
        let names = scope.vhost()?.queues().map(|queue| &queue.record.name);
        let ids = names.filter_map(|name| name.strip_prefix(STREAM_PREFIX)).map(Name::from);
        listing.searching(&["id"]).select(&["id"], ids.collect(), |id, out| out.put("id", id))
    });
    let mut page = page.await??.map(|id| (id.clone(), json!({ "id": id })));
    for (id, row) in page.rows.iter_mut().filter(|_| is_paged) {
        // The instance may have ended since, or the caller may not be allowed to read it.
        let Ok(Some(mut stream)) = streams.open(&stream_of(id)).await else { continue };
        row["events"] = stream.offsets.end.into();
        let first = stream.read(0..1, |_, message| {
            if let Ok(Entry { at, event: Event::Started { plan }, .. }) =
                serde_json::from_slice(message.body)
            {
                row["process"] = plan.process.name.into();
                row["started_at"] = at.into();
            }
        });
        let _ = first.await;
    }
    page.answer(|(_, row), out| out.put_all(row)).await
}

/// Lists the ended instances, the latest first. The response's `next` is the `before` of the next
/// page.
pub async fn ended(streams: Streams, query: Query) -> Answer<Json<Value>> {
    let mut index = streams.existing(INDEX).await?;
    let before = query.number("before")?.unwrap_or(u64::MAX).min(index.offsets.end);
    let text = query.text("contains").unwrap_or_default().to_lowercase();
    let is_wanted = |summary: &Summary| {
        summary.ending.as_ref().is_some_and(|ending| {
            query.text("outcome").is_none_or(|outcome| outcome == ending.outcome.name())
        }) && [&summary.id, &summary.process].iter().any(|name| name.to_lowercase().contains(&text))
    };
    let mut found = Vec::new();
    let mut reached = before;
    for window in windows(index.offsets.start..before).take(MAX_WINDOWS) {
        reached = window.start;
        let earlier = found.len();
        let visit = index.read(window, |offset, message| {
            let summary = header(&message, SUMMARY_HEADER)
                .and_then(|json| serde_json::from_slice::<Summary>(json).ok());
            found.extend(summary.filter(is_wanted).map(|summary| (offset, summary)));
        });
        visit.await?;
        found[earlier..].reverse();
        if found.len() > PAGE_SIZE {
            found.truncate(PAGE_SIZE);
            reached = found.last().map_or(reached, |(offset, _)| *offset);
            break;
        }
    }
    let items: Vec<_> = found.into_iter().map(|(_, summary)| summary).collect();
    Ok(Json(json!({ "items": items, "next": (reached > index.offsets.start).then_some(reached) })))
}
