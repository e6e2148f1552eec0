//! One peer guards each instance. It opens the instance's stream, moves the work of peers that
//! have gone, stewards the tasks that no agent has, and tidies up at the end.
//!
//! It holds the plan unacked. So if it goes too, the broker gives the plan to any other peer.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicRejectOptions};
use tokio::time::{Instant, sleep_until};

use super::presence::Watch;
use super::steward::{self, Steward};
use super::{Session, step};
use crate::link::topology::stream_of;
use crate::link::{Link, Log};
use crate::mail::Mail;
use crate::plan::{ask_for, check_id, providers};
use crate::work::Notice;
use crate::{
    Address, Ending, Error, Event, Failure, Instance, Plan, Rank, Seat, Summary, Terms, now,
};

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
            let (id, start) = (plan.id.clone(), Event::Started { plan }.by(&session.address.peer));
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
    let (mut is_repeat, mut pause) = (delivery.redelivered, FIRST_RETRY);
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
        placed: HashSet::new(),
        watches: HashMap::new(),
        stranded: HashMap::new(),
        moving: HashSet::new(),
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
    let (link, id) = (&session.link, summary.id.clone());
    if summary.ending.is_none() {
        let ending =
            Ending::failed("its stream was deleted, or a policy has dropped its entries".into());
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
    /// The inboxes that have been told to read the stream.
    placed: HashSet<String>,
    watches: HashMap<String, Watch>,
    /// Tasks with no provider: since when, and when to look again.
    stranded: HashMap<usize, (Instant, Instant)>,
    /// Nodes whose move it has written and not yet read.
    moving: HashSet<String>,
}

impl<'a> Guardian<'a> {
    fn link(&self) -> &'a Link {
        &self.session.link
    }

    fn summary(&self, ending: Option<Ending>) -> Summary {
        let Plan { id, process, .. } = self.instance.plan();
        let (started_at, ended_at) = (self.instance.started_at, ending.as_ref().map(|_| now()));
        Summary { id: id.clone(), process: process.name.clone(), started_at, ended_at, ending }
    }

    fn take(&mut self, (mut entry, json): (crate::Entry, Vec<u8>)) {
        match &entry.event {
            Event::Moved { node, .. } => _ = self.moving.remove(node),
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
        let (mut changes, mut announce_at) = (self.session.presence.changes(), Instant::now());
        if !self.instance.is_over() {
            let seated = (0..self.instance.plan.seats.len())
                .filter(|it| self.instance.node(*it).role().is_none());
            self.place(seated.map(|it| self.instance.seat(it).agent.inbox.clone()).collect())
                .await?;
        }
        let (link, peer) = (self.link(), &self.session.address.peer);
        while !self.instance.is_over() {
            if announce_at <= Instant::now() {
                self.steward.admit(link, &mut self.instance).await?;
                link.announce(&self.summary(None)).await?;
                announce_at += ANNOUNCE_EVERY;
            }
            self.rescue().await?;
            let due = self.steward.act(link, peer, &mut self.instance).await?;
            let due =
                due.map(|it| Duration::from_millis(it.saturating_sub(now())).min(LONGEST_SLEEP));
            let times =
                self.stranded.values().map(|it| it.1).chain(due.map(|it| Instant::now() + it));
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

    async fn place(&mut self, inboxes: HashSet<String>) -> Result<(), Error> {
        let mail = Mail::Place { instance: self.instance.plan.id.clone() };
        let new = inboxes.into_iter().filter(|it| !self.placed.contains(it));
        let sent: Vec<_> = new.map(|inbox| (self.link().send(&inbox, &mail), inbox)).collect();
        for (is_taken, inbox) in sent {
            if is_taken.await? {
                self.placed.insert(inbox);
            }
        }
        Ok(())
    }

    fn watch_of(&mut self, address: &Address) -> &Watch {
        self.watches
            .entry(address.inbox.clone())
            .or_insert_with(|| self.session.presence.watch(&address.inbox))
    }

    /// Why the node cannot stay where it is.
    fn trouble(&mut self, node: usize, has_overrun: bool) -> Option<String> {
        let seat = self.instance.seat(node).clone();
        let is_placed = self.placed.contains(&seat.agent.inbox);
        let gone = [&seat.agent, seat.provider()]
            .into_iter()
            .find(|it| !is_placed || self.watch_of(it).is_gone());
        gone.map(|it| format!("{} has gone", it.peer))
            .or_else(|| has_overrun.then(|| format!("it overran on {}", seat.provider().peer)))
    }

    /// Moves each node that has work and nobody to do it.
    async fn rescue(&mut self) -> Result<(), Error> {
        let mut waiting = HashMap::<usize, bool>::new();
        self.instance
            .runs()
            .filter(|it| it.1.is_assigned())
            .for_each(|((node, _), run)| *waiting.entry(node).or_default() |= run.has_overrun);
        let was_stranded = std::mem::take(&mut self.stranded);
        for (node, has_overrun) in waiting {
            let Some(reason) = self
                .trouble(node, has_overrun)
                .filter(|_| !self.moving.contains(&self.instance.node(node).name))
            else {
                continue;
            };
            let (since, retry_at) =
                was_stranded.get(&node).copied().unwrap_or((Instant::now(), Instant::now()));
            if retry_at > Instant::now() {
                self.stranded.insert(node, (since, retry_at));
            } else if let Some(to) = self.successor(node, has_overrun).await? {
                self.watch_of(&to.agent).revive();
                self.watch_of(to.provider()).revive();
                self.place([to.agent.inbox.clone()].into()).await?;
                let node = self.instance.node(node).name.clone();
                self.moving.insert(node.clone());
                self.append(Event::Moved { node, to, reason }).await?;
            } else {
                self.stranded.insert(
                    node,
                    (since, Instant::now() + since.elapsed().clamp(FIRST_RETRY, LONGEST_RETRY)),
                );
                let patience = Duration::from_millis(self.instance.plan.process.patience_ms);
                if since.elapsed() >= patience {
                    let patience = humantime::format_duration(patience);
                    self.give_up(node, &format!("it has had no provider for {patience}: {reason}"))
                        .await?;
                }
            }
        }
        Ok(())
    }

    /// A task that has a longest wait is given all of that.
    async fn give_up(&mut self, node: usize, why: &str) -> Result<(), Error> {
        let mut runs = self.instance.runs();
        let run =
            runs.find(|(id, run)| id.0 == node && run.is_assigned() && run.overdue_at.is_none());
        let failure = run.map(|(id, run)| {
            step::failed(self.instance.node(node), id.1, run, Failure::for_good(why))
        });
        drop(runs);
        match failure {
            Some(failure) => self.append(failure).await,
            None => Ok(()),
        }
    }

    async fn append(&mut self, event: Event) -> Result<(), Error> {
        self.link().append(&self.instance.plan.id, &event.by(&self.session.address.peer)).await
    }

    /// The best of the ranking that is still there, or else the winner of a new auction.
    async fn successor(&mut self, node: usize, has_overrun: bool) -> Result<Option<Seat>, Error> {
        let (plan, session) = (self.instance.plan.clone(), self.session);
        let (own, node, present) = (
            &session.address,
            &plan.process.nodes[node],
            self.instance.seat(node).provider().clone(),
        );
        let Some(task) = node.task() else {
            return Ok(Some(Seat { agent: own.clone(), worker: None }));
        };
        let is_passed_over = |rank: &&Rank| has_overrun && rank.address == present;
        let ranking = plan.rankings.get(&node.name).map_or(&[][..], Vec::as_slice);
        let after = ranking.iter().position(|it| is_passed_over(&it)).map_or(0, |it| it + 1);
        for rank in
            ranking[after..].iter().chain(&ranking[..after]).filter(|it| !is_passed_over(it))
        {
            if !self.watch_of(&rank.address).is_gone()
                && session.link.is_there(&rank.address.inbox).await?
            {
                return Ok(Some(rank.seat(own)));
            }
        }
        let auction = session
            .link
            .auction(ask_for([task]), Terms { rule: plan.rule, ..Terms::default() })
            .await?;
        let ranking = providers(task, &auction.ranking(plan.rule));
        Ok(ranking.iter().find(|it| !is_passed_over(it)).or(ranking.first()).map(|it| it.seat(own)))
    }
}
