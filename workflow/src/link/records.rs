//! An instance's own stream, the index and the history.

use futures_util::TryStreamExt;
use serde::de::DeserializeOwned;

use super::streams::{Bodies, Offset};
use super::{Link, Tags, json};
use crate::names::{HISTORY, INDEX, INSTANCES, stream_of};
use crate::{Ending, Entry, Error, Event, Plan, Summary, history, now, random_id};

const PAGE_BYTES: usize = 1024 * 1024;
const DAY_MS: u64 = 24 * 60 * 60 * 1000;

/// The entries of a running instance, from its start.
pub struct EntryReader {
    bodies: Bodies,
    /// How many messages have been read, those that were no entries too.
    pub position: u32,
    has_started: bool,
    /// The stream has lost entries, and so the reader has ended early.
    pub has_gap: bool,
}

impl EntryReader {
    /// Returns the next entry with its JSON, or `None` once the stream has been deleted. Dropping
    /// the future loses nothing.
    pub async fn next(&mut self) -> Result<Option<(Entry, Vec<u8>)>, Error> {
        while let Some((offset, body)) = self.bodies.try_next().await? {
            if offset != i64::from(self.position) {
                self.has_gap = true;
                break;
            }
            self.position += 1;
            match serde_json::from_slice(&body) {
                Ok(entry @ Entry { event: Event::Started { .. }, .. }) => {
                    self.has_started = true;
                    return Ok(Some((entry, body)));
                }
                Ok(entry) if self.has_started => return Ok(Some((entry, body))),
                Ok(_) => {}
                Err(error) => tracing::warn!(%error, "ignoring an entry that cannot be read"),
            }
        }
        Ok(None)
    }
}

/// Starts the instance, unless its id has ever been used.
pub async fn submit(link: &Link, plan: &Plan) -> Result<(), Error> {
    link.store(INSTANCES, json(plan), &Tags { id: Some(&plan.id), ..Tags::default() }).await
}

pub async fn read_entries(link: &Link, instance: &str) -> Result<Option<EntryReader>, Error> {
    Ok(link.read(&stream_of(instance), Offset::At(0), None).await?.map(|bodies| EntryReader {
        bodies,
        position: 0,
        has_started: false,
        has_gap: false,
    }))
}

pub async fn append(link: &Link, instance: &str, entry: &Entry) -> Result<(), Error> {
    link.store(
        &stream_of(instance),
        json(entry),
        &Tags { id: entry.id().as_deref(), ..Tags::default() },
    )
    .await
}

/// Writes a summary to the index. A running instance may be announced once each day, so that the
/// index never forgets it.
pub async fn announce(link: &Link, summary: &Summary) -> Result<(), Error> {
    let when = if summary.ending.is_some() { "ended".into() } else { (now() / DAY_MS).to_string() };
    let id = format!("{} {when}", summary.id);
    let ending = summary
        .ending
        .as_ref()
        .map(|ending| Ending { outcome: ending.outcome, ..Ending::failed(String::new()) });
    let brief = serde_json::to_string(&Summary { ending, ..summary.clone() }).ok();
    link.store(
        INDEX,
        json(summary),
        &Tags { id: Some(&id), filter: Some(&summary.id), summary: brief.as_deref() },
    )
    .await
}

/// Writes the entries to the history, as JSON arrays. Any supervisor cuts the arrays at the same
/// places, so a repeat adds nothing.
pub async fn archive(
    link: &Link,
    instance: &str,
    entries: &[Vec<u8>],
    last: Option<&Entry>,
) -> Result<(), Error> {
    let mut pages = vec![b"[".to_vec()];
    for entry in entries.iter().chain(&last.map(json)) {
        match pages.last_mut() {
            Some(page) if page.len() < PAGE_BYTES => page.extend(entry.iter().chain(b",")),
            _ => pages.push([b"[", &entry[..], b","].concat()),
        }
    }
    for (number, mut page) in pages.into_iter().enumerate() {
        page.pop();
        page.push(b']');
        link.store(
            HISTORY,
            page,
            &Tags {
                id: Some(&format!("{instance} {number}")),
                filter: Some(instance),
                summary: None,
            },
        )
        .await?;
    }
    Ok(())
}

/// Copies a result to the history, since the result may come too late to be read from its
/// instance's own stream.
pub async fn keep_copy(link: &Link, instance: &str, entry: &Entry) -> Result<(), Error> {
    let id = format!("{instance} {}", entry.id().unwrap_or_default());
    let tags = Tags { id: Some(&id), filter: Some(instance), summary: None };
    link.store(HISTORY, json(entry), &tags).await
}

/// Visits what a shared stream has now. A reader is not told where that ends, so it writes a mark.
async fn scan<T: DeserializeOwned>(
    link: &Link,
    stream: &str,
    from: Offset,
    filter: Option<&str>,
    mut visit: impl FnMut(T),
) -> Result<(), Error> {
    let deleted = || Error::Lost(format!("{stream} has been deleted"));
    let mut bodies = link.read(stream, from, filter).await?.ok_or_else(deleted)?;
    let mark = json(&serde_json::json!({ "mark": random_id() }));
    link.store(stream, mark.clone(), &Tags { filter, ..Tags::default() }).await?;
    loop {
        match bodies.try_next().await?.ok_or_else(deleted)?.1 {
            body if body == mark => return Ok(()),
            body => serde_json::from_slice(&body).into_iter().for_each(&mut visit),
        }
    }
}

/// Visits the summaries of one instance or of all, oldest first.
pub async fn summaries(
    link: &Link,
    instance: Option<&str>,
    visit: impl FnMut(Summary),
) -> Result<(), Error> {
    scan(link, INDEX, Offset::At(0), instance, visit).await
}

pub async fn summary(link: &Link, instance: &str) -> Result<Option<Summary>, Error> {
    let mut last = None::<Summary>;
    summaries(link, Some(instance), |new| {
        if last.as_ref().is_none_or(|known| known.ending.is_none()) {
            last = Some(new);
        }
    })
    .await?;
    Ok(last)
}

/// Returns the entries that a running instance has now, or else all that an ended one had.
pub async fn history(link: &Link, instance: &str) -> Result<Option<Vec<Entry>>, Error> {
    if let Some(length @ 1..) = link.length_of(&stream_of(instance)).await?
        && let Some(mut reader) = read_entries(link, instance).await?
    {
        let mut entries = Vec::new();
        while let Some((entry, _)) = reader.next().await? {
            entries.push(entry);
            if reader.position >= length {
                return Ok(Some(entries));
            }
        }
    }
    for from in [Offset::LastHour, Offset::At(0)] {
        let mut records = Vec::new();
        scan(link, HISTORY, from, Some(instance), |record| records.push(record)).await?;
        if let Some(entries) = history::assemble(records) {
            return Ok(Some(entries));
        }
    }
    Ok(None)
}
