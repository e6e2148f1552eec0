//! Heartbeats, at an interval of one second.

use std::time::{Duration, Instant};

use lapin::protocol::connection::TuneOk;
use lebre_conformance::raw::Raw;
use lebre_conformance::raw::method::publish;
use lebre_conformance::raw::wire::{self, Frame};
use lebre_conformance::{Broker, TIMEOUT, queue};

use crate::tuning::tuned;

const EVERY_SECOND: TuneOk = TuneOk { heartbeat: 1, ..Raw::TUNING };

const HEARTBEAT: Frame = Frame { kind: wire::HEARTBEAT, channel: 0, payload: Vec::new() };

#[test]
fn a_silent_peer_gets_heartbeats_and_is_then_dropped_without_a_close() {
    let broker = Broker::start();
    let mut without_heartbeats = broker.raw();
    let mut raw = tuned(&broker, &EVERY_SECOND);
    let started = Instant::now();
    let mut heartbeats = 0;
    while let Some(frame) = raw.read_frame() {
        assert_eq!(frame, HEARTBEAT);
        assert!(started.elapsed() < TIMEOUT, "never dropped");
        heartbeats += 1;
    }
    let waited = started.elapsed().as_secs_f64();
    assert!((1.9..6.0).contains(&waited), "dropped after {waited} s");
    assert!(heartbeats >= 3, "{heartbeats} heartbeats in {waited} s");

    without_heartbeats.send(queue("q"));
    let first_frame = without_heartbeats.read_frame().unwrap();
    assert_eq!(first_frame.kind, wire::METHOD);
}

#[test]
fn any_traffic_keeps_a_connection_alive() {
    let broker = Broker::start();
    let mut beating = tuned(&broker, &EVERY_SECOND);
    let mut publishing = tuned(&broker, &EVERY_SECOND);
    let started = Instant::now();
    while started.elapsed() < Duration::from_millis(4500) {
        assert_eq!(beating.read_frame(), Some(HEARTBEAT));
        beating.write(&wire::frame(wire::HEARTBEAT, 0, &[]));
        publishing.send(publish("", "nowhere").body("alive"));
    }
    beating.assert_quiet();
    publishing.assert_quiet();
}
