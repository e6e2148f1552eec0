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

use super::errand::{Errand, Post};
use super::executions::Executions;
use super::{Peer, Service};
use crate::work::{Board, Device, Kept};
use crate::{Brief, Broker, Error, now};

/// Peers that all reached for the oldest would mostly be refused.
const CHOICE: usize = 8;
/// For tasks whose back-off ends.
const LOOK_EVERY: Duration = Duration::from_millis(250);

pub struct Taker<'a> {
    peer: &'a Peer,
    post: Arc<Post>,
    connected: watch::Sender<Option<Arc<Board>>>,
    _lock: std::fs::File,
}

impl<'a> Taker<'a> {
    pub fn new(
        peer: &'a Peer,
        broker: &Broker,
        executions: Arc<Executions>,
    ) -> Result<Self, Error> {
        let name =
            percent_encoding::utf8_percent_encode(&peer.name, percent_encoding::NON_ALPHANUMERIC);
        let device = match &peer.store {
            Some(folder) => Device::at(folder),
            None => Device::usual(&format!("peer-{name}"))?,
        };
        let lock = device.lock()?;
        let (connected, board) = watch::channel(None);
        let post = Arc::new(Post { origin: broker.origin(), device, executions, board });
        Ok(Self { peer, post, connected, _lock: lock })
    }

    /// For as long as one connection lasts.
    pub async fn serve(&self, broker: &Broker, ready: oneshot::Sender<()>) -> Result<(), Error> {
        let roles: Vec<_> =
            self.peer.services.iter().filter_map(|service| service.role.clone()).collect();
        let name = format!("lebre flow peer {}", self.peer.name);
        let board = Arc::new(Board::open(broker, &name, &roles).await?);
        self.connected.send_replace(Some(board.clone()));
        let _ = ready.send(());
        board.link.lost.cancelled().await;
        self.connected.send_replace(None);
        board.link.close().await;
        Err(closed())
    }

    /// It begins with what the device has, connected or not.
    pub async fn work(&self) -> Result<Infallible, Error> {
        let mut errands = JoinSet::new();
        let mut in_hand = HashSet::new();
        let mut has_warned = false;
        let mut connected = self.connected.subscribe();
        let mut kept = self.post.device.all()?;
        loop {
            let board = connected.borrow_and_update().clone();
            let mut worklist = board.as_ref().map(|board| board.worklist.clone());
            worklist.iter_mut().for_each(watch::Receiver::mark_unchanged);
            let is_own = |kept: &mut Kept| kept.is_for(&self.post.origin, board.as_deref());
            let mut own: Vec<_> = kept.extract_if(.., is_own).collect();
            if board.is_some() && !std::mem::replace(&mut has_warned, true) {
                for foreign in &kept {
                    tracing::warn!(
                        task = self.post.device.describe_foreign(foreign),
                        "leaving a task"
                    );
                }
            }
            while let Some(next) = own.pop().or_else(|| self.pick(board.as_deref()?, &in_hand)) {
                in_hand.insert(next.brief.id());
                errands.spawn(Errand::new(self.post.clone(), next).run());
            }
            tokio::select! {
                _ = connected.changed() => {}
                Some(()) = async { worklist.as_mut()?.changed().await.ok() } => {}
                Some(done) = errands.join_next() => {
                    in_hand.remove(&done.map_err(|error| Error::Unable(error.to_string()))?);
                }
                () = sleep(LOOK_EVERY) => {}
            }
        }
    }

    fn pick(&self, board: &Board, in_hand: &HashSet<String>) -> Option<Kept> {
        if in_hand.len() >= self.peer.concurrency.get() || self.post.executions.is_finishing() {
            return None;
        }
        let all = board.worklist.borrow();
        let now = now();
        let possible = all.on_offer().filter(|(id, brief, item)| {
            !in_hand.contains(*id)
                && *item.state.backoffs.get(&self.post.origin.user).unwrap_or(&item.state.due)
                    <= now
                && item.may_be_taken_by(&self.post.origin.user)
                && self.peer.services.iter().any(|service| can_do(service, brief))
        });
        let (_, brief, item) = possible.take(CHOICE).choose(&mut rand::rng())?;
        let mut kept = Kept::new(self.post.origin.clone(), brief.clone());
        kept.is_delegated =
            item.state.leases.iter().any(|lease| lease.awaits(&self.post.origin.user));
        Some(kept)
    }
}

fn can_do(service: &Service, brief: &Brief) -> bool {
    service.role.as_ref() == Some(&brief.role.name) && service.description.is_named(&brief.service)
}
