//! What a node needs of a wire protocol.

use std::time::Instant;

use bytes::Bytes;

use super::session::Client;
use crate::catalog::Catalog;
use crate::mechanism::Mechanism;
use crate::status::Endpoints;

/// One connection, as a state machine around a [`Client`]. It writes to the client's output.
///
/// In each turn, its driver first gives the client what the node has for it, then calls `receive` and
/// `tick`, and then flushes the client. It calls `handle_events` after each use of the client.
///
/// The protocol has these duties towards its client:
/// - It logs its application in with [`sasl`](super::sasl), and calls `count_login` and `open_vhost`.
/// - In `receive` it calls `begin_input`, and takes a `view` for that turn's publishes and calls.
/// - It pauses while the client `is_waiting` for a call, and while `egress().is_full()`.
/// - Before a publish it checks `has_credit`. If there is none, it calls `await_credit` and pauses.
/// - Before it buffers a message that arrives in parts, it asks `room_for` and tells `ingress`.
/// - It writes deliveries through `egress().write_deliveries`, and all else to `egress().output`.
/// - However the connection ends, it calls `close`. It is closed once the client `is_released` or
///   `is_cut_off`.
pub trait Protocol: Send + 'static {
    fn accept(client: Client, endpoints: Endpoints, now: Instant) -> Self;

    fn client(&mut self) -> &mut Client;

    /// Acts on every event that the client has.
    fn handle_events(&mut self, now: Instant);

    /// Handles what it can of `input`, and returns how much that was. The driver offers the rest
    /// again in every turn.
    fn receive(&mut self, input: &[u8], catalog: &Catalog, now: Instant) -> usize;

    /// Whether the last `receive` stopped for another reason than that it needs more bytes.
    fn is_paused(&self) -> bool;

    /// Whether more bytes would let `receive` do more.
    fn wants_input(&self) -> bool;

    /// Notes that bytes have arrived, which shows that the application is alive.
    fn heard(&mut self);

    /// When `tick` is next due.
    fn deadline(&self) -> Option<Instant>;

    /// Runs the timers that are due. It must call [`Client::tick`].
    fn tick(&mut self, now: Instant);

    /// The socket has ended, and all that it brought has been handled.
    fn disconnected(&mut self);

    /// Whether nothing is left but to send the remaining output and drop the socket.
    fn is_closed(&self) -> bool;

    /// Whether the application asked to close, and so should be the one to hang up.
    fn application_hangs_up(&self) -> bool;

    /// `None` until the application has logged in.
    fn details(&self) -> Option<ProtocolDetails>;
}

/// What a handshake settled, for the API to show.
#[derive(Clone, Debug)]
pub struct ProtocolDetails {
    pub endpoints: Endpoints,
    pub mechanism: Mechanism,
    /// The entries of an AMQP table.
    pub client_properties: Bytes,
    pub heartbeat_seconds: u16,
    pub channel_max: u16,
    pub frame_max: u32,
}
