//! Reaching a shard on whichever node it is, and its sessions on whichever they are.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use bytes::Bytes;
use lebre_broker::Epoch;
use lebre_broker::attachment::Attachment;
use lebre_broker::handoff::{Handoff, Parcel, Report, SHARDS, SessionId, Tenure};
use lebre_broker::member::{Mailbox, Member};
use lebre_broker::seams::{Reach, ShardEvent, Whereabouts};
use lebre_store::catalog::Name;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;

use crate::encoding;
use crate::messages::{PeerMessage, ShardMessage};
use crate::net::Mesh;

pub struct Router {
    mesh: Mesh,
    pub member: OnceLock<Member>,
    /// The latest tenure of each mirrored shard that has been heard of.
    leaders: ArcSwap<BTreeMap<u16, (Tenure, Name)>>,
    /// Of the shards that run here.
    mailboxes: ArcSwap<BTreeMap<u16, UnboundedSender<ShardEvent>>>,
    /// Sessions may have shards to follow.
    pub moved: Notify,
}

impl Router {
    pub fn new(mesh: Mesh) -> Arc<Self> {
        let (member, leaders, mailboxes, moved) = Default::default();
        Arc::new(Self { mesh, member, leaders, mailboxes, moved })
    }

    /// It takes the place of any earlier one, and of those whose shards have ended.
    pub fn open_mailbox(&self, shard: u16) -> Mailbox {
        let mailbox = Mailbox::default();
        self.mailboxes.rcu(|old| {
            let open =
                old.iter().filter(|(_, it)| !it.is_closed()).chain([(&shard, &mailbox.sender)]);
            open.map(|(shard, sender)| (*shard, sender.clone())).collect::<BTreeMap<_, _>>()
        });
        mailbox
    }

    /// What finds no shard here is for a tenure that has ended, and will be sent to the next.
    pub fn tell(&self, shard: u16, event: ShardEvent) {
        if let Some(mailbox) = self.mailboxes.load().get(&shard) {
            let _ = mailbox.send(event);
        }
    }

    pub fn tenure(&self, shard: u16) -> Tenure {
        self.leaders.load().get(&shard).map(|(tenure, _)| *tenure).unwrap_or_default()
    }

    /// One task calls this.
    pub fn learn(&self, shard: u16, tenure: Tenure, node: &Name) {
        if tenure > self.tenure(shard) {
            let mut leaders = BTreeMap::clone(&self.leaders.load());
            leaders.insert(shard, (tenure, node.clone()));
            self.leaders.store(Arc::new(leaders));
            self.moved.notify_one();
        }
    }

    fn node_of(&self, shard: u16) -> Option<Name> {
        if shard < SHARDS {
            return self.leaders.load().get(&shard).map(|(_, node)| node.clone());
        }
        self.member.get()?.node().catalog().home_of(shard).map(|(_, node)| node.clone())
    }

    fn send_to_shard(&self, shard: u16, message: ShardMessage) {
        match self.node_of(shard) {
            Some(node) if node == *self.mesh.name() => {
                self.deliver(PeerMessage::Shard(shard, message));
            }
            // Its queue resends it, so a node that is away would have it queued up many times.
            Some(node)
                if matches!(message, ShardMessage::Parcel(_) | ShardMessage::Transfers(..)) =>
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
            (PeerMessage::Report(session, report), Some(member)) => member.deliver(session, report),
            (PeerMessage::Report(..), None) => {}
        }
    }

    /// Has this node's sessions follow the shards that move, and tells each new leader when they
    /// all have.
    pub async fn keep_sessions_attached(self: Arc<Self>, member: Member) {
        let mut announced = BTreeMap::<u16, (Epoch, Tenure)>::new();
        loop {
            self.moved.notified().await;
            let leaders = self.leaders.load_full();
            let catalog = member.node().catalog();
            let own = catalog.epochs().find(|(_, node)| *node == self.mesh.name());
            let Some(epoch) = own.map(|(epoch, _)| epoch) else { continue };
            member.follow_shards().await;
            for (&shard, &(tenure, _)) in leaders.iter() {
                if announced.insert(shard, (epoch, tenure)) != Some((epoch, tenure)) {
                    self.send_to_shard(shard, ShardMessage::AllAttached(epoch, tenure));
                }
            }
        }
    }
}

impl Reach for Router {
    fn send(&self, shard: u16, handoff: Handoff) {
        if self.node_of(shard).as_ref() == Some(self.mesh.name()) {
            self.tell(shard, ShardEvent::Handoff(handoff));
        } else {
            self.send_to_shard(shard, ShardMessage::pack(handoff));
        }
    }

    fn forward(&self, parcel: Parcel) {
        let shard = parcel.shard();
        match parcel {
            // As a shard answers for a queue that has been deleted.
            Parcel::Transfers(transfers) if self.whereabouts(shard) == Whereabouts::Lost => {
                for transfer in transfers.iter().filter(|transfer| !transfer.insists) {
                    self.forward(transfer.receipt());
                }
            }
            Parcel::Transfers(transfers) => {
                self.send_to_shard(shard, ShardMessage::pack_transfers(transfers));
            }
            receipt @ Parcel::Receipt { .. } => {
                self.send_to_shard(shard, ShardMessage::Parcel(receipt));
            }
        }
    }

    fn detach(&self, shard: u16, session: SessionId) {
        self.send_to_shard(shard, ShardMessage::Detached(session));
    }

    fn attach(&self, shard: u16, attachment: Attachment) {
        self.send_to_shard(shard, ShardMessage::Attachment(attachment));
    }

    fn report(&self, session: SessionId, report: Report) {
        let Some(member) = self.member.get() else { return };
        match member.node().catalog().node_of(session.epoch()) {
            Some(node) if node == self.mesh.name() => member.deliver(session, report),
            Some(node) => {
                self.mesh.relay(node, encoding::encode(&PeerMessage::Report(session, report)));
            }
            None => {}
        }
    }

    fn whereabouts(&self, shard: u16) -> Whereabouts {
        if shard < SHARDS {
            return Whereabouts::Led(self.tenure(shard));
        }
        match self.node_of(shard) {
            Some(node) if node == *self.mesh.name() => Whereabouts::Here,
            Some(_) => Whereabouts::Led(Tenure::default()),
            None => Whereabouts::Lost,
        }
    }
}
