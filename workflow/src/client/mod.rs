//! Starting instances, and looking at them. Nothing depends on a client once an instance has started.

mod operating;
mod session;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;

use self::session::{News, Session};
use crate::history::Annotator;
use crate::mail::Ask;
use crate::pins::{MAX_VALUE_BYTES, check_size};
use crate::plan::{ask_for, check_id};
use crate::{
    Broker, Description, Ending, Entry, Error, Event, Instance, Object, Plan, Process, Summary,
    Terms, annotate, random_id,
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
    session: tokio::sync::Mutex<Option<Session>>,
}

#[derive(Clone, Debug, Default)]
pub struct Start {
    /// One that has been used starts nothing, and is refused with another process or input. By default
    /// it is random.
    pub id: Option<String>,
    pub input: Object,
    pub terms: Terms,
}

pub struct Started {
    pub id: String,
    /// False if an instance had this id already, and this stands for that one.
    pub is_new: bool,
    client: Client,
    news: News,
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
    /// It connects when it is first used.
    pub fn new(broker: Broker) -> Self {
        Self(Shared { broker, session: tokio::sync::Mutex::default() }.into())
    }

    async fn session(&self) -> Result<Session, Error> {
        let mut slot = self.0.session.lock().await;
        if let Some(session) = slot.as_ref().filter(|session| !session.link.lost.is_cancelled()) {
            return Ok(session.clone());
        }
        Ok(slot.insert(Session::open(&self.0.broker).await?).clone())
    }

    /// Does `work` again on a new connection if it loses one.
    async fn persist<T, F: Future<Output = Result<T, Error>>>(
        &self,
        mut work: impl FnMut(Session) -> F,
    ) -> Result<T, Error> {
        let mut failing_since = None;
        loop {
            let began = Instant::now();
            let cause = match async { work(self.session().await?).await }.await {
                Err(Error::Lost(cause)) => cause,
                outcome => return outcome,
            };
            failing_since.take_if(|_| began.elapsed() > RECONNECT_FOR);
            if self.0.session.lock().await.is_none()
                || failing_since.get_or_insert_with(Instant::now).elapsed() > RECONNECT_FOR
            {
                return Err(Error::Lost(cause));
            }
            tokio::time::sleep(RECONNECT_EVERY).await;
        }
    }

    /// The services that have a word of the query, those with most first. An empty one finds all.
    pub async fn services(&self, query: &str) -> Result<Vec<Found>, Error> {
        let ask = &Ask { queries: vec![query.into()], ..Ask::default() };
        let auction = self
            .persist(
                |session| async move { session.link.auction(ask.clone(), Terms::default()).await },
            )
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

    /// Maps the tasks, holds the auctions and places the agents. When it returns, the instance is safe
    /// in the broker and a peer has taken it up.
    pub async fn start(
        &self,
        process: &Process,
        Start { id, input, terms }: Start,
    ) -> Result<Started, Error> {
        process.check()?;
        check_size("the input", &input.clone().into(), MAX_VALUE_BYTES).map_err(Error::invalid)?;
        // It is kept, so that a start by someone else during the auction is not missed.
        let mut so_far = None;
        if let Some(id) = &id {
            check_id(id)?;
            so_far = Some(self.persist(|session| session.news_so_far(id)).await?);
        }
        if let Some(news) = so_far.take_if(|news| news.latest.borrow().is_some()) {
            self.check_reuse(&news, process, &input).await?;
            return Ok(Started { id: news.id.clone(), is_new: false, client: self.clone(), news });
        }
        let ask = &ask_for(process.tasks().map(|(_, task)| task));
        let auction = self
            .persist(|session| async move { session.link.auction(ask.clone(), terms).await })
            .await?;
        let plan = &Plan::make(id.unwrap_or_else(random_id), process, input, &auction, terms.rule)?;
        let mut is_repeat = false;
        let submit = |session: Session| {
            let is_repeat = std::mem::replace(&mut is_repeat, true);
            async move {
                let mut news = if is_repeat {
                    session.clone().news_so_far(&plan.id).await?
                } else {
                    session.news(&plan.id)
                };
                session.link.submit(plan).await?;
                let untaken = |_| {
                    Error::Unable(format!(
                        "no peer has taken up {}. It starts when one does, unless its id was used so long ago that its history has expired",
                        plan.id
                    ))
                };
                tokio::time::timeout(TAKE_UP_WITHIN, news.until(|_| Some(())))
                    .await
                    .map_err(untaken)??;
                Ok(news)
            }
        };
        let news = self.persist(submit).await?;
        if so_far.is_some() {
            // Someone else may have started this id during the auction.
            self.check_reuse(&news, process, &plan.input).await?;
        }
        Ok(Started { id: plan.id.clone(), is_new: true, client: self.clone(), news })
    }

    async fn check_reuse(
        &self,
        news: &News,
        process: &Process,
        input: &Object,
    ) -> Result<(), Error> {
        let id = &*news.id;
        let was_running =
            news.latest.borrow().as_ref().is_some_and(|summary| summary.ending.is_none());
        let entries = self.persist(|session| async move { session.link.history(id).await }).await?;
        match entries.iter().flatten().next() {
            Some(Entry { event: Event::Started { plan }, .. }) => plan.check_is_of(process, input),
            // Its stream has been deleted, so it is about to fail, and gives no result to mistake.
            _ if was_running => Ok(()),
            _ => Err(Error::Unable(format!(
                "the id {id} has been used, and its history has expired"
            ))),
        }
    }

    /// Those that run, and those whose history has not expired, in the order of their starts.
    pub async fn list(&self) -> Result<Vec<Summary>, Error> {
        let read = |session: Session| async move {
            let mut all = HashMap::<String, Summary>::new();
            let keep = |new: Summary| {
                if all.get(&new.id).is_none_or(|known| known.ending.is_none()) {
                    all.insert(new.id.clone(), new);
                }
            };
            session.link.summaries(None, keep).await?;
            Ok(all)
        };
        let mut all: Vec<_> = self.persist(read).await?.into_values().collect();
        all.sort_by(|a, b| (a.started_at, &a.id).cmp(&(b.started_at, &b.id)));
        Ok(all)
    }

    /// A request that was not applied says why.
    pub async fn history(&self, id: &str) -> Result<Vec<Entry>, Error> {
        check_id(id)?;
        let entries = self.persist(|session| async move { session.link.history(id).await }).await?;
        let Some(mut entries) = entries else {
            let summary = self.persist(|session| async move { session.link.summary(id).await });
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
        let seats = instance.runs().filter(|(_, run)| run.is_assigned()).map(|(_, run)| &run.seat);
        let inboxes: HashSet<_> =
            seats.flat_map(|seat| [&seat.agent.inbox, &seat.provider().inbox]).collect();
        let mut absent = HashSet::new();
        for inbox in inboxes {
            if !self.persist(|session| async move { session.link.is_there(inbox).await }).await? {
                absent.insert(inbox.clone());
            }
        }
        Ok(absent)
    }

    pub async fn ending(&self, id: &str) -> Result<Ending, Error> {
        check_id(id)?;
        let wait = |session: Session| async move {
            let mut news = session.news_so_far(id).await?;
            news.latest.borrow().as_ref().ok_or_else(|| unknown(id))?;
            news.until(|summary| summary.ending.clone()).await
        };
        self.persist(wait).await
    }
}

fn unknown(id: &str) -> Error {
    Error::Unable(format!("there is no instance {id}, or its history has expired"))
}

impl Started {
    pub async fn ending(mut self) -> Result<Ending, Error> {
        match self.news.until(|summary| summary.ending.clone()).await {
            Err(Error::Lost(_)) => self.client.ending(&self.id).await,
            outcome => outcome,
        }
    }

    /// Shows each entry once, from the first, and then gives the ending.
    pub async fn follow(self, show: impl Fn(&Entry)) -> Result<Ending, Error> {
        let client = self.client.clone();
        let id = &self.id.clone();
        let shown = &Mutex::new(0);
        let show = &|number: usize, entry: &Entry| {
            if number == *shown.lock() {
                *shown.lock() += 1;
                show(entry);
            }
        };
        let watch = |session: Session| async move {
            let (Some(mut log), mut number) = (session.link.log(id).await?, 0) else {
                return Ok(());
            };
            let mut reader = Annotator::default();
            while let Some((mut entry, _)) = log.next().await? {
                reader.read(&mut entry);
                show(number, &entry);
                number += 1;
            }
            Ok(())
        };
        client.persist(watch).await?;
        let ending = self.ending().await?;
        client
            .history(id)
            .await?
            .iter()
            .enumerate()
            .for_each(|(number, entry)| show(number, entry));
        Ok(ending)
    }
}
