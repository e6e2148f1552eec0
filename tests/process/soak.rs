//! Churn of every kind leaves no memory, descriptors or disk behind.
//!
//! `LEBRE_SOAK_SECONDS` sets how long it lasts, and `LEBRE_BIN` the broker.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use lebre_conformance::raw::method::{
    TX_COMMIT, TX_SELECT, bind, confirm_select, delete, exchange_delete, publish, purge,
};
use lebre_conformance::raw::{Raw, Request};
use lebre_conformance::{
    Http, Lebre, Session, exchange, integer, pause, queue, stream, string, to, via, wait_until,
};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::json;
use tempfile::TempDir;

use crate::{BINARY, connect};

const MIB: u64 = 1 << 20;
const PERSISTENT: [u8; 3] = [0x10, 0, 2];
/// The first round fills caches and pools, and sets the level for the others.
const ROUNDS: u32 = 6;

#[derive(Debug)]
struct Level {
    memory_mib: u64,
    descriptors: usize,
    disk_mib: u64,
}

fn level(lebre: &Lebre, folder: &Path) -> Level {
    let files = ["rocksdb", "log"].iter().flat_map(|name| fs::read_dir(folder.join(name)).unwrap());
    Level {
        memory_mib: lebre.memory_bytes("RssAnon").unwrap() / MIB,
        descriptors: fs::read_dir(format!("/proc/{}/fd", lebre.pid())).unwrap().count(),
        disk_mib: files
            .filter_map(|entry| entry.ok()?.metadata().ok())
            .map(|metadata| metadata.blocks() * 512)
            .sum::<u64>()
            / MIB,
    }
}

/// One queue's life, in a vhost of its own or the default one. Returns how many messages it had.
fn live(lebre: &Lebre, rng: &mut StdRng) -> u64 {
    let name = format!("n{:x}", rng.random::<u64>());
    let http = Http::new(lebre.http_address());
    let has_vhost = rng.random_ratio(1, 5);
    if has_vhost {
        http.put_vhost(&name);
        http.write(&format!("users/{name}"), &json!({"password": "p", "tags": ""}));
        http.write(
            &format!("policies/{name}/p"),
            &json!({"pattern": "^n", "definition": {"max-length": 1000}}),
        );
    }
    let open =
        || Session::new(Raw::open(lebre.amqp_address(), if has_vhost { &name } else { "/" }));
    let mut session = open();
    let durable = || queue(&name).durable();
    let kinds = [
        queue(&name),
        durable().of_type("quorum"),
        durable().number("x-max-priority", 5).text("x-queue-discipline", "lifo"),
        durable().flag("x-message-deduplication"),
        stream(&name),
    ];
    let kind = rng.random_range(0..kinds.len());
    session.call(kinds.into_iter().nth(kind).unwrap());
    session.call(exchange(&name, "x-delayed-message").argument("x-delayed-type", string("topic")));
    session.call(bind(&name, &name, "a.#"));
    let (count, size) = *[(30, 10), (10, 5000), (3, 400_000)].choose(rng).unwrap();
    for number in 0..count {
        let message = via(&name, "a.b", &"x".repeat(size))
            .with(|properties| properties.with_delivery_mode(2));
        let message = message.header("x-deduplication-header", integer(number));
        session.publish(
            message
                .priority(rng.random_range(0..5))
                .header("x-delay", integer(rng.random_range(0..3))),
        );
    }
    let mut consumer = open();
    consumer.consume(&name, "tag", 100, (kind == 4).then(|| ("x-stream-offset", string("first"))));
    for _ in 0..count {
        let delivery = consumer.delivery();
        if rng.random() {
            consumer.ack(&delivery);
        }
    }
    // The consumer disconnects without a close, while it holds unacked messages.
    drop(consumer);
    session.call(queue("").exclusive());
    session.publish(to(&name, "left behind"));
    if has_vhost {
        http.delete_vhost(&name);
        http.remove(&format!("users/{name}"));
    } else {
        session.call(delete(&name));
        session.call(exchange_delete(&name));
    }
    count.unsigned_abs()
}

/// A backlog too deep for memory comes into a lasting queue, and half of it goes on to another.
fn grow_backlog(lebre: &Lebre, rng: &mut StdRng) -> u64 {
    let mut raw = connect(lebre);
    let count = rng.random_range(1000..4000);
    let is_transaction = rng.random();
    raw.call(if is_transaction { Request::new(TX_SELECT) } else { confirm_select() });
    raw.write(&publish("", "lasting").content(&PERSISTENT, [7; 2000]).encode().repeat(count));
    if is_transaction {
        raw.call(Request::new(TX_COMMIT));
    } else {
        while raw.receive().ack().delivery_tag < count as u64 {}
    }
    let mut session = Session::new(connect(lebre));
    session.consume("lasting", "tag", 500, []);
    for number in 0..count {
        let delivery = session.delivery();
        if number % 2 == 0 { session.ack(&delivery) } else { session.discard(&delivery) }
    }
    session.expect_ready("dead", u32::try_from(count / 2).unwrap());
    session.call(purge("dead"));
    assert_eq!(Http::new(lebre.http_address()).get("/metrics").status, 200);
    count as u64
}

#[test]
#[ignore = "make test-soak"]
fn churn_leaves_nothing_behind() {
    let seconds = env::var("LEBRE_SOAK_SECONDS").map_or(6, |text| text.parse().unwrap());
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("rabbitmq.conf");
    fs::write(&file, "log.console.level = warning").unwrap();
    let binary = env::var("LEBRE_BIN").unwrap_or(BINARY.into());
    let lebre = Lebre::start(binary, folder.path(), &["--config", file.to_str().unwrap()]);
    let mut owner = connect(&lebre);
    let http = Http::new(lebre.http_address());
    owner.call(queue("lasting").durable().dead_letters_to("dead"));
    owner.call(queue("dead").durable());
    eprintln!("at the start: {:?}", level(&lebre, folder.path()));

    let mut first = None;
    for round in 0..ROUNDS {
        let end = Instant::now() + Duration::from_secs(seconds) / ROUNDS;
        let churn = |seed, work: fn(&Lebre, &mut StdRng) -> u64, rest_ms| {
            let mut rng = StdRng::seed_from_u64(u64::from(round * 3) + seed);
            let mut times = 0;
            let mut messages = 0;
            while Instant::now() < end {
                times += 1;
                messages += work(&lebre, &mut rng);
                pause(rest_ms);
            }
            (times, messages)
        };
        let counts = thread::scope(|scope| {
            let threads = [
                scope.spawn(|| churn(0, live, 30)),
                scope.spawn(|| churn(1, live, 30)),
                scope.spawn(|| churn(2, grow_backlog, 400)),
            ];
            threads.map(|thread| thread.join().unwrap())
        });
        wait_until("only the lasting queues are left, empty", || {
            let overview = http.read("overview");
            overview["object_totals"]["queues"] == 2 && overview["queue_totals"]["messages"] == 0
        });
        let now = || level(&lebre, folder.path());
        let first: &Level = first.get_or_insert_with(now);
        // RocksDB's memory tables and its log fill and empty in turn, whatever the queues hold.
        wait_until(&format!("the broker is back from {:?} near {first:?}", now()), || {
            let now = now();
            now.memory_mib <= first.memory_mib + 64
                && now.descriptors <= first.descriptors + 16
                && now.disk_mib <= 160
        });
        let queues = counts[0].0 + counts[1].0;
        let messages = counts.iter().map(|count| count.1).sum::<u64>();
        eprintln!("after {queues} queues and {messages} messages: {:?}", now());
    }
}
