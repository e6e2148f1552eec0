//! Applications that fall silent.

use std::time::Duration;

use lebre_codec::frame::HEARTBEAT;
use lebre_engine::Limits;
use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{Event, Message, Reading, Sim, handshake};
use rand::Rng;

use crate::seeds::for_each_seed;

const SECOND: Duration = Duration::from_secs(1);
const MOMENT: Duration = Duration::from_millis(1);
const HEARTBEAT_SECONDS: u16 = 2;
const INTERVAL: Duration = Duration::from_secs(HEARTBEAT_SECONDS as u64);

fn node(seed: u64) -> Sim {
    let mut sim = Sim::new(seed, Limits { publish_credit_bytes: 1024, ..Limits::default() });
    sim.time_per_step = Duration::ZERO;
    sim
}

#[test]
fn a_handshake_gets_ten_seconds_however_far_it_came() {
    for_each_seed(40, |seed| {
        let mut sim = node(seed);
        let bytes = handshake(0);
        let client = sim.accept();
        let sent = sim.rng.random_range(0..bytes.len());
        // Traffic halfway must not buy more time.
        for part in [&bytes[..sent / 2], &bytes[sent / 2..sent]] {
            sim.sockets[client].sent.extend(part);
            sim.wait(Duration::from_millis(4_999));
        }
        assert!(!sim.sockets[client].is_closed());
        sim.wait(2 * MOMENT);
        assert!(sim.sockets[client].is_closed());
    });
}

#[test]
fn a_silent_application_is_dropped_and_its_messages_requeued() {
    for_each_seed(5, |seed| {
        let mut sim = node(seed);
        let client = sim.connect_with_heartbeat(HEARTBEAT_SECONDS);
        sim.declare(client, "q", Kind::Durable, 0);
        sim.sockets[client].publish(1, Some("q"), Message { id: 1, size: 10, persistent: true });
        sim.call_ok(client, 1, requests::consume("q", "c", false));
        assert_eq!(sim.take_deliveries(client).len(), 1);
        for _ in 0..10 {
            sim.wait(INTERVAL);
            assert!(sim.sockets[client].take_events().contains(&(0, Event::Heartbeat)));
            sim.sockets[client].sent.extend(HEARTBEAT);
        }
        sim.wait(2 * INTERVAL);
        assert!(!sim.sockets[client].is_closed());
        sim.wait(INTERVAL);
        assert!(sim.sockets[client].is_closed());
        assert!(sim.drain("q")[0].redelivered);
    });
}

#[test]
fn an_application_without_heartbeats_may_stay_silent() {
    let mut sim = node(0);
    let client = sim.connect();
    sim.wait(3_600 * SECOND);
    assert_eq!(sim.sockets[client].take_events(), []);
    sim.call_ok(client, 2, requests::OPEN);
}

#[test]
fn a_publisher_that_is_held_back_is_not_blamed_for_its_silence() {
    for_each_seed(5, |seed| {
        let mut sim = node(seed);
        let client = sim.connect_with_heartbeat(HEARTBEAT_SECONDS);
        sim.declare(client, "q", Kind::Durable, 0);
        sim.journal.is_stalled = true;
        for id in 0..100 {
            sim.sockets[client].publish(1, Some("q"), Message { id, size: 1000, persistent: true });
        }
        sim.wait(20 * INTERVAL);
        assert!(!sim.sockets[client].is_closed());
        sim.journal.is_stalled = false;
        sim.settle();
        assert_eq!(sim.drain("q").len(), 100);
    });
}

#[test]
fn an_application_that_never_answers_a_close_is_dropped() {
    let mut sim = node(0);
    let client = sim.connect();
    sim.sockets[client].send(1, requests::OPEN);
    sim.wait(SECOND);
    assert_eq!(sim.sockets[client].take_events(), [(0, Event::ConnectionClosed(504))]);
    assert!(!sim.sockets[client].is_closed());
    sim.sockets[client].reading = Reading::Never;
    sim.wait(2 * SECOND);
    assert!(sim.sockets[client].is_closed());
}
