//! Drives one connection from its socket.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use lebre_engine::catalog::Catalog;
use lebre_engine::connection::Connection;
use lebre_engine::data::Millis;
use lebre_engine::ids::SessionId;
use lebre_engine::status::Peer;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Sleep, timeout};
use tokio_util::io::poll_write_buf;

use super::Node;
use super::input_buffer::InputBuffer;
use super::resume_states::ResumeStates;
use super::sessions::{Kind, SessionInput};
use super::spill::Spill;

const MAX_EVENTS_PER_TURN: usize = 64;
/// After a read of this size, other tasks get their turn first.
const YIELD_BYTES: usize = 16 * 1024;
/// A paused connection reads no further than this ahead.
const PAUSED_INPUT_BYTES: usize = 4096;
/// Buffers shrink after this long without traffic.
const TRIM_AFTER: Duration = Duration::from_secs(1);
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const LAST_WRITE_TICK: Duration = Duration::from_millis(100);
const LINGER: Duration = Duration::from_secs(1);

struct Task<S> {
    node: Arc<Node>,
    session: SessionId,
    socket: S,
    connection: Connection,
    resume_states: ResumeStates,
    mailbox: UnboundedReceiver<SessionInput>,
    events: Vec<SessionInput>,
    input: InputBuffer,
    /// The start of the output, if the client is slow and memory is short.
    spill: Option<Box<Spill>>,
    can_read: bool,
    can_write: bool,
    /// TLS may keep the end of a write until it is flushed.
    is_flushed: bool,
    trim: Trim,
    connected_at: Millis,
    /// Received and sent, and how much of that the ledger has.
    bytes: [u64; 2],
    accounted_bytes: [u64; 2],
}

#[derive(Default)]
struct Trim {
    due: Option<Instant>,
    had_traffic: bool,
}

pub fn run<S: AsyncRead + AsyncWrite + Unpin>(
    node: Arc<Node>,
    socket: S,
    peer: Peer,
    prepare: impl FnOnce(Connection) -> Connection,
) -> impl Future<Output = ()> {
    // Made out here and boxed, or the future would have room for several copies of it.
    let task = Task::open(node, socket, peer, prepare);
    async move {
        // Hanging up sends the client to another node.
        if let Some(mut task) = task {
            task.serve().await;
            Box::pin(task.hang_up()).await;
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Task<S> {
    fn open(
        node: Arc<Node>,
        socket: S,
        peer: Peer,
        prepare: impl FnOnce(Connection) -> Connection,
    ) -> Option<Box<Self>> {
        let lease_id = node.service.lease_id(Instant::now())?;
        let (session, mailbox) = node.sessions.open(Kind::Connection, lease_id);
        let connection =
            prepare(Connection::new(session, peer, node.context.clone(), Instant::now()));
        Some(Box::new(Self {
            connected_at: node.wall_time(),
            input: InputBuffer::new(&node.context.input_budget),
            node,
            session,
            socket,
            connection,
            resume_states: ResumeStates::default(),
            mailbox,
            events: Vec::new(),
            spill: None,
            can_read: true,
            can_write: true,
            is_flushed: true,
            trim: Trim::default(),
            bytes: [0; 2],
            accounted_bytes: [0; 2],
        }))
    }

    async fn serve(&mut self) {
        let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
        // An alarm or a shutdown that began before the session was registered has not woken it.
        self.events.push(SessionInput::Wake);
        self.turn();
        while !self.connection.is_closed() {
            let bytes_read = poll_fn(|cx| self.poll_all(timer.as_mut(), cx)).await;
            self.turn();
            if self.spill.is_some() || self.connection.wants_spill() {
                Box::pin(self.tend_spill()).await;
                self.turn();
            }
            if bytes_read >= YIELD_BYTES {
                tokio::task::yield_now().await;
            }
        }
        self.account(&self.node.catalog());
        self.node.sessions.close(self.session);
        // Those who asked it something wait until their question is dropped.
        self.mailbox.close();
        while self.mailbox.try_recv().is_ok() {}
        for shard in self.connection.shards_used() {
            self.node.transport.detach(shard, self.session);
        }
    }

    fn handle(&mut self, event: SessionInput, catalog: &Catalog, now: Instant) {
        let connection = &mut self.connection;
        match event {
            SessionInput::EventBatch(report) => {
                connection.report(self.resume_states.hear(report), catalog, now);
            }
            SessionInput::Moved(_witness) => {
                // A grant that is still a draft would reach the new leader after it was taken back.
                connection
                    .flush(catalog, |shard, it| self.resume_states.send(&self.node, shard, it));
                for report in self.resume_states.follow(&self.node) {
                    connection.report(report, catalog, now);
                }
            }
            SessionInput::Committed(result) => connection.committed(result, catalog, now),
            SessionInput::Wake if !self.node.is_stopping() => {
                connection.set_alarms(self.node.alarms());
            }
            SessionInput::Wake => connection.shut_down(now),
            SessionInput::Close(reason, _closed) => connection.force_close(&reason, now),
            SessionInput::Permits(elsewhere, _turn) => connection.counted(&elsewhere, catalog, now),
            SessionInput::Account { reply, wants_status } => {
                if wants_status
                    && let Some(status) =
                        connection.status(self.connected_at, self.bytes, Instant::now())
                {
                    let _ = reply.send(status);
                }
                self.account(catalog);
            }
        }
    }

    fn account(&mut self, catalog: &Catalog) {
        let before = std::mem::replace(&mut self.accounted_bytes, self.bytes);
        let bytes = [0, 1].map(|way| self.bytes[way] - before[way]);
        self.node.ledger.enter(self.connection.take_activity(), bytes, catalog);
    }

    fn turn(&mut self) {
        let catalog = self.node.catalog.borrow();
        let now = Instant::now();
        if !self.node.service.serves(self.session, now) {
            self.connection.cut_off(now);
        }
        let mut events = std::mem::take(&mut self.events);
        events.drain(..).for_each(|event| self.handle(event, &catalog, now));
        self.events = events;
        let Self { node, connection, resume_states, session, .. } = self;
        self.input.consume(connection.receive(self.input.unread(), &catalog, now));
        // What a client sent before it went away still counts, so that is handled first.
        let is_drained = !self.can_read && !connection.is_paused();
        let is_stuck = connection.is_output_full() || connection.is_blocked();
        if is_drained || (!self.can_write && is_stuck) {
            connection.disconnected();
        }
        connection.tick(now);
        connection
            .flush(&catalog, |shard, request_batch| resume_states.send(node, shard, request_batch));
        for command in connection.take_commands() {
            let sessions = node.sessions.clone();
            let session = *session;
            let reply = move |result| sessions.send(session, SessionInput::Committed(result));
            node.committer.commit(command, Box::new(reply));
        }
        if let Some(quotas) = connection.take_quotas_to_count() {
            node.count_permits(*session, quotas);
        }
        if self.trim.is_due(now) {
            self.input.trim();
            connection.output().trim();
        }
        if connection.has_much_activity() {
            self.account(&catalog);
        }
    }

    /// Moves output to disk if the connection asks for that, and reads back what goes out next.
    async fn tend_spill(&mut self) {
        if let Err(error) = self.try_tend_spill().await {
            self.connection.drop_reader(&format!(
                "it reads slowly, and its output cannot wait on disk: {error}"
            ));
        }
        self.spill.take_if(|_| !self.connection.output().is_on_disk());
    }

    async fn try_tend_spill(&mut self) -> io::Result<()> {
        let spill = self.spill.get_or_insert_default();
        if let Some(output) = self.connection.take_output_to_spill() {
            spill.append(self.node.data_dir(), output).await?;
            self.connection.spilled();
        }
        spill.refill().await
    }

    /// Ready when the socket has taken some output, or has failed.
    #[inline]
    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let socket = Pin::new(&mut self.socket);
        let output = self.connection.output();
        let count = match &mut self.spill {
            _ if !self.can_write || output.unsent_bytes() == 0 => return Poll::Pending,
            Some(spill) if output.is_on_disk() => {
                let count = ready!(poll_write_buf(socket, cx, &mut spill.piece)).unwrap_or(0);
                output.sent_from_disk(count);
                count
            }
            _ => ready!(poll_write_buf(socket, cx, output)).unwrap_or(0),
        };
        self.bytes[1] += count as u64;
        self.can_write = count > 0;
        self.is_flushed = false;
        Poll::Ready(())
    }

    /// Ready when anything has happened, with the number of bytes read.
    fn poll_all(&mut self, mut timer: Pin<&mut Sleep>, cx: &mut Context<'_>) -> Poll<usize> {
        let mut has_traffic = self.poll_write(cx).is_ready();
        let mut bytes_read = 0;
        self.is_flushed = self.is_flushed || Pin::new(&mut self.socket).poll_flush(cx).is_ready();
        if self.can_read
            && (self.connection.wants_input() || self.input.unread().len() < PAUSED_INPUT_BYTES)
            && let Poll::Ready(read) = self.input.poll_read(Pin::new(&mut self.socket), cx)
        {
            bytes_read = read.unwrap_or(0);
            self.bytes[0] += bytes_read as u64;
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

    /// The connection is still ticked, since its output holds the node's budget to the end.
    async fn write_the_rest(&mut self) {
        while self.can_write && self.connection.output().unsent_bytes() > 0 {
            self.tend_spill().await;
            let _ = timeout(LAST_WRITE_TICK, poll_fn(|cx| self.poll_write(cx))).await;
            self.connection.set_alarms(self.node.alarms());
            self.connection.tick(Instant::now());
        }
    }

    /// Sends the last bytes. Closing with input unread would reset the connection, and the peer
    /// might never see why it was closed.
    async fn hang_up(&mut self) {
        let _ = timeout(LAST_WRITE_TIMEOUT, self.write_the_rest()).await;
        self.connection.discard_output();
        self.spill = None;
        let _ = timeout(LINGER, self.socket.flush()).await;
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
