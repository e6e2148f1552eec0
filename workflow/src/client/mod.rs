//! Starting instances, and looking at them. Nothing depends on a client once an instance has started.

mod connection;
mod started;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;

use self::connection::{Connection, SummaryWatch};
pub use self::started::Started;
use crate::link::{bidding, records};
use crate::message::Ask;
use crate::pins::{MAX_VALUE_BYTES, check_size};
use crate::plan::{ask_for, check_id};
use crate::{
    Broker, Description, Ending, Entry, Error, Event, Instance, Object, Outcome, Plan, Process,
    Summary, Terms, annotate, random_id,
};

/// How long a client that has had a connection tries for another.
const RECONNECT_FOR: Duration = Duration::from_mins(1);
const RECONNECT_EVERY: Duration = Duration::from_millis(250);
const TAKE_UP_WITHIN: Duration = Duration::from_secs(30);

/// Clones share one connection, which is made again if it is lost.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    broker: Broker,
    connection: tokio::sync::Mutex<Option<Connection>>,
}

#[derive(Clone, Debug, Default)]
pub struct Start {
    /// The instance's id, which is random by default. An id that has been used starts nothing, and
    /// is refused with another process or input.
    pub id: Option<String>,
    pub input: Object,
    pub terms: Terms,
}

pub struct Found {
    pub peer: String,
    pub service: Description,
}

impl Start {
    pub fn with_input(input: Value) -> Result<Self, Error> {
        let Value::Object(input) = input else {
            return Err(Error::invalid("the input must be a JSON object"));
        };
        Ok(Self { input, ..Self::default() })
    }
}

impl Client {
    /// The client connects when it is first used.
    pub fn new(broker: Broker) -> Self {
        Self(Shared { broker, connection: tokio::sync::Mutex::default() }.into())
    }

    async fn connection(&self) -> Result<Connection, Error> {
        let mut slot = self.0.connection.lock().await;
        if let Some(connection) =
            slot.as_ref().filter(|connection| !connection.link.lost.is_cancelled())
        {
            return Ok(connection.clone());
        }
        Ok(slot.insert(Connection::open(&self.0.broker).await?).clone())
    }

    /// Runs `work`, and runs it again on a new connection if the connection is lost.
    async fn with_reconnect<T, F: Future<Output = Result<T, Error>>>(
        &self,
        mut work: impl FnMut(Connection) -> F,
    ) -> Result<T, Error> {
        let mut failing_since = None;
        loop {
            let began = Instant::now();
            let cause = match async { work(self.connection().await?).await }.await {
                Err(Error::Lost(cause)) => cause,
                outcome => return outcome,
            };
            failing_since.take_if(|_| began.elapsed() > RECONNECT_FOR);
            if self.0.connection.lock().await.is_none()
                || failing_since.get_or_insert_with(Instant::now).elapsed() > RECONNECT_FOR
            {
                return Err(Error::Lost(cause));
            }
            tokio::time::sleep(RECONNECT_EVERY).await;
        }
    }

    /// Returns the services that have a word of the query, those with most words first. An empty
    /// query finds all.
    pub async fn services(&self, query: &str) -> Result<Vec<Found>, Error> {
        let ask = &Ask { queries: vec![query.into()], ..Ask::default() };
        let auction = self
            .with_reconnect(|connection| async move {
                bidding::auction(&connection.link, ask.clone(), Terms::default()).await
            })
            .await?;
        let offers =
            auction.bids().flat_map(|bid| bid.offers.iter().map(move |offer| (bid, offer)));
        let mut found: Vec<_> = offers
            .filter(|(_, offer)| offer.is_asked_for(ask))
            .map(|(bid, offer)| Found { peer: bid.address.peer.clone(), service: offer.clone() })
            .collect();
        found.sort_by_cached_key(|found| {
            (
                std::cmp::Reverse(found.service.score(query)),
                found.service.name.clone(),
                found.peer.clone(),
            )
        });
        Ok(found)
    }

    /// Binds the tasks to services, holds the auctions and places the agents. On return, the
    /// instance is safe in the broker and a peer has taken it up.
    pub async fn start(
        &self,
        process: &Process,
        Start { id, input, terms }: Start,
    ) -> Result<Started, Error> {
        process.check()?;
        check_size("the input", &input.clone().into(), MAX_VALUE_BYTES).map_err(Error::invalid)?;
        // The watch is kept, so that a start by someone else during the auction is not missed.
        let mut earlier = None;
        if let Some(id) = &id {
            check_id(id)?;
            earlier =
                Some(self.with_reconnect(|connection| connection.watch_with_latest(id)).await?);
        }
        if let Some(summaries) = earlier.take_if(|summaries| summaries.latest.borrow().is_some()) {
            self.check_reuse(&summaries, process, &input).await?;
            return Ok(Started::new(self, summaries, false));
        }
        let ask = &ask_for(process.tasks().map(|(_, task)| task));
        let auction = self
            .with_reconnect(|connection| async move {
                bidding::auction(&connection.link, ask.clone(), terms).await
            })
            .await?;
        let plan = &Plan::make(id.unwrap_or_else(random_id), process, input, &auction, terms.rule)?;
        let mut is_repeat = false;
        let submit = |connection: Connection| {
            let is_repeat = std::mem::replace(&mut is_repeat, true);
            async move {
                let mut summaries = if is_repeat {
                    connection.clone().watch_with_latest(&plan.id).await?
                } else {
                    connection.watch(&plan.id)
                };
                records::submit(&connection.link, plan).await?;
                let untaken = |_| {
                    Error::Unable(format!(
                        "no peer has taken up {}. It starts when one does, unless its id was used so long ago that its history has expired",
                        plan.id
                    ))
                };
                tokio::time::timeout(TAKE_UP_WITHIN, summaries.until(|_| Some(())))
                    .await
                    .map_err(untaken)??;
                Ok(summaries)
            }
        };
        let summaries = self.with_reconnect(submit).await?;
        if earlier.is_some() {
            // Someone else may have started this id during the auction.
            self.check_reuse(&summaries, process, &plan.input).await?;
        }
        Ok(Started::new(self, summaries, true))
    }

    async fn check_reuse(
        &self,
        summaries: &SummaryWatch,
        process: &Process,
        input: &Object,
    ) -> Result<(), Error> {
        let id = &*summaries.id;
        let was_running =
            summaries.latest.borrow().as_ref().is_some_and(|summary| summary.ending.is_none());
        let entries = self
            .with_reconnect(
                |connection| async move { records::history(&connection.link, id).await },
            )
            .await?;
        match entries.iter().flatten().next() {
            Some(Entry { event: Event::Started { plan }, .. }) => plan.check_is_of(process, input),
            // The instance's stream has been deleted, so the instance is about to fail, and gives
            // no result to mistake.
            _ if was_running => Ok(()),
            _ => Err(Error::Unable(format!(
                "the id {id} has been used, and its history has expired"
            ))),
        }
    }

    /// Returns the instances that run, and those whose history has not expired, in the order of
    /// their starts.
    pub async fn list(&self) -> Result<Vec<Summary>, Error> {
        let read = |connection: Connection| async move {
            let mut all = HashMap::<String, Summary>::new();
            let keep = |new: Summary| {
                if all.get(&new.id).is_none_or(|known| known.ending.is_none()) {
                    all.insert(new.id.clone(), new);
                }
            };
            records::summaries(&connection.link, None, keep).await?;
            Ok(all)
        };
        let mut all: Vec<_> = self.with_reconnect(read).await?.into_values().collect();
        all.sort_by(|a, b| (a.started_at, &a.id).cmp(&(b.started_at, &b.id)));
        Ok(all)
    }

    /// Returns the instance's entries. A request among them that was not applied says why.
    pub async fn history(&self, id: &str) -> Result<Vec<Entry>, Error> {
        check_id(id)?;
        let entries = self
            .with_reconnect(
                |connection| async move { records::history(&connection.link, id).await },
            )
            .await?;
        let Some(mut entries) = entries else {
            let summary = self.with_reconnect(|connection| async move {
                records::summary(&connection.link, id).await
            });
            return Err(match summary.await? {
                Some(Summary { ending: None, .. }) => Error::Unable(format!(
                    "the stream of {id} has been deleted, so it fails as soon as a peer sees that"
                )),
                _ => unknown(id),
            });
        };
        annotate(&mut entries);
        Ok(entries)
    }

    /// The inboxes of the peers and workers that have the instance's runs, and have disconnected.
    pub async fn absent_inboxes(&self, instance: &Instance) -> Result<HashSet<String>, Error> {
        let assignments =
            instance.runs().filter(|(_, run)| run.is_assigned()).map(|(_, run)| &run.assignment);
        let inboxes: HashSet<_> = assignments
            .flat_map(|assignment| [&assignment.agent.inbox, &assignment.provider().inbox])
            .collect();
        let mut absent = HashSet::new();
        for inbox in inboxes {
            if !self
                .with_reconnect(|connection| async move { connection.link.is_there(inbox).await })
                .await?
            {
                absent.insert(inbox.clone());
            }
        }
        Ok(absent)
    }

    pub async fn ending(&self, id: &str) -> Result<Ending, Error> {
        check_id(id)?;
        let wait = |connection: Connection| async move {
            let mut summaries = connection.watch_with_latest(id).await?;
            summaries.latest.borrow().as_ref().ok_or_else(|| unknown(id))?;
            summaries.until(|summary| summary.ending.clone()).await
        };
        self.with_reconnect(wait).await
    }

    /// Cancels the instance, and returns it as it then stands. The instance may have ended another
    /// way first, or have compensations to run.
    pub async fn cancel(&self, id: &str, reason: &str) -> Result<Instance, Error> {
        self.end(id, Event::Stopped(cancellation(reason.into()))).await
    }

    /// Ends the instance at once, and runs no more compensations.
    pub async fn abandon(&self, id: &str, reason: &str) -> Result<Instance, Error> {
        self.end(id, Event::Ended(cancellation(format!("{reason}, by force")))).await
    }

    async fn end(&self, id: &str, event: Event) -> Result<Instance, Error> {
        let instance = self.intervene(id, event).await?;
        if instance.is_over() || instance.stopping().is_some() {
            return Ok(instance);
        }
        Err(Error::Unable(format!("{id} was only starting; cancel it again")))
    }

    /// Ends a user's leases on a task, which is named as on its worklist.
    pub async fn revoke(&self, task: &str, user: &str) -> Result<(), Error> {
        let parts = task.split_once('/').and_then(|(id, rest)| {
            let (node, round) = rest.rsplit_once('/')?;
            Some((id, node, round.parse().ok()?))
        });
        let (id, node, round) =
            parts.ok_or_else(|| Error::invalid("a task is named like INSTANCE/TASK/ROUND"))?;
        let instance = Instance::replay(self.history(id).await?)?;
        let run = instance.graph.indices.get(node).map(|index| (*index, round));
        let leases = run.filter(|run| instance.is_open(*run)).and_then(|run| instance.leases(run));
        if !leases.is_some_and(|leases| {
            leases.all.iter().any(|lease| lease.user == user && !lease.is_done)
        }) {
            return Err(Error::Unable(format!("{user} has no lease on {task}")));
        }
        let event = Event::Revoked { node: node.into(), round, user: user.into() };
        self.intervene(id, event).await.map(drop)
    }

    async fn intervene(&self, id: &str, event: Event) -> Result<Instance, Error> {
        check_id(id)?;
        let entry = &event.by("");
        self.with_reconnect(|connection| async move {
            records::append(&connection.link, id, entry).await
        })
        .await?;
        Instance::replay(self.history(id).await?)
    }
}

fn cancellation(reason: String) -> Ending {
    Ending { outcome: Outcome::Cancelled, result: Value::Null, reason }
}

fn unknown(id: &str) -> Error {
    Error::Unable(format!("there is no instance {id}, or its history has expired"))
}
