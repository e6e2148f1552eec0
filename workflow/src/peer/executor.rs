//! A peer as an executor of roles: it takes tasks from their worklists, and goes on with them when
//! it is cut off.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use lebre_client_common::closed;
use rand::seq::IteratorRandom;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::claimed_task::{ClaimedTask, ExecutorContext};
use super::executions::Executions;
use super::{Peer, Service};
use crate::work::{OfflineStore, StoredTask, WorklistConnection};
use crate::{Brief, Broker, Error, now};

/// A peer picks at random among this many of the oldest tasks. If all peers asked for the very
/// oldest, most would be refused.
const CHOICE: usize = 8;
/// The worklist is polled this often, to find tasks whose back-off has ended.
const LOOK_EVERY: Duration = Duration::from_millis(250);

pub struct Executor<'a> {
    peer: &'a Peer,
    context: Arc<ExecutorContext>,
    connected: watch::Sender<Option<Arc<WorklistConnection>>>,
    _lock: std::fs::File,
}

impl<'a> Executor<'a> {
    pub fn new(
        peer: &'a Peer,
        broker: &Broker,
        executions: Arc<Executions>,
    ) -> Result<Self, Error> {
        let name =
            percent_encoding::utf8_percent_encode(&peer.name, percent_encoding::NON_ALPHANUMERIC);
        let store = match &peer.store {
            Some(folder) => OfflineStore::at(folder),
            None => OfflineStore::usual(&format!("peer-{name}"))?,
        };
        let lock = store.lock()?;
        let (connected, connection) = watch::channel(None);
        let context =
            Arc::new(ExecutorContext { origin: broker.origin(), store, executions, connection });
        Ok(Self { peer, context, connected, _lock: lock })
    }

    /// Keeps one connection to the worklists, and returns when it is lost.
    pub async fn serve(&self, broker: &Broker, ready: oneshot::Sender<()>) -> Result<(), Error> {
        let roles: Vec<_> =
            self.peer.services.iter().filter_map(|service| service.role.clone()).collect();
        let name = format!("lebre flow peer {}", self.peer.name);
        let connection = Arc::new(WorklistConnection::open(broker, &name, &roles).await?);
        self.connected.send_replace(Some(connection.clone()));
        let _ = ready.send(());
        connection.link.lost.cancelled().await;
        self.connected.send_replace(None);
        connection.link.close().await;
        Err(closed())
    }

    /// Takes and runs tasks for ever. It begins with those in the offline store, connected or not.
    pub async fn work(&self) -> Result<Infallible, Error> {
        let mut tasks = JoinSet::new();
        let mut claimed = HashSet::new();
        let mut has_warned = false;
        let mut connected = self.connected.subscribe();
        let mut stored = self.context.store.all()?;
        loop {
            let connection = connected.borrow_and_update().clone();
            let mut worklist = connection.as_ref().map(|connection| connection.worklist.clone());
            worklist.iter_mut().for_each(watch::Receiver::mark_unchanged);
            let is_own = |stored: &mut StoredTask| {
                stored.is_for(&self.context.origin, connection.as_deref())
            };
            let mut own: Vec<_> = stored.extract_if(.., is_own).collect();
            if connection.is_some() && !std::mem::replace(&mut has_warned, true) {
                for foreign in &stored {
                    tracing::warn!(
                        task = self.context.store.describe_foreign(foreign),
                        "leaving a task"
                    );
                }
            }
            while let Some(next) = own.pop().or_else(|| self.pick(connection.as_deref()?, &claimed))
            {
                claimed.insert(next.brief.id());
                tasks.spawn(ClaimedTask::new(self.context.clone(), next).run());
            }
            tokio::select! {
                _ = connected.changed() => {}
                Some(()) = async { worklist.as_mut()?.changed().await.ok() } => {}
                Some(done) = tasks.join_next() => {
                    claimed.remove(&done.map_err(|error| Error::Unable(error.to_string()))?);
                }
                () = sleep(LOOK_EVERY) => {}
            }
        }
    }

    fn pick(
        &self,
        connection: &WorklistConnection,
        claimed: &HashSet<String>,
    ) -> Option<StoredTask> {
        if claimed.len() >= self.peer.concurrency.get() || self.context.executions.is_finishing() {
            return None;
        }
        let all = connection.worklist.borrow();
        let now = now();
        let possible = all.on_offer().filter(|(id, brief, item)| {
            !claimed.contains(*id)
                && *item.state.backoffs.get(&self.context.origin.user).unwrap_or(&item.state.due)
                    <= now
                && item.may_be_taken_by(&self.context.origin.user)
                && self.peer.services.iter().any(|service| can_do(service, brief))
        });
        let (_, brief, item) = possible.take(CHOICE).choose(&mut rand::rng())?;
        let mut stored = StoredTask::new(self.context.origin.clone(), brief.clone());
        stored.is_delegated =
            item.state.leases.iter().any(|lease| lease.awaits(&self.context.origin.user));
        Some(stored)
    }
}

fn can_do(service: &Service, brief: &Brief) -> bool {
    service.role.as_ref() == Some(&brief.role.name) && service.description.is_named(&brief.service)
}
