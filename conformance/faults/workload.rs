//! The queues, and the clients that use them while faults happen.

use std::time::Duration;

use anyhow::{Result, ensure};
use lebre_conformance::raw::method;
use lebre_conformance::{exchange, queue, stream};

use crate::clients::{Behaviour, Channel, Clients, Consumer, Publisher, Reader, Target};
use crate::history::{Node, Queue, Route};

const CLASSIC: [Queue; 2] = ["classic-1", "classic-2"];
const QUORUM: [Queue; 2] = ["quorum-1", "quorum-2"];
const FANNED: [Queue; 2] = ["fanned-1", "fanned-2"];
const SINGLE: Queue = "single-active";
const STREAM: Queue = "stream";
/// What consumers reject from this queue expires in a second queue, and ends in a third.
const REJECTED: Queue = "rejected";
const EXPIRING: Queue = "expiring";
const DEAD: Queue = "dead";
/// A queue that nobody reads before the end.
const BACKLOG: Queue = "backlog";
/// A queue that is read more slowly than it fills, and so from the disk.
const TRICKLE: Queue = "trickle";
/// Queues that nobody reads before the end, and in which only a wrong clock could expire a message
/// by then. There are enough for every node to lead some.
const WITH_TTL: [Queue; 8] =
    ["ttl-1", "ttl-2", "ttl-3", "ttl-4", "ttl-5", "ttl-6", "ttl-7", "ttl-8"];
pub const TTL_HOURS: i64 = 5;

pub const PROMPT: Behaviour =
    Behaviour { prefetch: 20, longest_hold: Duration::ZERO, requeued_share: 0.0, rejects: false };
const SLOW: Behaviour = Behaviour { longest_hold: Duration::from_millis(800), ..PROMPT };
const NACKING: Behaviour =
    Behaviour { longest_hold: Duration::from_millis(50), requeued_share: 0.2, ..PROMPT };

pub fn declare(channel: &mut Channel) -> Result<()> {
    let classic = CLASSIC.into_iter().chain([FANNED[0], BACKLOG, DEAD]);
    let quorum = QUORUM.into_iter().chain([FANNED[1], TRICKLE]);
    let special = [
        stream(STREAM),
        queue(SINGLE).flag("x-single-active-consumer"),
        queue(REJECTED).dead_letters_to(EXPIRING),
        queue(EXPIRING).of_type("quorum").number("x-message-ttl", 300).dead_letters_to(DEAD),
    ];
    for spec in
        classic.map(queue).chain(quorum.map(|name| queue(name).of_type("quorum"))).chain(special)
    {
        channel.call(&spec.durable().into())?;
    }
    channel.call(&exchange("with-ttl", "fanout").durable().into())?;
    for name in WITH_TTL {
        channel
            .call(&queue(name).number("x-message-ttl", TTL_HOURS * 3_600_000).durable().into())?;
        channel.call(&method::bind(name, "with-ttl", ""))?;
    }
    channel.call(&exchange("fan", "fanout").durable().into())?;
    FANNED.iter().try_for_each(|queue| channel.call(&method::bind(queue, "fan", "")).map(drop))
}

fn direct(queues: &'static [Queue]) -> Target {
    let route = Route { queues, dead_letters: &[] };
    Target { exchange: "", key: queues[0], route, sizes: 1..400, bursts: 1..12 }
}

fn targets() -> Vec<Target> {
    let plain = CLASSIC.chunks(1).chain(QUORUM.chunks(1));
    let plain = plain.chain([&[SINGLE][..], &[STREAM], &[BACKLOG], &[TRICKLE]]).map(direct);
    let chain = Route { queues: &[REJECTED], dead_letters: &[DEAD] };
    let fanned = Target { exchange: "fan", ..direct(&FANNED) };
    let usual: Vec<_> =
        plain.chain([fanned.clone(), Target { route: chain, ..direct(&[REJECTED]) }]).collect();
    // One burst in 50 is a message of about a chunk's size.
    let large = Target { sizes: 30_000..150_000, bursts: 1..2, ..fanned };
    let with_ttl = Target { exchange: "with-ttl", bursts: 1..4, ..direct(&WITH_TTL) };
    usual.iter().cycle().take(47).cloned().chain([large, with_ttl.clone(), with_ttl]).collect()
}

/// `rate` is in messages a second, over all publishers.
pub fn start(clients: &mut Clients, nodes: &[Node], rate: u32, seed: u64) -> Result<()> {
    let interval = Duration::from_secs(nodes.len().try_into()?) / rate;
    let shared = [CLASSIC[0], CLASSIC[1], QUORUM[0], QUORUM[1], FANNED[0], FANNED[1], DEAD];
    let homes = nodes.iter().copied().map(Some).chain([None]);
    for (number, home) in (0..).zip(homes) {
        let mut publisher = Publisher::new(number, targets(), interval, seed);
        let behaviours = [PROMPT, SLOW, NACKING].into_iter().cycle().skip(number as usize);
        let mut queues: Vec<_> = shared.into_iter().chain([SINGLE]).zip(behaviours).collect();
        queues.push((REJECTED, Behaviour { rejects: true, ..NACKING }));
        let mut checks = [&shared[..], &[REJECTED]].concat();
        let mut stay = None;
        if home.is_none() {
            // Several times what a queue keeps in memory.
            for queue in [&[BACKLOG], &[TRICKLE]] {
                publisher.add_burst(&Target {
                    sizes: 8000..16_000,
                    bursts: 250..300,
                    ..direct(queue)
                });
            }
            publisher.add_burst(&Target { exchange: "with-ttl", ..direct(&WITH_TTL) });
            queues.push((TRICKLE, Behaviour { prefetch: 2, ..SLOW }));
            checks = vec![TRICKLE];
            stay = Some(Duration::from_secs(3));
        }
        clients.add("publisher", home, &[Publisher::CHECK], publisher);
        clients.add(
            "consumer",
            home,
            &checks,
            Consumer::new(queues, stay, seed ^ u64::from(number)),
        );
        clients.add("stream reader", home, &[STREAM], Reader::new(STREAM));
    }
    Ok(())
}

/// Adds the clients that take what the others leave.
pub fn drain(clients: &mut Clients) {
    let eager = Behaviour { prefetch: 500, ..PROMPT };
    let queues = WITH_TTL.into_iter().chain([BACKLOG, TRICKLE]).map(|queue| (queue, eager));
    let consumer = Consumer::new(queues.collect(), None, 0);
    clients.add("last consumer", None, &[], consumer);
    clients.add("last reader", None, &[], Reader::new(STREAM));
}

/// Fails unless every queue is empty, since a message that is left could be a repeat, or invented.
pub fn is_drained(channel: &mut Channel) -> Result<()> {
    let rest = [SINGLE, BACKLOG, TRICKLE, REJECTED, EXPIRING, DEAD];
    for name in [CLASSIC, QUORUM, FANNED].concat().into_iter().chain(rest).chain(WITH_TTL) {
        let count = channel.call(&queue(name).passive().into())?.declare_ok().message_count;
        ensure!(count == 0, "{name} still has {count} messages");
    }
    Ok(())
}
