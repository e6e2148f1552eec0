//! How a connection ends. Whatever the cause, its channels are released, its writes awaited and
//! its exclusive queues deleted before it counts as closed.

use std::time::{Duration, Instant};

use lebre_codec::method::{ConnectionClose, ConnectionCloseOk};
use lebre_codec::{Frame, FrameKind, Method, MethodId};

use super::{Connection, Phase};
use crate::catalog::Catalog;
use crate::error::Error;
use crate::rpc::{QueueRequest, Request};

const CLOSE_OK_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub struct Closing {
    peer: Peer,
    is_released: bool,
}

#[derive(Clone, Copy, Debug)]
enum Peer {
    /// It asked to close, and gets its answer once all is released.
    AwaitsCloseOk,
    OwesCloseOk {
        deadline: Instant,
        is_readable: bool,
    },
    /// It has been sent `close-ok`.
    Answered,
    Finished,
}

impl Closing {
    pub fn deadline(&self) -> Option<Instant> {
        match self.peer {
            Peer::OwesCloseOk { deadline, .. } => Some(deadline),
            Peer::AwaitsCloseOk | Peer::Answered | Peer::Finished => None,
        }
    }
}

impl Connection {
    /// Whether nothing is left but to send the remaining output and drop the socket.
    pub fn is_closed(&self) -> bool {
        matches!(
            self.phase,
            Phase::Closing(Closing { peer: Peer::Answered | Peer::Finished, is_released: true })
        )
    }

    /// Whether the client asked to close, and so should be the one to hang up. Some report a failure
    /// if they see the end of the socket while they are still handling `close-ok`.
    pub fn peer_hangs_up(&self) -> bool {
        matches!(self.phase, Phase::Closing(Closing { peer: Peer::Answered, .. }))
    }

    /// Whether it is closing, and no client waits to hear that its publishes have been handled.
    pub(super) fn is_deserted(&self) -> bool {
        matches!(&self.phase, Phase::Closing(closing) if !matches!(closing.peer, Peer::AwaitsCloseOk))
    }

    /// Closes the connection with 320, because the node is stopping.
    pub fn shut_down(&mut self, now: Instant) {
        self.leave(&Error::forced("broker forced connection closure with reason 'shutdown'"), now);
    }

    /// Closes the connection with 320, because the node is out of touch with its cluster. It waits
    /// for no shard: the cluster releases what it held.
    pub fn cut_off(&mut self, now: Instant) {
        self.leave(&Error::cut_off(), now);
        if let Phase::Closing(closing) = &mut self.phase {
            closing.is_released = true;
            if matches!(closing.peer, Peer::AwaitsCloseOk) {
                closing.peer = Peer::Finished;
            }
        }
    }

    fn leave(&mut self, error: &Error, now: Instant) {
        if matches!(self.phase, Phase::Running(_)) {
            for shard in self.shards_used().collect::<Vec<_>>() {
                self.shared.links.request(shard, Request::ShuttingDown);
            }
        }
        self.fail(error, MethodId::default(), now);
    }

    /// Closes the connection with 320.
    pub fn force_close(&mut self, reason: &str, now: Instant) {
        self.fail(&Error::forced(reason), MethodId::default(), now);
    }

    /// To be called when the socket has ended and all that it brought has been handled.
    pub fn disconnected(&mut self) {
        if !matches!(self.phase, Phase::Closing(Closing { peer: Peer::AwaitsCloseOk, .. })) {
            self.end(Peer::Finished);
        }
    }

    /// Drops the peer without a word.
    pub(super) fn abandon(&mut self, reason: &str) {
        if !matches!(self.phase, Phase::Closing(_)) {
            tracing::info!(peer = %self.client.peer.remote, "dropping a connection: {reason}");
        }
        self.end(Peer::Finished);
    }

    pub(super) fn fail(&mut self, error: &Error, method: MethodId, now: Instant) {
        match self.phase {
            Phase::AwaitingOpen | Phase::Running(_) => self.send_close(error, method, now),
            Phase::Closing(_) => {}
            _ => self.abandon(&format!("{:?} in its handshake", error.reply_text())),
        }
    }

    pub(super) fn send_close(&mut self, error: &Error, method: MethodId, now: Instant) {
        let text = error.reply_text();
        tracing::info!(peer = %self.client.peer.remote, error = text, "closing a connection");
        let MethodId { class, method } = error.method(method);
        let close = ConnectionClose {
            reply_code: error.code as u16,
            reply_text: text.as_bytes(),
            class_id: class,
            method_id: method,
        };
        close.write(self.shared.output.frames(), 0);
        self.end(Peer::OwesCloseOk { deadline: now + CLOSE_OK_TIMEOUT, is_readable: true });
    }

    pub(super) fn close_on_request(&mut self) {
        self.end(Peer::AwaitsCloseOk);
    }

    pub(super) fn lose_framing(&mut self) {
        if let Phase::Closing(Closing { peer: Peer::OwesCloseOk { is_readable, .. }, .. }) =
            &mut self.phase
        {
            *is_readable = false;
        }
    }

    /// Discards input up to the peer's `close-ok`, or its own `close` if the two crossed.
    pub(super) fn await_close_ok(&mut self, rest: &mut &[u8]) {
        while let Phase::Closing(Closing {
            peer: Peer::OwesCloseOk { is_readable: true, .. },
            ..
        }) = self.phase
        {
            let frame = match Frame::parse(rest, self.shared.frame_max) {
                Ok(Some(frame)) => frame,
                Ok(None) => return,
                Err(_) => {
                    self.lose_framing();
                    break;
                }
            };
            *rest = &rest[frame.wire_len()..];
            if (frame.kind, frame.channel) == (FrameKind::Method, 0) {
                match Method::parse(frame.payload) {
                    Ok(Method::ConnectionCloseOk(_)) => self.end(Peer::Finished),
                    Ok(Method::ConnectionClose(_)) => self.end(Peer::AwaitsCloseOk),
                    _ => {}
                }
            }
        }
        *rest = &[];
    }

    fn end(&mut self, peer: Peer) {
        if let Phase::Closing(closing) = &mut self.phase {
            closing.peer = peer;
        } else {
            self.phase = Phase::Closing(Closing { peer, is_released: false });
            self.call = None;
            self.shared.activity.churn.connections_closed += u64::from(!self.permits.is_empty());
            self.permits.clear();
            for (_, mut channel) in self.channels.drain() {
                channel.release(&mut self.shared);
            }
            self.shared.links.raise_barrier(false);
        }
    }

    pub(super) fn continue_closing(&mut self, catalog: &Catalog) {
        let Phase::Closing(closing) = &mut self.phase else { return };
        let links = &mut self.shared.links;
        if !links.is_barrier_passed() || self.commands_in_flight > 0 {
            return;
        }
        // Their shards delete them, so that what they have dead-lettered arrives first.
        for queue in catalog.exclusive_queues(self.shared.session).filter(|_| !closing.is_released)
        {
            let delete = QueueRequest::Delete { if_unused: false, if_empty: false };
            links.request(queue.shard, Request::Queue(queue, delete));
            links.raise_barrier(false);
        }
        closing.is_released = links.is_barrier_passed();
        if closing.is_released && matches!(closing.peer, Peer::AwaitsCloseOk) {
            ConnectionCloseOk {}.write(self.shared.output.frames(), 0);
            closing.peer = Peer::Answered;
        }
    }
}
