//! Channels: the calls, append streams and snapshots that share a link.
//!
//! A channel is ordered, and ends with its link. A channel never holds up the link's reader, so its
//! sender must bound what is in flight.

use std::sync::Arc;

use bytes::Bytes;
use futures_lite::future::Boxed;
use lebre_engine::data::records::Name;
use tokio::sync::mpsc;

use super::frame::Header;
use super::link::{Link, TrafficClass};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Service {
    Control = 0,
    Admin = 1,
    /// Served by `raft::Rafts`.
    Raft = 2,
    Clock = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// The request was not sent.
    #[error("there is no link to that node")]
    NoLink,
    /// The request may have been carried out.
    #[error("the link to that node was lost")]
    LinkLost,
    #[error("that node does not serve the request")]
    NotServed,
}

/// Takes the peer's name, the message that opened the channel, and the channel.
pub type Server = Arc<dyn Fn(Name, Bytes, Channel) -> Boxed<()> + Send + Sync>;

pub struct Channel {
    pub sender: Sender,
    pub receiver: mpsc::UnboundedReceiver<Bytes>,
}

impl Channel {
    pub fn open(link: Arc<Link>, class: TrafficClass, service: Service, first: Bytes) -> Self {
        let id = link.new_channel_id();
        let receiver = link.add_channel(id);
        link.send(class, Header::Open { channel: id, service: service as u8 }, &[first]);
        Self { sender: Sender { link, class, id }, receiver }
    }

    /// What the serving side sends is small, except perhaps its last message.
    pub fn accept(link: Arc<Link>, id: u64) -> Self {
        let receiver = link.add_channel(id);
        Self { sender: Sender { link, class: TrafficClass::Urgent, id }, receiver }
    }

    /// Cancel-safe.
    pub async fn receive(&mut self) -> Result<Bytes, CallError> {
        match self.receiver.recv().await {
            Some(data) => Ok(data),
            None if self.sender.link.has_ended() => Err(CallError::LinkLost),
            None => Err(CallError::NotServed),
        }
    }
}

/// Dropping the sender closes the channel on both sides.
pub struct Sender {
    link: Arc<Link>,
    class: TrafficClass,
    id: u64,
}

impl Sender {
    pub fn send(&self, parts: &[Bytes]) {
        self.link.send(self.class, Header::Data(self.id), parts);
    }

    /// Sends the only message of this side.
    pub fn answer(self, message: Bytes) {
        if self.link.remove_channel(self.id).is_some() {
            self.link.send(TrafficClass::for_size(&message), Header::Last(self.id), &[message]);
        }
    }

    pub async fn link_lost(&self) {
        self.link.ended().await;
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        if self.link.remove_channel(self.id).is_some() {
            self.link.send(self.class, Header::Close(self.id), &[]);
        }
    }
}
