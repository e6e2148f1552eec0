//! One peer guards each instance. It opens the instance's stream, moves the work of peers that
//! have gone, stewards the tasks that no agent has, and tidies up at the end.
//!
//! It holds the plan unacked. So if it goes too, the broker gives the plan to any other peer.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicRejectOptions};
use tokio::time::{Instant, sleep_until};

use super::Session;
use super::rescuer::Rescuer;
use super::steward::{self, Steward};
use crate::link::{Link, Log};
use crate::names::stream_of;
use crate::plan::check_id;
use crate::work::Notice;
use crate::{Ending, Error, Event, Instance, Plan, Summary, now};

const ANNOUNCE_EVERY: Duration = Duration::from_hours(12);
/// A long wait looks at the clock this often, in case the machine has slept.
const LONGEST_SLEEP: Duration = Duration::from_mins(1);
/// Of requests that changed nothing. The history has its own copy of each result.
const KEPT_REFUSED_BYTES: usize = 16 * 1024 * 1024;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

pub async fn guard(session: Arc<Session>, delivery: Delivery) -> Result<(), Error> {
    let start = serde_json::from_slice::<Box<Plan>>(&delivery.data)
        .map_err(Error::invalid)
        .and_then(|plan| {
            check_id(&plan.id)?;
            let id = plan.id.clone();
            let start = Event::Started { plan }.by(&session.address.peer);
            Instance::start(start.clone()).map(|_| (id, start))
        });
    let (id, start) = match start {
        Ok(start) => start,
        Err(error) => {
            tracing::error!(%error, "dropping a plan that cannot be run");
            delivery.reject(BasicRejectOptions { requeue: false }).await?;
            return Ok(());
        }
    };
    let mut is_repeat = delivery.redelivered;
    let mut pause = FIRST_RETRY;
    loop {
        match see_through(&session, &id, &start, is_repeat).await {
            Ok(()) => return Ok(delivery.ack(BasicAckOptions::default()).await.map(drop)?),
            // Others must not suffer for one instance, whose trouble may be a limit on queues.
            Err(error) => {
                // If it is the connection, this task is gone by then.
                tokio::time::sleep(pause).await;
                tracing::warn!(instance = id, %error, "trying again");
                pause = LONGEST_RETRY.min(2 * pause);
            }
        }
        is_repeat = true;
    }
}

async fn see_through(
    session: &Session,
    id: &str,
    start: &crate::Entry,
    is_repeat: bool,
) -> Result<(), Error> {
    let link = &*session.link;
    // A stream that has been is never made again, or its tasks would run a second time.
    let existing = if is_repeat { link.length_of(&stream_of(id)).await? } else { None };
    let length = match existing {
        Some(length @ 1..) => length,
        _ => match if is_repeat { link.summary(id).await? } else { None } {
            Some(summary) => return write_off(session, start, summary).await,
            None => link.declare_stream(id).await?,
        },
    };
    let vanished = || Error::Lost(format!("the stream of {id} has gone"));
    let ((), log) = tokio::try_join!(link.append(id, start), link.log(id))?;
    let mut log = log.ok_or_else(vanished)?;
    let Some((first, json)) = log.next().await? else {
        return match link.summary(id).await?.filter(|_| log.has_gap) {
            Some(summary) => write_off(session, start, summary).await,
            None => Err(vanished()),
        };
    };
    let mut guardian = Guardian {
        session,
        instance: Instance::start(first)?,
        log,
        entries: vec![json],
        refused_bytes: 0,
        has_ended_entry: false,
        steward: Steward::default(),
        rescuer: Rescuer::new(session),
    };
    while guardian.log.position < length && !guardian.instance.is_over() {
        let next = guardian.log.next().await?;
        guardian.take(next.ok_or_else(vanished)?);
    }
    let ending = guardian.watch().await?.ok_or_else(vanished)?;
    let last =
        (!guardian.has_ended_entry).then(|| Event::Ended(ending.clone()).by(&session.address.peer));
    link.archive(id, &guardian.entries, last.as_ref()).await?;
    link.announce(&guardian.summary(Some(ending))).await?;
    drop(guardian);
    link.delete_stream(id).await
}

/// For an instance whose entries have gone. Unless it had ended, someone has removed them.
async fn write_off(session: &Session, start: &crate::Entry, summary: Summary) -> Result<(), Error> {
    let link = &session.link;
    let id = summary.id.clone();
    if summary.ending.is_none() {
        let ending = Ending::failed("its stream was deleted or has lost entries".into());
        let first = serde_json::to_vec(&crate::Entry { at: summary.started_at, ..start.clone() })
            .unwrap_or_default();
        link.archive(&id, &[first], Some(&Event::Ended(ending.clone()).by(&session.address.peer)))
            .await?;
        if let Event::Started { plan } = &start.event {
            for role in steward::roles(plan) {
                link.post(role, &Notice::Gone { instance: id.clone() }).await?;
            }
        }
        link.announce(&Summary { ended_at: Some(now()), ending: Some(ending), ..summary }).await?;
    }
    link.delete_stream(&id).await
}

struct Guardian<'a> {
    session: &'a Session,
    instance: Instance,
    log: Log,
    /// As JSON, for the history.
    entries: Vec<Vec<u8>>,
    refused_bytes: usize,
    has_ended_entry: bool,
    steward: Steward,
    rescuer: Rescuer<'a>,
}

impl<'a> Guardian<'a> {
    fn link(&self) -> &'a Link {
        &self.session.link
    }

    fn summary(&self, ending: Option<Ending>) -> Summary {
        let Plan { id, process, .. } = self.instance.plan();
        let started_at = self.instance.started_at;
        let ended_at = ending.as_ref().map(|_| now());
        Summary { id: id.clone(), process: process.name.clone(), started_at, ended_at, ending }
    }

    fn take(&mut self, (mut entry, json): (crate::Entry, Vec<u8>)) {
        match &entry.event {
            Event::Moved { node, round, .. } => self.rescuer.note_move(node, *round),
            Event::Ended(_) => self.has_ended_entry = true,
            _ => {}
        }
        if let Event::Asked { .. } = entry.event {
            self.instance.annotate(&mut entry, json.len());
            let is_refused = matches!(entry.event, Event::Asked { refusal: Some(_), .. });
            self.refused_bytes += if is_refused { json.len() } else { 0 };
            if !is_refused || self.refused_bytes <= KEPT_REFUSED_BYTES {
                self.entries.push(serde_json::to_vec(&entry).unwrap_or(json));
            }
        } else {
            self.instance.apply(entry, json.len());
            self.entries.push(json);
        }
    }

    /// `None` if the stream goes first.
    async fn watch(&mut self) -> Result<Option<Ending>, Error> {
        let mut changes = self.session.presence.changes();
        let mut announce_at = Instant::now();
        if !self.instance.is_over() {
            let seated = (0..self.instance.plan.seats.len())
                .filter(|node| self.instance.node(*node).role().is_none());
            let inboxes = seated.map(|node| self.instance.seat(node).agent.inbox.clone());
            self.rescuer.place(&self.instance, inboxes.collect()).await?;
        }
        let link = self.link();
        let peer = &self.session.address.peer;
        while !self.instance.is_over() {
            if announce_at <= Instant::now() {
                self.steward.admit(link, &mut self.instance).await?;
                link.announce(&self.summary(None)).await?;
                announce_at += ANNOUNCE_EVERY;
            }
            self.rescuer.rescue(&self.instance).await?;
            let due = self.steward.act(link, peer, &mut self.instance).await?;
            let due =
                due.map(|at| Duration::from_millis(at.saturating_sub(now())).min(LONGEST_SLEEP));
            let times = self.rescuer.retry_times().chain(due.map(|wait| Instant::now() + wait));
            let mut next = tokio::select! {
                biased;
                next = self.log.next() => Some(next),
                Ok(()) = changes.changed() => None,
                () = sleep_until(times.fold(announce_at, Instant::min)) => None,
            };
            while let Some(entry) = next {
                let Some(entry) = entry? else { return Ok(None) };
                self.take(entry);
                next = if self.instance.is_over() { None } else { self.log.next().now_or_never() };
            }
        }
        self.steward.act(link, peer, &mut self.instance).await?;
        Ok(self.instance.ending())
    }
}
