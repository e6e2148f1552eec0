//! What a guardian does for runs whose provider has gone or has overrun: it finds another.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use super::presence::Watch;
use super::{Session, step};
use crate::instance::Run;
use crate::mail::Mail;
use crate::plan::{ask_for, providers, why_unprovided};
use crate::{Address, Error, Event, Failure, Instance, Rank, Seat, Terms, now};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

/// What one move is for: a node, or with a round a run that sits apart from its node.
type Occupant = (usize, Option<u64>);

pub struct Rescuer<'a> {
    session: &'a Session,
    /// The inboxes that have been told to read the stream.
    placed: HashSet<String>,
    watches: HashMap<String, Watch>,
    unprovided: HashMap<Occupant, Unprovided>,
    /// The moves that it has written and not yet read, by the node's name.
    moving: HashSet<(String, Option<u64>)>,
}

struct Unprovided {
    since: Instant,
    retry_at: Instant,
    /// As it was last written to the stream.
    reason: String,
}

fn occupant(instance: &Instance, (node, round): (usize, u64), run: &Run) -> Occupant {
    (node, (*run.seat != *instance.seat(node)).then_some(round))
}

impl<'a> Rescuer<'a> {
    pub fn new(session: &'a Session) -> Self {
        let (placed, watches, unprovided, moving) = Default::default();
        Self { session, placed, watches, unprovided, moving }
    }

    pub fn note_move(&mut self, node: &str, round: Option<u64>) {
        self.moving.remove(&(node.into(), round));
    }

    pub fn retry_times(&self) -> impl Iterator<Item = Instant> {
        self.unprovided.values().map(|unprovided| unprovided.retry_at)
    }

    /// Tells the peers that have not been told to read the instance's stream.
    pub async fn place(
        &mut self,
        instance: &Instance,
        inboxes: HashSet<String>,
    ) -> Result<(), Error> {
        let mail = Mail::Place { instance: instance.plan.id.clone() };
        let new = inboxes.into_iter().filter(|inbox| !self.placed.contains(inbox));
        let sent: Vec<_> =
            new.map(|inbox| (self.session.link.send(&inbox, &mail), inbox)).collect();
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

    /// Why nothing can stay at the seat, and whether that is because someone has gone.
    fn trouble(&mut self, seat: &Seat, has_overrun: bool) -> Option<(String, bool)> {
        let is_placed = self.placed.contains(&seat.agent.inbox);
        let gone = [&seat.agent, seat.provider()]
            .into_iter()
            .find(|address| !is_placed || self.watch_of(address).is_gone());
        match gone {
            Some(address) => Some((format!("{} has disconnected", address.peer), true)),
            None => has_overrun.then(|| (format!("it overran on {}", seat.provider().peer), false)),
        }
    }

    /// Moves whatever has work and nobody to do it.
    pub async fn rescue(&mut self, instance: &Instance) -> Result<(), Error> {
        let mut waiting = BTreeMap::<Occupant, (&Seat, bool)>::new();
        for (id, run) in instance.runs().filter(|(_, run)| run.is_assigned()) {
            let entry = waiting.entry(occupant(instance, id, run)).or_insert((&run.seat, false));
            entry.1 |= run.has_overrun;
        }
        // An agent may have handed its run to a peer that is new to the instance.
        let agents = waiting.values().map(|(seat, _)| &seat.agent.inbox);
        let new = agents.filter(|inbox| !self.placed.contains(*inbox)).cloned().collect();
        self.place(instance, new).await?;

        let mut earlier = std::mem::take(&mut self.unprovided);
        for (occupant @ (node, round), (seat, has_overrun)) in waiting {
            let Some((reason, has_gone)) = self.trouble(seat, has_overrun) else { continue };
            let name = instance.node(node).name.clone();
            if self.moving.contains(&(name.clone(), round)) {
                continue;
            }
            let mut unprovided = earlier.remove(&occupant).unwrap_or_else(|| {
                let now = Instant::now();
                Unprovided { since: now, retry_at: now, reason: String::new() }
            });
            if unprovided.retry_at <= Instant::now() {
                match self.successor(instance, node, seat, has_overrun).await? {
                    Ok(to) => {
                        self.watch_of(&to.agent).revive();
                        self.watch_of(to.provider()).revive();
                        self.place(instance, [to.agent.inbox.clone()].into()).await?;
                        self.moving.insert((name.clone(), round));
                        let event = Event::Moved { node: name, round, to, reason, has_gone };
                        self.append(instance, event).await?;
                        continue;
                    }
                    Err(why) => self.wait(instance, occupant, &mut unprovided, why).await?,
                }
            }
            self.unprovided.insert(occupant, unprovided);
        }
        Ok(())
    }

    /// Records why there is no provider, and gives up once the process's patience is over.
    async fn wait(
        &self,
        instance: &Instance,
        occupant: Occupant,
        unprovided: &mut Unprovided,
        why: String,
    ) -> Result<(), Error> {
        let node = instance.node(occupant.0);
        let waited = unprovided.since.elapsed();
        unprovided.retry_at = Instant::now() + waited.clamp(FIRST_RETRY, LONGEST_RETRY);
        if unprovided.reason != why {
            let event = Event::Unprovided { node: node.name.clone(), reason: why.clone() };
            self.append(instance, event).await?;
            unprovided.reason = why;
        }
        let patience = Duration::from_millis(instance.plan.process.patience_ms);
        // A task that has a longest wait is given all of that.
        let late = instance.runs().find(|(id, run)| {
            self::occupant(instance, *id, run) == occupant
                && run.is_assigned()
                && run.overdue_at.is_none()
        });
        let Some((id, run)) = late.filter(|_| waited >= patience) else { return Ok(()) };
        let failure = Failure {
            // Its peer may have gone in the middle of an attempt.
            is_outcome_unknown: run.due <= now(),
            ..Failure::for_good(format_args!(
                "it has had no provider for {}: {}",
                humantime::format_duration(patience),
                unprovided.reason
            ))
        };
        self.append(instance, step::failed(node, id.1, run, failure)).await
    }

    async fn append(&self, instance: &Instance, event: Event) -> Result<(), Error> {
        self.session.link.append(&instance.plan.id, &event.by(&self.session.address.peer)).await
    }

    /// The best of the ranking that is still there, or else the winner of a new auction, or else why
    /// there is none.
    async fn successor(
        &mut self,
        instance: &Instance,
        node: usize,
        present: &Seat,
        has_overrun: bool,
    ) -> Result<Result<Seat, String>, Error> {
        let plan = &instance.plan;
        let Session { link, address: own, .. } = self.session;
        let node = instance.node(node);
        let Some(task) = node.task() else {
            return Ok(Ok(Seat { agent: own.clone(), worker: None }));
        };
        let is_passed_over = |rank: &Rank| has_overrun && rank.address == *present.provider();
        let ranking = plan.rankings.get(&node.name).map_or(&[][..], Vec::as_slice);
        let after = ranking.iter().position(is_passed_over).map_or(0, |place| place + 1);
        for rank in ranking[after..].iter().chain(&ranking[..after]) {
            if !is_passed_over(rank)
                && !self.watch_of(&rank.address).is_gone()
                && link.is_there(&rank.address.inbox).await?
            {
                return Ok(Ok(rank.seat(own)));
            }
        }
        let auction =
            link.auction(ask_for([task]), Terms { rule: plan.rule, ..Terms::default() }).await?;
        let offers = auction.ranking(plan.rule);
        let ranking = providers(task, &offers);
        let best = ranking.iter().find(|rank| !is_passed_over(rank)).or(ranking.first());
        let namesakes = offers.iter().filter(|(_, offer)| offer.is_named(&task.service));
        Ok(best.map(|rank| rank.seat(own)).ok_or_else(|| why_unprovided(task, namesakes)))
    }
}
