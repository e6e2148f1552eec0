//! Routes messages to a shard on whichever node leads it, and to a session on whichever node has
//! it.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use bytes::Bytes;
use lebre_broker::member::{Mailbox, Member};
use lebre_engine::data::records::Name;
use lebre_engine::ids::{LeaderEpoch, LeaseId, SHARDS, SessionId};
use lebre_engine::rpc::{EventBatch, Forward, RequestBatch, Resume};
use lebre_engine::seams::{Location, ShardInput, Transport};
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;

use crate::encoding;
use crate::messages::{PeerMessage, ShardMessage};
use crate::net::Mesh;

pub struct Router {
    mesh: Mesh,
    pub member: OnceLock<Member>,
    /// The latest leader epoch of each mirrored shard that has been heard of.
    leaders: ArcSwap<BTreeMap<u16, (LeaderEpoch, Name)>>,
    /// The mailboxes of the shards that run on this node.
    mailboxes: ArcSwap<BTreeMap<u16, UnboundedSender<ShardInput>>>,
    /// Signals that a shard has moved, or that the leases have changed, so that sessions must
    /// resume.
    pub moved: Notify,
}

impl Router {
    pub fn new(mesh: Mesh) -> Arc<Self> {
        Arc::new(Self {
            mesh,
            member: OnceLock::new(),
            leaders: ArcSwap::default(),
            mailboxes: ArcSwap::default(),
            moved: Notify::new(),
        })
    }

    /// Opens a mailbox in place of the shard's earlier one, and forgets those of shards that have
    /// ended.
    pub fn open_mailbox(&self, shard: u16) -> Mailbox {
        let mailbox = Mailbox::default();
        self.mailboxes.rcu(|old| {
            let open = old
                .iter()
                .filter(|(_, sender)| !sender.is_closed())
                .chain([(&shard, &mailbox.sender)]);
            open.map(|(shard, sender)| (*shard, sender.clone())).collect::<BTreeMap<_, _>>()
        });
        mailbox
    }

    /// An event that finds no mailbox is for a leader epoch that has ended. Its sender repeats it
    /// to the next leader.
    pub fn tell(&self, shard: u16, event: ShardInput) {
        if let Some(mailbox) = self.mailboxes.load().get(&shard) {
            let _ = mailbox.send(event);
        }
    }

    pub fn leader_epoch(&self, shard: u16) -> LeaderEpoch {
        self.leaders.load().get(&shard).map(|(leader_epoch, _)| *leader_epoch).unwrap_or_default()
    }

    /// Records where a shard is led. Only one task may call this, since the update is not atomic.
    pub fn learn(&self, shard: u16, leader_epoch: LeaderEpoch, node: &Name) {
        if leader_epoch > self.leader_epoch(shard) {
            let mut leaders = BTreeMap::clone(&self.leaders.load());
            leaders.insert(shard, (leader_epoch, node.clone()));
            self.leaders.store(Arc::new(leaders));
            self.moved.notify_one();
        }
    }

    fn node_of(&self, shard: u16) -> Option<Name> {
        if shard < SHARDS {
            return self.leaders.load().get(&shard).map(|(_, node)| node.clone());
        }
        self.member.get()?.node().catalog().lease_of_shard(shard).map(|(_, node)| node.clone())
    }

    fn send_to_shard(&self, shard: u16, message: ShardMessage) {
        match self.node_of(shard) {
            Some(node) if node == *self.mesh.name() => {
                self.deliver(PeerMessage::Shard(shard, message));
            }
            // The source queue resends a forward. If that were relayed, it would be queued many
            // times for a node that is away.
            Some(node)
                if matches!(message, ShardMessage::Forward(_) | ShardMessage::Transfers(..)) =>
            {
                self.mesh.cast(&node, encoding::encode(&PeerMessage::Shard(shard, message)));
            }
            Some(node) => {
                self.mesh.relay(&node, encoding::encode(&PeerMessage::Shard(shard, message)));
            }
            None => {}
        }
    }

    pub fn receive(&self, from: &Name, bytes: &Bytes) {
        match encoding::decode(bytes) {
            Ok(message) => self.deliver(message),
            Err(error) => tracing::error!(%from, %error, "a node sent what cannot be read"),
        }
    }

    fn deliver(&self, message: PeerMessage) {
        match (message, self.member.get()) {
            (PeerMessage::Shard(shard, message), _) => {
                message.unpack().into_iter().for_each(|event| self.tell(shard, event));
            }
            (PeerMessage::EventBatch(session, report), Some(member)) => {
                member.deliver(session, report);
            }
            (PeerMessage::EventBatch(..), None) => {}
        }
    }

    /// Has this node's sessions follow the shards that move, and tells each new leader when they
    /// all have.
    pub async fn keep_sessions_attached(self: Arc<Self>, member: Member) {
        let mut announced = BTreeMap::<u16, (LeaseId, LeaderEpoch)>::new();
        loop {
            self.moved.notified().await;
            let leaders = self.leaders.load_full();
            let catalog = member.node().catalog();
            let own = catalog.leases().find(|(_, node)| *node == self.mesh.name());
            let Some(lease_id) = own.map(|(lease_id, _)| lease_id) else { continue };
            member.follow_shards().await;
            for (&shard, &(leader_epoch, _)) in leaders.iter() {
                if announced.insert(shard, (lease_id, leader_epoch))
                    != Some((lease_id, leader_epoch))
                {
                    self.send_to_shard(shard, ShardMessage::AllResumed(lease_id, leader_epoch));
                }
            }
        }
    }
}

impl Transport for Router {
    fn send(&self, shard: u16, request_batch: RequestBatch) {
        if self.node_of(shard).as_ref() == Some(self.mesh.name()) {
            self.tell(shard, ShardInput::RequestBatch(request_batch));
        } else {
            self.send_to_shard(shard, ShardMessage::pack(request_batch));
        }
    }

    fn forward(&self, forward: Forward) {
        let shard = forward.shard();
        match forward {
            // The target is gone for good, so the answer is the one that a shard gives for a
            // deleted queue.
            Forward::Transfers(transfers) if self.location(shard) == Location::Lost => {
                for transfer in transfers.iter().filter(|transfer| !transfer.is_at_least_once) {
                    self.forward(transfer.receipt());
                }
            }
            Forward::Transfers(transfers) => {
                self.send_to_shard(shard, ShardMessage::pack_transfers(transfers));
            }
            receipt @ Forward::Receipt { .. } => {
                self.send_to_shard(shard, ShardMessage::Forward(receipt));
            }
        }
    }

    fn detach(&self, shard: u16, session: SessionId) {
        self.send_to_shard(shard, ShardMessage::Detached(session));
    }

    fn resume(&self, shard: u16, resume: Resume) {
        self.send_to_shard(shard, ShardMessage::Resume(resume));
    }

    fn send_events(&self, session: SessionId, report: EventBatch) {
        let Some(member) = self.member.get() else { return };
        match member.node().catalog().node_of(session.lease_id()) {
            Some(node) if node == self.mesh.name() => member.deliver(session, report),
            Some(node) => {
                self.mesh.relay(node, encoding::encode(&PeerMessage::EventBatch(session, report)));
            }
            None => {}
        }
    }

    fn location(&self, shard: u16) -> Location {
        if shard < SHARDS {
            return Location::Led(self.leader_epoch(shard));
        }
        match self.node_of(shard) {
            Some(node) if node == *self.mesh.name() => Location::Here,
            Some(_) => Location::Led(LeaderEpoch::default()),
            None => Location::Lost,
        }
    }
}
