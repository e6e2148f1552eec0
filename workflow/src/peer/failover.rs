//! The part of a supervisor that finds another provider for runs whose provider has gone or has
//! overrun.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use super::presence::Watch;
use super::{PeerContext, step};
use crate::instance::Run;
use crate::link::{bidding, records};
use crate::message::Message;
use crate::plan::{ask_for, providers, why_unprovided};
use crate::{Address, Assignment, Error, Event, Failure, Instance, Rank, Terms, now};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

/// What one move is for: a node, or with a round a run that is assigned apart from its node.
type MoveKey = (usize, Option<u64>);

pub struct Failover<'a> {
    context: &'a PeerContext,
    /// The inboxes that have been told to read the stream.
    notified: HashSet<String>,
    watches: HashMap<String, Watch>,
    unprovided: HashMap<MoveKey, Unprovided>,
    /// The moves that have been written and not yet read back, by the node's name.
    moving: HashSet<(String, Option<u64>)>,
}

struct Unprovided {
    since: Instant,
    retry_at: Instant,
    /// The reason as it was last written to the stream.
    reason: String,
}

fn move_key(instance: &Instance, (node, round): (usize, u64), run: &Run) -> MoveKey {
    (node, (*run.assignment != *instance.assignment(node)).then_some(round))
}

impl<'a> Failover<'a> {
    pub fn new(context: &'a PeerContext) -> Self {
        Self {
            context,
            notified: HashSet::new(),
            watches: HashMap::new(),
            unprovided: HashMap::new(),
            moving: HashSet::new(),
        }
    }

    pub fn note_move(&mut self, node: &str, round: Option<u64>) {
        self.moving.remove(&(node.into(), round));
    }

    pub fn retry_times(&self) -> impl Iterator<Item = Instant> {
        self.unprovided.values().map(|unprovided| unprovided.retry_at)
    }

    /// Tells the peers that have not been told to read the instance's stream.
    pub async fn notify(
        &mut self,
        instance: &Instance,
        inboxes: HashSet<String>,
    ) -> Result<(), Error> {
        let message = Message::Place { instance: instance.plan.id.clone() };
        let new = inboxes.into_iter().filter(|inbox| !self.notified.contains(inbox));
        let sent: Vec<_> =
            new.map(|inbox| (self.context.link.send(&inbox, &message), inbox)).collect();
        for (is_taken, inbox) in sent {
            if is_taken.await? {
                self.notified.insert(inbox);
            }
        }
        Ok(())
    }

    fn watch_of(&mut self, address: &Address) -> &Watch {
        self.watches
            .entry(address.inbox.clone())
            .or_insert_with(|| self.context.presence.watch(&address.inbox))
    }

    /// Returns why nothing can stay on the assignment, and whether that is because a peer or worker
    /// has gone.
    fn reason_to_move(
        &mut self,
        assignment: &Assignment,
        has_overrun: bool,
    ) -> Option<(String, bool)> {
        let is_notified = self.notified.contains(&assignment.agent.inbox);
        let gone = [&assignment.agent, assignment.provider()]
            .into_iter()
            .find(|address| !is_notified || self.watch_of(address).is_gone());
        match gone {
            Some(address) => Some((format!("{} has disconnected", address.peer), true)),
            None => has_overrun
                .then(|| (format!("it overran on {}", assignment.provider().peer), false)),
        }
    }

    /// Moves whatever has work and nobody to do it.
    pub async fn reassign(&mut self, instance: &Instance) -> Result<(), Error> {
        let mut waiting = BTreeMap::<MoveKey, (&Assignment, bool)>::new();
        for (id, run) in instance.runs().filter(|(_, run)| run.is_assigned()) {
            let entry =
                waiting.entry(move_key(instance, id, run)).or_insert((&run.assignment, false));
            entry.1 |= run.has_overrun;
        }
        // An agent may have handed its run to a peer that is new to the instance.
        let agents = waiting.values().map(|(assignment, _)| &assignment.agent.inbox);
        let new = agents.filter(|inbox| !self.notified.contains(*inbox)).cloned().collect();
        self.notify(instance, new).await?;

        let mut earlier = std::mem::take(&mut self.unprovided);
        for (move_key @ (node, round), (assignment, has_overrun)) in waiting {
            let Some((reason, has_gone)) = self.reason_to_move(assignment, has_overrun) else {
                continue;
            };
            let name = instance.node(node).name.clone();
            if self.moving.contains(&(name.clone(), round)) {
                continue;
            }
            let mut unprovided = earlier.remove(&move_key).unwrap_or_else(|| {
                let now = Instant::now();
                Unprovided { since: now, retry_at: now, reason: String::new() }
            });
            if unprovided.retry_at <= Instant::now() {
                match self.successor(instance, node, assignment, has_overrun).await? {
                    Ok(to) => {
                        self.watch_of(&to.agent).revive();
                        self.watch_of(to.provider()).revive();
                        self.notify(instance, [to.agent.inbox.clone()].into()).await?;
                        self.moving.insert((name.clone(), round));
                        let event = Event::Moved { node: name, round, to, reason, has_gone };
                        self.append(instance, event).await?;
                        continue;
                    }
                    Err(why) => self.wait(instance, move_key, &mut unprovided, why).await?,
                }
            }
            self.unprovided.insert(move_key, unprovided);
        }
        Ok(())
    }

    /// Records why there is no provider, and gives up once the process's patience is over.
    async fn wait(
        &self,
        instance: &Instance,
        move_key: MoveKey,
        unprovided: &mut Unprovided,
        why: String,
    ) -> Result<(), Error> {
        let node = instance.node(move_key.0);
        let waited = unprovided.since.elapsed();
        unprovided.retry_at = Instant::now() + waited.clamp(FIRST_RETRY, LONGEST_RETRY);
        if unprovided.reason != why {
            let event = Event::Unprovided { node: node.name.clone(), reason: why.clone() };
            self.append(instance, event).await?;
            unprovided.reason = why;
        }
        let patience = Duration::from_millis(instance.plan.process.patience_ms);
        // A task that has a longest wait is given all of that wait, whatever the process's
        // patience.
        let late = instance.runs().find(|(id, run)| {
            self::move_key(instance, *id, run) == move_key
                && run.is_assigned()
                && run.overdue_at.is_none()
        });
        let Some((id, run)) = late.filter(|_| waited >= patience) else { return Ok(()) };
        let failure = Failure {
            // The run's peer may have gone in the middle of an attempt.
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
        records::append(
            &self.context.link,
            &instance.plan.id,
            &event.by(&self.context.address.peer),
        )
        .await
    }

    /// Returns the best provider of the ranking that is still there, or else the winner of a new
    /// auction, or else why there is none.
    async fn successor(
        &mut self,
        instance: &Instance,
        node: usize,
        present: &Assignment,
        has_overrun: bool,
    ) -> Result<Result<Assignment, String>, Error> {
        let plan = &instance.plan;
        let PeerContext { link, address: own, .. } = self.context;
        let node = instance.node(node);
        let Some(task) = node.task() else {
            return Ok(Ok(Assignment { agent: own.clone(), worker: None }));
        };
        let is_passed_over = |rank: &Rank| has_overrun && rank.address == *present.provider();
        let ranking = plan.rankings.get(&node.name).map_or(&[][..], Vec::as_slice);
        let after = ranking.iter().position(is_passed_over).map_or(0, |index| index + 1);
        for rank in ranking[after..].iter().chain(&ranking[..after]) {
            if !is_passed_over(rank)
                && !self.watch_of(&rank.address).is_gone()
                && link.is_there(&rank.address.inbox).await?
            {
                return Ok(Ok(rank.assignment(own)));
            }
        }
        let auction =
            bidding::auction(link, ask_for([task]), Terms { rule: plan.rule, ..Terms::default() })
                .await?;
        let offers = auction.ranking(plan.rule);
        let ranking = providers(task, &offers);
        let best = ranking.iter().find(|rank| !is_passed_over(rank)).or(ranking.first());
        let namesakes = offers.iter().filter(|(_, offer)| offer.is_named(&task.service));
        Ok(best.map(|rank| rank.assignment(own)).ok_or_else(|| why_unprovided(task, namesakes)))
    }
}
