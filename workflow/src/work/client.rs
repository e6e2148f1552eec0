//! A person's commands on worklists. Each makes its own connection, and does what it can without
//! one.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::{OfflineStore, Receipt, StoredTask, WorklistConnection};
use crate::pins::check_exactly;
use crate::{Action, Brief, Broker, Conflict, Error, Item, Object, Request, TaskLease};

const ANSWER_WITHIN: Duration = Duration::from_secs(20);

pub struct WorklistClient {
    broker: Broker,
    user: String,
    roles: Vec<String>,
    store: OfflineStore,
}

/// What a task is to the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Free,
    /// Someone has delegated the task to the user.
    Delegated,
    Yours,
    /// The task's result waits in the offline store.
    Done,
    /// The task was the user's, and has closed. A result would only go into the history.
    Lost,
    Others,
}

#[derive(Debug, serde::Serialize)]
pub struct Listed {
    pub id: String,
    pub standing: Standing,
    pub leases: Vec<TaskLease>,
    #[serde(flatten)]
    pub brief: Arc<Brief>,
}

#[derive(Debug, Default)]
pub struct Listing {
    pub tasks: Vec<Listed>,
    /// The results that were waiting on the device, by task.
    pub handed_in: Vec<(String, Receipt)>,
    /// Why the listing has only what is in the offline store.
    pub offline: Option<String>,
    /// In words, each result on the device that is for another user or broker.
    pub foreign: Vec<String>,
}

fn no_answer() -> Error {
    Error::Lost("it does not answer".into())
}

impl WorklistClient {
    /// Makes a client for these roles. If none is given, it is for all the roles that the user has.
    pub fn new(broker: Broker, roles: Vec<String>, store: Option<&Path>) -> Result<Self, Error> {
        let store = store
            .map_or_else(|| OfflineStore::usual("work"), |folder| Ok(OfflineStore::at(folder)))?;
        Ok(Self { user: broker.origin().user, broker, roles, store })
    }

    async fn connect(&self) -> Result<WorklistConnection, Error> {
        let connection = WorklistConnection::open(&self.broker, "lebre flow work", &self.roles);
        timeout(3 * ANSWER_WITHIN, connection).await.map_err(|_| no_answer())?
    }

    fn is_own(&self, stored: &StoredTask, connection: Option<&WorklistConnection>) -> bool {
        stored.is_for(&self.broker.origin(), connection)
    }

    fn stored(
        &self,
        id: &str,
        connection: Option<&WorklistConnection>,
    ) -> Result<Option<StoredTask>, Error> {
        let own = self.store.all()?.into_iter().filter(|stored| self.is_own(stored, connection));
        Ok(own
            .filter(|stored| stored.brief.id() == id)
            .max_by_key(|stored| stored.result.is_some()))
    }

    /// The user's lease on a task, be it one from this device or from elsewhere.
    fn held(&self, id: &str, connection: Option<&WorklistConnection>) -> Result<StoredTask, Error> {
        let stored = self.stored(id, connection)?;
        let item = connection.and_then(|connection| item(connection, id));
        let elsewhere = item.as_ref().and_then(|item| {
            let own =
                item.state.leases.iter().find(|lease| lease.user == self.user && !lease.is_done)?;
            let mut stored = StoredTask::new(self.broker.origin(), item.brief.clone()?);
            stored.lease = own.id.clone().unwrap_or(stored.lease);
            stored.is_granted = own.id.is_some();
            Some(stored)
        });
        match (stored, elsewhere) {
            (Some(StoredTask { result: Some(_), .. }), _) => Err(Error::Unable(format!(
                "{id} is done, and its result waits on this device; see `lebre flow work sync`"
            ))),
            (Some(stored), None) => Ok(stored),
            (Some(stored), _) if item.is_some_and(|item| item.is_held_under(&stored.lease)) => {
                Ok(stored)
            }
            (_, Some(elsewhere)) => Ok(elsewhere),
            (None, None) => Err(Error::Unable(format!("you have not taken {id}"))),
        }
    }

    async fn ask(
        connection: &WorklistConnection,
        stored: &StoredTask,
        action: Action,
    ) -> Result<Result<(), String>, Error> {
        let request = stored.brief.request(&stored.lease, action);
        request.check().map_err(Error::invalid)?;
        timeout(ANSWER_WITHIN, connection.send(&stored.brief, &request))
            .await
            .map_err(|_| no_answer())??;
        timeout(ANSWER_WITHIN, connection.outcome(&stored.brief.id(), &request))
            .await
            .map_err(|_| Error::Unable("no peer answers. The request holds once one does".into()))?
    }

    async fn hand_in(
        &self,
        connection: &WorklistConnection,
        stored: &StoredTask,
        result: &Request,
    ) -> Result<Receipt, Error> {
        let sent = timeout(ANSWER_WITHIN, connection.send(&stored.brief, result)).await;
        if let Err(error) = sent.unwrap_or_else(|_| Err(no_answer())) {
            return Ok(Receipt::Kept(error.to_string()));
        }
        self.store.forget(stored).await?;
        let id = stored.brief.id();
        let wait = if item(connection, &id).is_some() { ANSWER_WITHIN } else { Duration::ZERO };
        Ok(match timeout(wait, connection.outcome(&id, result)).await {
            Ok(Ok(outcome)) => outcome.map_or_else(Receipt::NotApplied, |()| Receipt::Applied),
            _ => Receipt::Unanswered,
        })
    }

    /// Hands in the results that are waiting, and then lists the tasks.
    pub async fn list(&self) -> Result<Listing, Error> {
        let mut listing = Listing::default();
        let connection = self.connect().await;
        let all = self.store.all()?;
        let mut own = Vec::new();
        let connection = match connection {
            Err(error @ Error::Lost(_)) if !all.is_empty() => {
                listing.offline = Some(error.to_string());
                None
            }
            connection => Some(connection?),
        };
        for stored in all {
            match (&connection, &stored.result) {
                _ if !self.is_own(&stored, connection.as_ref()) => {
                    listing.foreign.extend(
                        stored.result.as_ref().map(|_| self.store.describe_foreign(&stored)),
                    );
                }
                (Some(connection), Some(result)) => {
                    let receipt = self.hand_in(connection, &stored, result).await?;
                    listing.handed_in.push((stored.brief.id(), receipt.clone()));
                    own.extend(matches!(receipt, Receipt::Kept(_)).then_some(stored));
                }
                _ => own.push(stored),
            }
        }
        if let Some(connection) = &connection {
            let all = connection.worklist.borrow();
            listing.tasks = all.open().map(|(brief, item)| self.listed(brief, item)).collect();
        }
        for stored in own {
            self.add_stored(&mut listing.tasks, stored, connection.as_ref()).await?;
        }
        listing.tasks.sort_by(|a, b| (a.brief.since, &a.id).cmp(&(b.brief.since, &b.id)));
        Ok(listing)
    }

    fn listed(&self, brief: &Arc<Brief>, item: &Item) -> Listed {
        let leases = item.state.leases.clone();
        let standing = match leases.iter().find(|lease| lease.user == self.user && !lease.is_done) {
            Some(TaskLease { id: None, .. }) => Standing::Delegated,
            Some(_) => Standing::Yours,
            None if item.may_be_taken_by(&self.user) => Standing::Free,
            None => Standing::Others,
        };
        Listed { id: brief.id(), standing, leases, brief: brief.clone() }
    }

    async fn add_stored(
        &self,
        tasks: &mut Vec<Listed>,
        stored: StoredTask,
        connection: Option<&WorklistConnection>,
    ) -> Result<(), Error> {
        let id = stored.brief.id();
        let item = connection.and_then(|connection| item(connection, &id)).unwrap_or_default();
        let is_in = item.state.leases.iter().any(|lease| lease.is_done && lease.user == self.user);
        let standing = match connection {
            _ if stored.result.is_some() => Standing::Done,
            _ if !(self.roles.is_empty() || self.roles.contains(&stored.brief.role.name)) => {
                return Ok(());
            }
            None if stored.is_granted && stored.brief.role.is_disconnectable => Standing::Yours,
            Some(_) if is_in => return self.store.forget(&stored).await,
            Some(_) if stored.is_granted && !item.state.is_open => Standing::Lost,
            _ => return Ok(()),
        };
        tasks.retain(|task| task.id != id);
        tasks.push(Listed { id, standing, leases: item.state.leases, brief: stored.brief });
        Ok(())
    }

    /// Takes the task. On the device that has it already, this renews the lease.
    pub async fn take(&self, id: &str) -> Result<Listed, Error> {
        let connection = self.connect().await?;
        let brief = item(&connection, id).and_then(|item| item.brief).ok_or_else(|| {
            Error::Unable(format!("no worklist of yours has {id}; it may have closed"))
        })?;
        let mut stored = match self.stored(id, Some(&connection))? {
            Some(StoredTask { result: Some(_), .. }) => self.held(id, Some(&connection))?,
            Some(stored) => stored,
            None => StoredTask::new(self.broker.origin(), brief.clone()),
        };
        self.store.save(&stored).await?;
        if let Err(why) = Self::ask(&connection, &stored, Action::Take { lease_ms: None }).await? {
            if !stored.is_granted {
                self.store.forget(&stored).await?;
            }
            return Err(Error::Unable(format!("you cannot have {id}: {why}")));
        }
        stored.is_granted = true;
        self.store.save(&stored).await?;
        Ok(self.listed(&brief, &item(&connection, id).unwrap_or_default()))
    }

    pub async fn done(&self, id: &str, output: Object) -> Result<Receipt, Error> {
        let is_portable =
            |stored: StoredTask| stored.is_granted && stored.brief.role.is_disconnectable;
        let connection = match self.connect().await {
            Err(error) if !self.stored(id, None)?.is_some_and(is_portable) => return Err(error),
            connection => connection,
        };
        let mut stored = self.held(id, connection.as_ref().ok())?;
        check_exactly("the output", &output, &stored.brief.outputs).map_err(Error::invalid)?;
        let result = stored.brief.request(&stored.lease, Action::Done { output });
        result.check().map_err(Error::invalid)?;
        if let (Ok(connection), false) = (&connection, stored.is_granted) {
            let taken = Self::ask(connection, &stored, Action::Take { lease_ms: None }).await?;
            taken.map_err(|why| Error::Unable(format!("you cannot have {id}: {why}")))?;
        }
        stored.result = Some(result.clone());
        self.store.save(&stored).await?;
        match connection {
            Ok(connection) => self.hand_in(&connection, &stored, &result).await,
            Err(error) => Ok(Receipt::Kept(error.to_string())),
        }
    }

    /// Gives the task back. A task that has been lost is only removed from the offline store.
    pub async fn release(&self, id: &str) -> Result<(), Error> {
        let connection = self.connect().await?;
        let stored = self.held(id, Some(&connection))?;
        if item(&connection, id).is_some_and(|item| item.state.is_open) {
            // If the release is refused, the lease has gone as well.
            let _ = Self::ask(&connection, &stored, Action::Release).await?;
        }
        self.store.forget(&stored).await
    }

    /// Has other users do the task. Their results come back as one, under the user's own lease.
    pub async fn delegate(
        &self,
        id: &str,
        to: Vec<String>,
        conflict: Option<Conflict>,
    ) -> Result<(), Error> {
        let connection = self.connect().await?;
        let stored = self.held(id, Some(&connection))?;
        let asked = Self::ask(&connection, &stored, Action::Delegate { to, conflict }).await?;
        asked.map_err(|why| Error::Unable(format!("{id} is not delegated: {why}")))
    }
}

fn item(connection: &WorklistConnection, id: &str) -> Option<Item> {
    connection.worklist.borrow().get(id).cloned()
}
