//! Drives one connection from its socket.

use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Buf;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Sleep, timeout};

use super::Node;
use super::input_buffer::InputBuffer;
use super::sessions::SessionEvent;
use crate::connection::Connection;
use crate::handoff::SessionId;

const MAX_EVENTS_PER_TURN: usize = 64;
/// After a read of this size, other tasks get their turn first.
const YIELD_BYTES: usize = 16 * 1024;
/// A paused connection reads no further than this ahead.
const PAUSED_INPUT_BYTES: usize = 4096;
/// Buffers shrink after this long without traffic.
const TRIM_AFTER: Duration = Duration::from_secs(1);
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const LINGER: Duration = Duration::from_secs(1);

struct Task<S> {
    node: Arc<Node>,
    session: SessionId,
    socket: S,
    connection: Connection,
    mailbox: UnboundedReceiver<SessionEvent>,
    events: Vec<SessionEvent>,
    input: InputBuffer,
    can_read: bool,
    can_write: bool,
    trim: Trim,
}

#[derive(Default)]
struct Trim {
    due: Option<Instant>,
    had_traffic: bool,
}

pub async fn run(node: Arc<Node>, socket: impl AsyncRead + AsyncWrite + Unpin, peer: IpAddr) {
    let (session, mailbox) = node.sessions.open();
    let connection = Connection::new(session, peer, node.limits, Instant::now());
    let mut task = Task {
        node,
        session,
        socket,
        connection,
        mailbox,
        events: Vec::new(),
        input: InputBuffer::default(),
        can_read: true,
        can_write: true,
        trim: Trim::default(),
    };
    let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
    // A shutdown that began before the session was registered has not woken it.
    task.events.push(SessionEvent::Wake);
    task.turn();
    while !task.connection.is_closed() {
        let bytes_read = poll_fn(|cx| task.poll_all(timer.as_mut(), cx)).await;
        task.turn();
        if bytes_read >= YIELD_BYTES {
            tokio::task::yield_now().await;
        }
    }
    task.node.sessions.close(session);
    for shard in task.connection.shards_used() {
        task.node.reach.detach(shard, session);
    }
    task.hang_up().await;
}

impl<S: AsyncRead + AsyncWrite + Unpin> Task<S> {
    fn turn(&mut self) {
        let Self { node, connection, session, .. } = self;
        let (catalog, now) = (node.catalog.borrow(), Instant::now());
        for event in self.events.drain(..) {
            match event {
                SessionEvent::Report(report) => connection.report(report, &catalog, now),
                SessionEvent::Committed(result) => connection.committed(result, &catalog, now),
                SessionEvent::Wake if node.is_in_service() => {}
                SessionEvent::Wake => connection.shut_down(now),
            }
        }
        self.input.consume(connection.receive(self.input.unread(), &catalog, now));
        // What a client sent before it went away still counts, so that is handled first.
        let is_drained = !self.can_read && !connection.is_paused();
        if is_drained || (!self.can_write && connection.is_output_full()) {
            connection.disconnected();
        }
        connection.tick(now);
        connection.flush(&catalog, |shard, handoff| node.reach.send(shard, handoff));
        for command in connection.take_commands() {
            let (sessions, session) = (node.sessions.clone(), *session);
            let reply = move |result| sessions.send(session, SessionEvent::Committed(result));
            node.committer.commit(command, Box::new(reply));
        }
        if self.trim.is_due(now) {
            self.input.trim();
            connection.output().trim();
        }
    }

    /// Ready when anything has happened, with the number of bytes read.
    fn poll_all(&mut self, mut timer: Pin<&mut Sleep>, cx: &mut Context<'_>) -> Poll<usize> {
        let (mut has_traffic, mut bytes_read) = (false, 0);
        let output = self.connection.output();
        if self.can_write
            && output.has_remaining()
            && let Poll::Ready(written) =
                tokio_util::io::poll_write_buf(Pin::new(&mut self.socket), cx, output)
        {
            self.can_write = matches!(written, Ok(1..));
            has_traffic = true;
        }
        if self.can_read
            && (self.connection.wants_input() || self.input.unread().len() < PAUSED_INPUT_BYTES)
            && let Poll::Ready(read) = self.input.poll_read(Pin::new(&mut self.socket), cx)
        {
            bytes_read = read.unwrap_or(0);
            self.can_read = bytes_read > 0;
            self.connection.heard();
            has_traffic = true;
        }
        self.trim.had_traffic |= has_traffic;
        let mail = self.mailbox.poll_recv_many(cx, &mut self.events, MAX_EVENTS_PER_TURN);
        if has_traffic || mail.is_ready() {
            return Poll::Ready(bytes_read);
        }
        let Some(deadline) = self.connection.deadline().into_iter().chain(self.trim.due).min()
        else {
            return Poll::Pending;
        };
        if timer.deadline() != deadline.into() {
            timer.as_mut().reset(deadline.into());
        }
        timer.poll(cx).map(|()| 0)
    }

    /// Sends the last bytes. Closing with input unread would reset the connection, and the peer
    /// might never see why it was closed.
    async fn hang_up(mut self) {
        let output = self.connection.output();
        while self.can_write && output.has_remaining() {
            let written = timeout(LAST_WRITE_TIMEOUT, self.socket.write_buf(output)).await;
            self.can_write = matches!(written, Ok(Ok(1..)));
        }
        let drain = async {
            if !self.connection.peer_hangs_up() {
                self.socket.shutdown().await?;
            }
            tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await
        };
        let _ = timeout(LINGER, drain).await;
    }
}

impl Trim {
    fn is_due(&mut self, now: Instant) -> bool {
        if self.due.is_some_and(|due| now < due) {
            return false;
        }
        let was_armed = self.due.is_some();
        self.due = std::mem::take(&mut self.had_traffic).then(|| now + TRIM_AFTER);
        was_armed && self.due.is_none()
    }
}
