//! One peer supervises each instance. The supervisor opens the instance's stream, moves the work of
//! peers that have gone, manages the tasks that no agent has, and tidies up at the end.
//!
//! The supervisor holds the plan unacked. So if it goes too, the broker gives the plan to any other
//! peer.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicRejectOptions};
use tokio::time::{Instant, sleep_until};

use super::PeerContext;
use super::failover::Failover;
use super::task_manager::{self, TaskManager};
use crate::link::records::EntryReader;
use crate::link::{Link, records, topology, worklists};
use crate::names::stream_of;
use crate::plan::check_id;
use crate::worklist::Notice;
use crate::{Ending, Error, Event, Instance, Plan, Summary, now};

const ANNOUNCE_EVERY: Duration = Duration::from_hours(12);
/// A long wait looks at the clock this often, in case the machine has slept.
const LONGEST_SLEEP: Duration = Duration::from_mins(1);
/// How many bytes of refused requests are archived. The history has its own copy of each result.
const KEPT_REFUSED_BYTES: usize = 16 * 1024 * 1024;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

pub async fn supervise(context: Arc<PeerContext>, delivery: Delivery) -> Result<(), Error> {
    let start = serde_json::from_slice::<Box<Plan>>(&delivery.data)
        .map_err(Error::invalid)
        .and_then(|plan| {
            check_id(&plan.id)?;
            let id = plan.id.clone();
            let start = Event::Started { plan }.by(&context.address.peer);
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
        match run_to_end(&context, &id, &start, is_repeat).await {
            Ok(()) => return Ok(delivery.ack(BasicAckOptions::default()).await.map(drop)?),
            // One instance's error, which may come from a limit on queues, must not end the
            // connection that the others share.
            Err(error) => {
                // If the connection is at fault, this task is aborted during the pause, and logs
                // nothing.
                tokio::time::sleep(pause).await;
                tracing::warn!(instance = id, %error, "trying again");
                pause = LONGEST_RETRY.min(2 * pause);
            }
        }
        is_repeat = true;
    }
}

async fn run_to_end(
    context: &PeerContext,
    id: &str,
    start: &crate::Entry,
    is_repeat: bool,
) -> Result<(), Error> {
    let link = &*context.link;
    // A stream that has existed is never made again, or its tasks would run a second time.
    let existing = if is_repeat { link.length_of(&stream_of(id)).await? } else { None };
    let length = match existing {
        Some(length @ 1..) => length,
        _ => match if is_repeat { records::summary(link, id).await? } else { None } {
            Some(summary) => return end_lost_instance(context, start, summary).await,
            None => topology::declare_stream(link, id).await?,
        },
    };
    let vanished = || Error::Lost(format!("the stream of {id} has gone"));
    let ((), reader) =
        tokio::try_join!(records::append(link, id, start), records::read_entries(link, id))?;
    let mut reader = reader.ok_or_else(vanished)?;
    let Some((first, json)) = reader.next().await? else {
        return match records::summary(link, id).await?.filter(|_| reader.has_gap) {
            Some(summary) => end_lost_instance(context, start, summary).await,
            None => Err(vanished()),
        };
    };
    let mut supervisor = Supervisor {
        context,
        instance: Instance::start(first)?,
        reader,
        entries: vec![json],
        refused_bytes: 0,
        has_ended_entry: false,
        task_manager: TaskManager::default(),
        failover: Failover::new(context),
    };
    while supervisor.reader.position < length && !supervisor.instance.is_over() {
        let next = supervisor.reader.next().await?;
        supervisor.take(next.ok_or_else(vanished)?);
    }
    let ending = supervisor.watch().await?.ok_or_else(vanished)?;
    let last = (!supervisor.has_ended_entry)
        .then(|| Event::Ended(ending.clone()).by(&context.address.peer));
    records::archive(link, id, &supervisor.entries, last.as_ref()).await?;
    records::announce(link, &supervisor.summary(Some(ending))).await?;
    drop(supervisor);
    topology::delete_stream(link, id).await
}

/// Ends an instance whose entries have gone. Unless it had ended already, someone has removed them.
async fn end_lost_instance(
    context: &PeerContext,
    start: &crate::Entry,
    summary: Summary,
) -> Result<(), Error> {
    let link = &context.link;
    let id = summary.id.clone();
    if summary.ending.is_none() {
        let ending = Ending::failed("its stream was deleted or has lost entries".into());
        let first = serde_json::to_vec(&crate::Entry { at: summary.started_at, ..start.clone() })
            .unwrap_or_default();
        records::archive(
            link,
            &id,
            &[first],
            Some(&Event::Ended(ending.clone()).by(&context.address.peer)),
        )
        .await?;
        if let Event::Started { plan } = &start.event {
            for role in task_manager::roles(plan) {
                worklists::post(link, role, &Notice::Gone { instance: id.clone() }).await?;
            }
        }
        records::announce(
            link,
            &Summary { ended_at: Some(now()), ending: Some(ending), ..summary },
        )
        .await?;
    }
    topology::delete_stream(link, &id).await
}

struct Supervisor<'a> {
    context: &'a PeerContext,
    instance: Instance,
    reader: EntryReader,
    /// The entries so far as JSON, for the history.
    entries: Vec<Vec<u8>>,
    refused_bytes: usize,
    has_ended_entry: bool,
    task_manager: TaskManager,
    failover: Failover<'a>,
}

impl<'a> Supervisor<'a> {
    fn link(&self) -> &'a Link {
        &self.context.link
    }

    fn summary(&self, ending: Option<Ending>) -> Summary {
        let Plan { id, process, .. } = self.instance.plan();
        let started_at = self.instance.started_at;
        let ended_at = ending.as_ref().map(|_| now());
        Summary { id: id.clone(), process: process.name.clone(), started_at, ended_at, ending }
    }

    fn take(&mut self, (mut entry, json): (crate::Entry, Vec<u8>)) {
        match &entry.event {
            Event::Moved { node, round, .. } => self.failover.note_move(node, *round),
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

    /// Supervises the instance to its ending. Returns `None` if the stream goes first.
    async fn watch(&mut self) -> Result<Option<Ending>, Error> {
        let mut changes = self.context.presence.changes();
        let mut announce_at = Instant::now();
        if !self.instance.is_over() {
            let assigned = (0..self.instance.plan.assignments.len())
                .filter(|node| self.instance.node(*node).role().is_none());
            let inboxes = assigned.map(|node| self.instance.assignment(node).agent.inbox.clone());
            self.failover.notify(&self.instance, inboxes.collect()).await?;
        }
        let link = self.link();
        let peer = &self.context.address.peer;
        while !self.instance.is_over() {
            if announce_at <= Instant::now() {
                self.task_manager.admit(link, &mut self.instance).await?;
                records::announce(link, &self.summary(None)).await?;
                announce_at += ANNOUNCE_EVERY;
            }
            self.failover.reassign(&self.instance).await?;
            let due = self.task_manager.act(link, peer, &mut self.instance).await?;
            let due =
                due.map(|at| Duration::from_millis(at.saturating_sub(now())).min(LONGEST_SLEEP));
            let times = self.failover.retry_times().chain(due.map(|wait| Instant::now() + wait));
            let mut next = tokio::select! {
                biased;
                next = self.reader.next() => Some(next),
                Ok(()) = changes.changed() => None,
                () = sleep_until(times.fold(announce_at, Instant::min)) => None,
            };
            while let Some(entry) = next {
                let Some(entry) = entry? else { return Ok(None) };
                self.take(entry);
                next =
                    if self.instance.is_over() { None } else { self.reader.next().now_or_never() };
            }
        }
        self.task_manager.act(link, peer, &mut self.instance).await?;
        Ok(self.instance.ending())
    }
}
