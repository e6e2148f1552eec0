//! Memory and disk alarms, raised by the real gauges.

use std::fs;

use lebre_conformance::raw::method::{
    Id, confirm_select, get_no_ack, publish, publish_mandatory, purge,
};
use lebre_conformance::raw::{Raw, wire};
use lebre_conformance::{Http, Lebre, queue, wait_until};

use crate::connect;
use crate::support::work_dir::WorkDir;

const BLOCKED: Id = (10, 60);
const UNBLOCKED: Id = (10, 61);

fn publisher(lebre: &Lebre) -> Raw {
    let mut raw = Raw::connect(lebre.amqp_address());
    raw.log_in(&["connection.blocked"]);
    raw.enter("/", &Raw::TUNING);
    raw.call(confirm_select());
    raw
}

fn wait_for_alarm(lebre: &Lebre) {
    let http = Http::new(lebre.http_address());
    wait_until("an alarm is on", || http.health_check("alarms").0 == 503);
}

#[track_caller]
fn assert_blocked(publisher: &mut Raw, reason: &str) {
    let notice = publisher.call(publish("", "q").body("held"));
    assert_eq!(
        (notice.id, &notice.payload[4..]),
        (BLOCKED, &*wire::short_string(reason.as_bytes()))
    );
}

#[track_caller]
fn assert_released(publisher: &mut Raw, consumer: &mut Raw) {
    assert_eq!(publisher.receive().id, UNBLOCKED);
    publisher.receive().ack();
    assert_eq!(consumer.call(get_no_ack("q")).content.body, b"held");
}

#[test]
fn either_alarm_holds_publishers_while_consumers_drain() {
    let cases = [
        ("disk_free_limit.absolute = 1000PB", "low on disk"),
        ("vm_memory_high_watermark.relative = 0", "low on memory"),
    ];
    for (limit, reason) in cases {
        let work_dir = WorkDir::new("");
        let lebre = work_dir.start();
        let mut publisher = publisher(&lebre);
        let mut consumer = connect(&lebre);
        consumer.call(queue("q"));
        publisher.call(publish("", "q").body("early")).ack();

        work_dir.configure(limit);
        lebre.hang_up();
        wait_for_alarm(&lebre);
        assert_blocked(&mut publisher, reason);
        assert_eq!(consumer.call(get_no_ack("q")).content.body, b"early");
        assert_eq!(consumer.call(queue("q").passive()).declare_ok().message_count, 0);

        work_dir.configure("heartbeet = 1");
        lebre.hang_up();
        lebre.logged("keeping the old configuration");
        work_dir.configure("");
        lebre.hang_up();
        assert_released(&mut publisher, &mut consumer);
        lebre.logged("alarm has cleared");
    }
}

#[test]
fn the_memory_alarm_clears_when_queues_are_emptied() {
    let work_dir = WorkDir::new("");
    let lebre = work_dir.start();
    let mut publisher = publisher(&lebre);
    let mut consumer = connect(&lebre);
    consumer.call(queue("q"));

    // Each queue is too small to be paged out, and together they fit in the memory that queues
    // share.
    let names: Vec<_> = (0..60).map(|number| format!("full-{number}")).collect();
    for name in &names {
        publisher.call(queue(name));
        for _ in 0..5 {
            publisher.call(publish("", name).body(vec![1; 100_000])).ack();
        }
    }
    // A first alarm proves that the reading is from after the last publish.
    work_dir.configure("vm_memory_high_watermark.relative = 0");
    lebre.hang_up();
    wait_for_alarm(&lebre);
    let gauge = |name| Http::new(lebre.http_address()).read("nodes")[0][name].as_u64().unwrap();
    let limit = gauge("mem_used") - 10_000_000;
    work_dir.configure(&format!("vm_memory_high_watermark.absolute = {limit}"));
    lebre.hang_up();
    wait_until("the limit has moved", || gauge("mem_limit") == limit);
    assert_blocked(&mut publisher, "low on memory");

    for name in &names {
        consumer.call(purge(name));
    }
    assert_released(&mut publisher, &mut consumer);
}

#[test]
fn the_memory_alarm_moves_the_stores_buffers_to_disk() {
    let work_dir = WorkDir::new("");
    let lebre = work_dir.start();
    let mut publisher = publisher(&lebre);
    publisher.call(queue("q").durable());
    for _ in 0..100 {
        publisher.call(publish("", "q").content(&[0x10, 0, 2], vec![1; 100_000])).ack();
    }
    let table_bytes = || -> u64 {
        let files = fs::read_dir(work_dir.path("lebre-data/rocksdb")).unwrap().flatten();
        let tables = files
            .filter(|file| file.path().extension().is_some_and(|extension| extension == "sst"));
        tables.filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum()
    };
    assert!(table_bytes() < 1_000_000, "the messages fit in a memory table");

    work_dir.configure("vm_memory_high_watermark.relative = 0");
    lebre.hang_up();
    wait_until("the messages are in a table file", || table_bytes() >= 10_000_000);
}

#[test]
fn a_client_on_a_small_node_may_write_a_batch_before_it_reads_the_returns() {
    let work_dir = WorkDir::new("vm_memory_high_watermark.absolute = 300MB");
    let lebre = work_dir.start();
    let mut raw = connect(&lebre);
    raw.write(&publish_mandatory("", "nowhere").body(vec![7; 10_000]).encode().repeat(1500));
    (0..1500).for_each(|_| assert_eq!(raw.receive().content.body.len(), 10_000));
}
