//! Drives one connection, of any protocol, from its socket.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use lebre_engine::Error;
use lebre_engine::catalog::Catalog;
use lebre_engine::client::{Client, Egress, Protocol};
use lebre_engine::data::Millis;
use lebre_engine::status::{ConnectionStatus, Endpoints};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Sleep, timeout};
use tokio_util::io::poll_write_buf;

use super::input_buffer::InputBuffer;
use super::session::Session;
use super::spill::Spill;
use crate::node::Node;
use crate::node::sessions::{Kind, SessionInput};

const MAX_INPUTS_PER_TURN: usize = 64;
/// After a read of this size, other tasks get their turn first.
const YIELD_BYTES: usize = 16 * 1024;
/// A paused connection reads no further than this ahead.
const PAUSED_INPUT_BYTES: usize = 4096;
/// Buffers shrink after this long without traffic.
const TRIM_AFTER: Duration = Duration::from_secs(1);
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const LAST_WRITE_TICK: Duration = Duration::from_millis(100);
const LINGER: Duration = Duration::from_secs(1);

struct Task<S, P> {
    session: Session,
    socket: S,
    connection: P,
    mailbox: UnboundedReceiver<SessionInput>,
    /// What has been taken from the mailbox for the next turn.
    mail: Vec<SessionInput>,
    input: InputBuffer,
    /// The start of the output, if the client is slow and memory is short.
    spill: Option<Box<Spill>>,
    can_read: bool,
    can_write: bool,
    /// TLS may keep the end of a write until it is flushed.
    is_flushed: bool,
    trim: Trim,
    connected_at: Millis,
    /// The bytes received and sent, and how many of those the node's statistics have.
    bytes: [u64; 2],
    accounted_bytes: [u64; 2],
}

#[derive(Default)]
struct Trim {
    due: Option<Instant>,
    had_traffic: bool,
}

pub fn run<S: AsyncRead + AsyncWrite + Unpin, P: Protocol>(
    node: Arc<Node>,
    socket: S,
    endpoints: Endpoints,
) -> impl Future<Output = ()> {
    // The task is made out here and boxed, or the future would have room for several copies of it.
    let task = Task::<S, P>::open(node, socket, endpoints);
    async move {
        // A node without a lease hangs up at once, which sends the client to another node.
        if let Some(mut task) = task {
            task.serve().await;
            Box::pin(task.hang_up()).await;
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin, P: Protocol> Task<S, P> {
    fn open(node: Arc<Node>, socket: S, endpoints: Endpoints) -> Option<Box<Self>> {
        let (session, mailbox) = Session::open(node, Kind::Connection)?;
        let node = &session.node;
        let client = Client::new(session.id, node.context.clone());
        Some(Box::new(Self {
            connected_at: node.wall_time(),
            input: InputBuffer::new(&node.context.input_budget),
            session,
            socket,
            connection: P::accept(client, endpoints, Instant::now()),
            mailbox,
            mail: Vec::new(),
            spill: None,
            can_read: true,
            can_write: true,
            is_flushed: true,
            trim: Trim::default(),
            bytes: [0; 2],
            accounted_bytes: [0; 2],
        }))
    }

    #[inline]
    fn egress(&mut self) -> &mut Egress {
        self.connection.client().egress()
    }

    async fn serve(&mut self) {
        let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
        // An alarm or a shutdown that began before the session was registered has not woken it.
        self.mail.push(SessionInput::Wake);
        self.turn();
        while !self.connection.is_closed() {
            let bytes_read = poll_fn(|cx| self.poll_all(timer.as_mut(), cx)).await;
            self.turn();
            if self.spill.is_some() || self.egress().wants_spill() {
                Box::pin(self.tend_spill()).await;
                self.turn();
            }
            if bytes_read >= YIELD_BYTES {
                tokio::task::yield_now().await;
            }
        }
        self.account(&self.session.node.catalog());
        self.session.close(self.connection.client());
        // Whoever has asked the connection something waits until the question is dropped.
        self.mailbox.close();
        while self.mailbox.try_recv().is_ok() {}
    }

    fn handle(&mut self, input: SessionInput, catalog: &Catalog, now: Instant) {
        match input {
            SessionInput::Account { reply, wants_status } => {
                if wants_status && let Some(status) = self.status() {
                    let _ = reply.send(status);
                }
                self.account(catalog);
            }
            SessionInput::Close(reason, _done) => {
                self.connection.client().fail(Error::unavailable(reason));
                self.connection.handle_events(now);
            }
            input => {
                self.session.apply(input, self.connection.client(), catalog, now);
                self.connection.handle_events(now);
            }
        }
    }

    fn status(&mut self) -> Option<ConnectionStatus> {
        let details = self.connection.details()?;
        let is_paused = self.connection.is_paused();
        let client = self.connection.client();
        client.status_source()?.build(
            details,
            is_paused,
            self.connected_at,
            self.bytes,
            Instant::now(),
        )
    }

    /// Adds what the connection has done since the last call to the node's statistics.
    fn account(&mut self, catalog: &Catalog) {
        let before = std::mem::replace(&mut self.accounted_bytes, self.bytes);
        let bytes = [0, 1].map(|direction| self.bytes[direction] - before[direction]);
        let activity = self.connection.client().take_activity();
        self.session.node.traffic_stats.add(activity, bytes, catalog);
    }

    fn turn(&mut self) {
        let catalog = self.session.node.catalog.borrow();
        let now = Instant::now();
        if !self.session.node.lease.serves(self.session.id, now) {
            self.connection.client().cut_off();
            self.connection.handle_events(now);
        }
        let mut mail = std::mem::take(&mut self.mail);
        mail.drain(..).for_each(|input| self.handle(input, &catalog, now));
        self.mail = mail;
        let connection = &mut self.connection;
        self.input.consume(connection.receive(self.input.unread(), &catalog, now));
        // What a client sent before it went away still counts, so that is handled first.
        let is_drained = !self.can_read && !connection.is_paused();
        if is_drained || (!self.can_write && connection.client().is_stuck()) {
            connection.disconnected();
        }
        connection.tick(now);
        self.session.flush(connection.client(), &catalog);
        connection.handle_events(now);
        if self.trim.is_due(now) {
            self.input.trim();
            self.connection.client().trim();
        }
        if self.connection.client().has_much_activity() {
            self.account(&catalog);
        }
    }

    /// Moves output to disk if the connection asks for that, and reads back what goes out next.
    async fn tend_spill(&mut self) {
        if let Err(error) = self.try_tend_spill().await {
            self.connection.client().drop_reader(format!(
                "it reads slowly, and its output cannot wait on disk: {error}"
            ));
            self.connection.handle_events(Instant::now());
        }
        if !self.egress().output.is_on_disk() {
            self.spill = None;
        }
    }

    async fn try_tend_spill(&mut self) -> io::Result<()> {
        let spill = self.spill.get_or_insert_default();
        if let Some(output) = self.connection.client().egress().take_output_to_spill() {
            spill.append(self.session.node.data_dir(), output).await?;
            self.connection.client().egress().spilled();
        }
        spill.refill().await
    }

    /// Ready when the socket has taken some output, or has failed.
    #[inline]
    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let socket = Pin::new(&mut self.socket);
        let output = &mut self.connection.client().egress().output;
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
        let mail = self.mailbox.poll_recv_many(cx, &mut self.mail, MAX_INPUTS_PER_TURN);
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
        while self.can_write && self.egress().output.unsent_bytes() > 0 {
            self.tend_spill().await;
            let _ = timeout(LAST_WRITE_TICK, poll_fn(|cx| self.poll_write(cx))).await;
            self.connection.client().set_alarms(self.session.node.alarms());
            self.connection.tick(Instant::now());
        }
    }

    /// Sends the last bytes. Closing with input unread would reset the connection, and the application
    /// might never see why it was closed.
    async fn hang_up(&mut self) {
        let _ = timeout(LAST_WRITE_TIMEOUT, self.write_the_rest()).await;
        self.egress().discard();
        self.spill = None;
        let _ = timeout(LINGER, self.socket.flush()).await;
        let application_hangs_up = self.connection.application_hangs_up();
        let drain = async {
            if !application_hangs_up {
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
