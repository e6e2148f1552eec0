//! Random and mutated bytes, in every phase of a connection.

use lebre_codec::method::{
    ConnectionClose, ExchangeBind, ExchangeDeclare, QueueBind, QueueDeclare,
};
use lebre_codec::{Frame, Method, PROTOCOL_HEADER, TableBuilder};
use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{Message, Reading, Sim, handshake};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::seeds::for_each_seed;

/// The protocol header and then the frames of a session that uses most of the protocol.
fn session(rng: &mut StdRng) -> Vec<Vec<u8>> {
    let table = TableBuilder::default().string("x-match", "any").integer("x-max-length", 7);
    let arguments = table.as_table();
    let exchange = &b"e"[..];
    let methods = [
        requests::OPEN,
        if rng.random() { requests::TX_SELECT } else { requests::CONFIRM_SELECT },
        requests::declare("q", Kind::Durable),
        Method::QueueDeclare(QueueDeclare { exclusive: true, arguments, ..Default::default() }),
        Method::ExchangeDeclare(ExchangeDeclare {
            exchange,
            kind: b"headers",
            ..Default::default()
        }),
        Method::QueueBind(QueueBind { exchange, arguments, ..Default::default() }),
        Method::ExchangeBind(ExchangeBind {
            destination: exchange,
            source: b"amq.fanout",
            ..Default::default()
        }),
        requests::bind_to_fanout("q"),
        requests::qos(2, true),
        requests::get("q", false),
        requests::consume("q", "c", false),
        requests::nack(0, true, true),
        requests::RECOVER,
        requests::ack(0, true),
        requests::cancel("c"),
        requests::purge("q"),
        requests::COMMIT,
        requests::delete("q"),
    ];
    let mut bytes = handshake(60).split_off(PROTOCOL_HEADER.len());
    for method in methods {
        method.write(&mut bytes, 1);
        let message = Message { id: 0, size: rng.random_range(0..20), persistent: rng.random() };
        message.write(&mut bytes, 1, rng.random::<bool>().then_some("q"));
    }
    requests::CLOSE.write(&mut bytes, 1);
    ConnectionClose::default().write(&mut bytes, 0);
    let mut parts = vec![PROTOCOL_HEADER.to_vec()];
    let mut rest = &bytes[..];
    while let Some(frame) = Frame::parse(rest, usize::MAX).unwrap() {
        parts.push(rest.split_off(..frame.wire_len()).unwrap().to_vec());
    }
    parts
}

fn mutate(parts: &mut Vec<Vec<u8>>, rng: &mut StdRng) {
    // The handshake is a few frames of many, and deserves more than its share.
    let end = if rng.random_ratio(1, 5) { 5 } else { parts.len() };
    let index = rng.random_range(0..end);
    let other = rng.random_range(0..parts.len());
    let offset = rng.random_range(0..parts[index].len());
    match rng.random_range(0..10) {
        0 => drop(parts.remove(index)),
        1 => parts.swap(index, other),
        2 => parts.insert(index, parts[other].clone()),
        3 => parts[index].truncate(offset + 1),
        4 => parts.insert(index, (0..rng.random_range(1..200)).map(|_| rng.random()).collect()),
        5 => {
            // Noise within intact framing gets further in.
            let last = parts[index].len() - 1;
            rng.fill(&mut parts[index][offset.max(11).min(last)..last]);
        }
        6 | 7 => parts[index][offset] = *[0, 1, 0x7F, 0x80, 0xFF].choose(rng).unwrap(),
        _ => parts[index][offset] ^= 1 << rng.random_range(0..8),
    }
}

#[test]
fn bad_bytes_harm_only_their_own_connection() {
    for_each_seed(35, |seed| {
        let mut sim = Sim::with_random_limits(seed);
        let bystander = sim.connect();
        sim.declare(bystander, "bystander", Kind::Durable, 0);
        sim.call_ok(bystander, 1, requests::consume("bystander", "c", true));
        for id in 0..20 {
            let mut parts = session(&mut sim.rng);
            for _ in 0..sim.rng.random_range(1..4) {
                mutate(&mut parts, &mut sim.rng);
            }
            let client = sim.accept();
            sim.sockets[client].sent = parts.concat();
            sim.sockets[client].reading = Reading::Discards;
            let message = Message::random(id, true, &mut sim.rng);
            sim.sockets[bystander].publish(1, Some("bystander"), message);
            sim.settle();
            sim.sockets[client].hang_up();
            sim.settle();
            assert!(sim.sockets[client].is_closed());
            let delivered = sim.take_deliveries(bystander);
            assert!(delivered.iter().map(|delivery| delivery.message).eq([message]));
            assert_eq!(sim.sockets[bystander].take_events(), []);
        }
    });
}
