//! Streams a snapshot's pages, no faster than the receiver stores them.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use bytes::Bytes;
use futures_lite::stream::{self, Boxed, StreamExt};
use lebre_engine::data::records::Name;
use openraft::raft::SnapshotResponse;
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::network::ReplicaLink;
use super::wire::{Offer, Request};
use crate::encoding::{decode, decode_front, encode, malformed};
use crate::ids::{Group, Types};
use crate::net::channel::{Channel, Sender};
use crate::net::link::TrafficClass;
use crate::snapshot::SnapshotData;

const MAX_COPIES: usize = 2;
/// The most unacknowledged bytes of a snapshot. With one page more, it is also the most that a
/// snapshot puts ahead of an append on the link.
const WINDOW_BYTES: u64 = 2 << 20;
const STALL_TIMEOUT: Duration = Duration::from_mins(1);
/// The pause before a retry. A cause such as a full disk lasts, and each attempt reads the snapshot
/// from its start.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotCopy {
    pub group: Group,
    pub to: Name,
    pub sent_bytes: u64,
    pub estimated_bytes: u64,
}

/// What the sender of a snapshot sends.
#[derive(Serialize, Deserialize)]
enum Part {
    /// The page's bytes follow.
    Page,
    End,
}

/// What the receiver of a snapshot answers.
#[derive(Serialize, Deserialize)]
enum SnapshotAck {
    Ready,
    Took { bytes: u64 },
    TookAll,
    Installed(SnapshotResponse<Types>),
    Failed(String),
}

pub struct Copies {
    turns: Arc<Semaphore>,
    next_id: AtomicU64,
    listed: Mutex<BTreeMap<u64, SnapshotCopy>>,
}

impl Default for Copies {
    fn default() -> Self {
        let turns = Arc::new(Semaphore::new(MAX_COPIES));
        Self { turns, next_id: AtomicU64::new(0), listed: Mutex::default() }
    }
}

impl Copies {
    pub fn list(&self) -> Vec<SnapshotCopy> {
        self.listed.lock().values().cloned().collect()
    }

    fn add(&self, copy: SnapshotCopy) -> Listing<'_> {
        let id = self.next_id.fetch_add(1, Relaxed);
        self.listed.lock().insert(id, copy);
        Listing { copies: self, id }
    }
}

struct Listing<'a> {
    copies: &'a Copies,
    id: u64,
}

impl Listing<'_> {
    fn count(&self, bytes: u64) {
        self.copies.listed.lock().entry(self.id).and_modify(|copy| copy.sent_bytes += bytes);
    }
}

impl Drop for Listing<'_> {
    fn drop(&mut self) {
        self.copies.listed.lock().remove(&self.id);
    }
}

pub async fn send(
    replica: &mut ReplicaLink,
    vote: VoteOf<Types>,
    snapshot: SnapshotOf<Types, SnapshotData>,
) -> io::Result<SnapshotResponse<Types>> {
    let SnapshotData::Outgoing(source) = snapshot.snapshot else {
        return Err(io::Error::other("a staged snapshot cannot be sent"));
    };
    let kept_turn = replica.turn.take();
    // A copy to a node that is down is not listed, and takes nobody's turn.
    replica.mesh.link(&replica.to).map_err(io::Error::other)?;
    let group = replica.target.group;
    let to = &replica.to;
    let estimated_bytes = source.estimated_bytes;
    let listing =
        replica.copies.add(SnapshotCopy { group, to: to.clone(), sent_bytes: 0, estimated_bytes });
    let turns = replica.copies.turns.clone();
    let Some(turn) = kept_turn.or_else(|| turns.clone().try_acquire_owned().ok()) else {
        // When the turn comes, the log may no longer go on from this snapshot. So this attempt
        // fails, and openraft retries with a new snapshot.
        drop(source);
        replica.turn = turns.acquire_owned().await.ok();
        return Err(io::Error::other("the snapshot has waited for its turn"));
    };
    let version = replica.mesh.cluster_version();
    let offer = Offer { version, vote, meta: snapshot.meta, estimated_bytes };
    let mut channel = replica.open(TrafficClass::Bulk, &Request::Snapshot(offer))?;
    let SnapshotAck::Ready = timeout(STALL_TIMEOUT, next_ack(&mut channel)).await?? else {
        return Err(malformed("an acknowledgement out of turn"));
    };
    let copy = async move {
        send_pages(&mut channel, source.pages, &listing).await?;
        drop(turn);
        // Installing shows no progress and may take long, so only the link's end ends this wait.
        match next_ack(&mut channel).await? {
            SnapshotAck::Installed(response) => Ok(response),
            _ => Err(malformed("an acknowledgement out of turn")),
        }
    };
    let result = copy.await;
    if let Err(error) = &result {
        tracing::warn!("a copy of {group} to node {} failed: {error}", to.escape_debug());
        sleep(PAUSE_AFTER_FAILURE).await;
    }
    result
}

async fn send_pages(
    channel: &mut Channel,
    mut pages: Boxed<io::Result<Bytes>>,
    listing: &Listing<'_>,
) -> io::Result<()> {
    let mut in_flight_bytes = 0_u64;
    let mut has_ended = false;
    loop {
        tokio::select! {
            biased;
            ack = next_ack(channel) => match ack? {
                SnapshotAck::Took { bytes } => in_flight_bytes = in_flight_bytes.saturating_sub(bytes),
                SnapshotAck::TookAll => return Ok(()),
                _ => return Err(malformed("an acknowledgement out of turn")),
            },
            page = pages.next(), if !has_ended && in_flight_bytes < WINDOW_BYTES => {
                if let Some(page) = page.transpose()? {
                    in_flight_bytes += page.len() as u64;
                    listing.count(page.len() as u64);
                    channel.sender.send(&[encode(&Part::Page), page]);
                } else {
                    has_ended = true;
                    channel.sender.send(&[encode(&Part::End)]);
                }
            }
            () = sleep(STALL_TIMEOUT) => return Err(io::ErrorKind::TimedOut.into()),
        }
    }
}

/// Cancel-safe.
async fn next_ack(channel: &mut Channel) -> io::Result<SnapshotAck> {
    match decode(&channel.receive().await.map_err(io::Error::other)?)? {
        SnapshotAck::Failed(why) => Err(io::Error::other(format!("that node says {why:?}"))),
        ack => Ok(ack),
    }
}

/// The receiving side of a copy.
pub struct IncomingSnapshot {
    sender: Sender,
    is_whole: AtomicBool,
}

/// The pages end with an error unless all have come.
pub fn receive(
    Channel { sender, receiver }: Channel,
    stop: CancellationToken,
) -> (Arc<IncomingSnapshot>, Boxed<io::Result<Bytes>>) {
    let incoming = Arc::new(IncomingSnapshot { sender, is_whole: AtomicBool::new(false) });
    incoming.acknowledge(&SnapshotAck::Ready);
    let pages = stream::unfold(Some((incoming.clone(), receiver, stop)), |state| async move {
        let (incoming, mut receiver, stop) = state?;
        let frame = stop.run_until_cancelled(timeout(STALL_TIMEOUT, receiver.recv())).await;
        let page = match frame {
            Some(Ok(Some(frame))) => incoming.take(&frame).transpose()?,
            Some(Ok(None)) => Err(io::Error::other("its sender broke off")),
            Some(Err(elapsed)) => Err(elapsed.into()),
            None => Err(io::Error::other("the replica was removed")),
        };
        let state = page.is_ok().then_some((incoming, receiver, stop));
        Some((page, state))
    });
    (incoming, pages.fuse().boxed())
}

impl IncomingSnapshot {
    pub fn is_whole(&self) -> bool {
        self.is_whole.load(Relaxed)
    }

    pub fn finish(&self, result: io::Result<SnapshotResponse<Types>>) {
        self.acknowledge(
            &result.map_or_else(|why| SnapshotAck::Failed(why.to_string()), SnapshotAck::Installed),
        );
    }

    fn take(&self, frame: &Bytes) -> io::Result<Option<Bytes>> {
        match decode_front(frame)? {
            (Part::Page, page) => {
                self.acknowledge(&SnapshotAck::Took { bytes: page.len() as u64 });
                Ok(Some(page))
            }
            (Part::End, _) => {
                self.is_whole.store(true, Relaxed);
                self.acknowledge(&SnapshotAck::TookAll);
                Ok(None)
            }
        }
    }

    fn acknowledge(&self, ack: &SnapshotAck) {
        self.sender.send(&[encode(ack)]);
    }
}
