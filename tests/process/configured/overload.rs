//! Clients that ask too much of a broker with 256 MiB. It must stay within that, go on serving a
//! modest client, and let consumers drain.
//!
//! Each moves hundreds of megabytes, so `make test-overload` runs them one at a time.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use lebre_conformance::raw::method::{
    TX_COMMIT, TX_COMMIT_OK, TX_SELECT, bind, confirm_select, consume, delete, get, get_no_ack,
    publish,
};
use lebre_conformance::raw::{Raw, Request, wire};
use lebre_conformance::{Lebre, Session, queue, to, wait_until};
use rustix::process::{Pid, Signal, kill_process};

use super::Site;
use crate::connect;

const MIB: usize = 1 << 20;
const LARGE: usize = 15 * MIB;
const CAP_KIB: usize = 256 * 1024;

/// The kernel takes back the pages of the program's files before it kills for memory.
fn peak_kib(lebre: &Lebre) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", lebre.pid())).unwrap();
    let kib = |name| {
        status
            .split_once(name)
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<usize>()
            .unwrap()
    };
    kib("VmHWM:") - kib("RssFile:")
}

/// The modest client also kills a broker that passes the cap, as a container would.
fn endure<T>(abuse: impl FnOnce(&Lebre) -> T) {
    let site =
        Site::new("total_memory_available_override_value = 256MiB\nlog.console.level = warning");
    let lebre = site.start();
    let mut modest = Session::new(connect(&lebre));
    for name in ["modest", "q"] {
        modest.call(queue(name).durable());
    }
    let (is_going_on, is_over) = mpsc::channel::<()>();
    let (lebre, mut slowest) = (&lebre, Duration::ZERO);
    let mut exchange = || {
        if peak_kib(lebre) > CAP_KIB {
            kill_process(Pid::from_raw(lebre.pid().cast_signed()).unwrap(), Signal::KILL).unwrap();
            panic!("the broker has passed its cap on memory");
        }
        let start = Instant::now();
        modest.publish(to("modest", "hello"));
        assert_eq!(modest.take("modest").body, "hello");
        slowest = slowest.max(start.elapsed());
    };
    let _abusers = thread::scope(|scope| {
        let (exchange, _is_going_on) = (&mut exchange, is_going_on);
        scope.spawn(move || {
            while is_over.recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout)
            {
                exchange();
            }
        });
        abuse(lebre)
    });
    exchange();
    eprintln!(
        "the peak was {} MiB, and the modest client waited {slowest:.0?} at most",
        peak_kib(lebre) / 1024
    );
}

fn in_parallel<T: Send>(count: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(&work)).collect();
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    })
}

/// Sends them all before it reads a confirm.
fn flood(lebre: &Lebre, exchange: &str, count: usize, body_bytes: usize) {
    let mut raw = connect(lebre);
    raw.call(confirm_select());
    let message = publish(exchange, "q").body(vec![7; body_bytes]).encode();
    (0..count).for_each(|_| raw.write(&message));
    while raw.receive().ack().delivery_tag < count as u64 {}
}

fn drain(lebre: &Lebre, name: &str, count: usize) {
    let mut raw = connect(lebre);
    (0..count).for_each(|_| drop(raw.call(get_no_ack(name)).get_ok()));
    assert_eq!(raw.call(queue(name).passive()).declare_ok().message_count, 0);
}

fn subscriber(lebre: &Lebre) -> Raw {
    let mut raw = connect(lebre);
    raw.call(consume("q", "tag"));
    raw
}

#[test]
#[ignore = "make test-overload"]
fn publishers_with_no_consumer() {
    endure(|lebre| {
        in_parallel(50, || flood(lebre, "", 128, 64 * 1024));
        drain(lebre, "q", 50 * 128);
    });
}

#[test]
#[ignore = "make test-overload"]
fn many_publishers_of_large_messages() {
    endure(|lebre| {
        in_parallel(24, || flood(lebre, "", 1, LARGE));
        drain(lebre, "q", 24);
    });
}

#[test]
#[ignore = "make test-overload"]
fn consumers_that_never_read() {
    endure(|lebre| {
        let deaf: Vec<_> = (0..80).map(|_| subscriber(lebre)).collect();
        flood(lebre, "", 6400, 64 * 1024);
        deaf
    });
}

#[test]
#[ignore = "make test-overload"]
fn clients_that_never_read_large_messages_make_way() {
    endure(|lebre| {
        flood(lebre, "", 24, LARGE);
        let mut deaf: Vec<_> = (0..20).map(|_| subscriber(lebre)).collect();
        let mut getter = connect(lebre);
        getter.write(&get("q").encode().repeat(4));
        deaf.push(getter);
        let http = lebre_conformance::Http::new(lebre.http_address());
        let connections = || http.read("overview")["object_totals"]["connections"].as_u64();
        wait_until("some are dropped", || connections() < Some(22));
        deaf.drain(1..);
        let mut honest = Session::new(connect(lebre));
        (0..23).for_each(|_| drop(honest.take("q")));
        deaf
    });
}

#[test]
#[ignore = "make test-overload"]
fn a_consumer_that_never_acks() {
    endure(|lebre| {
        flood(lebre, "", 6400, 64 * 1024);
        let mut hoarder = subscriber(lebre);
        (0..6400).for_each(|_| drop(hoarder.receive()));
        hoarder
    });
}

#[test]
#[ignore = "make test-overload"]
fn huge_transactions_are_refused_and_small_ones_go_on() {
    endure(|lebre| {
        let transact = |count, body_bytes| {
            let mut raw = connect(lebre);
            raw.call(Request::new(TX_SELECT));
            let message = publish("", "q").body(vec![7; body_bytes]).encode();
            (0..count).for_each(|_| raw.write(&message));
            raw
        };
        let mut open = transact(500, 64 * 1024);
        open.assert_quiet();
        for close in in_parallel(4, || transact(1600, 64 * 1024).receive_close()) {
            assert!(close.code == 406 && close.text.contains("exceed this node's"), "{close:?}");
        }
        for mut raw in [transact(3, 1024), open] {
            assert_eq!(raw.call(Request::new(TX_COMMIT)).id, TX_COMMIT_OK);
        }
        drain(lebre, "q", 503);
    });
}

#[test]
#[ignore = "make test-overload"]
fn half_sent_messages_make_way() {
    endure(|lebre| {
        let whole = publish("", "q").body(vec![7; LARGE]).encode();
        let stalled = in_parallel(18, || {
            let mut raw = connect(lebre);
            raw.write(&whole[..whole.len() - wire::frame(3, 1, b"x").len()]);
            raw
        });
        flood(lebre, "", 1, 100_000);
        flood(lebre, "", 1, LARGE);
        drain(lebre, "q", 2);
        stalled
    });
}

#[test]
#[ignore = "make test-overload"]
fn bodies_fanned_out_to_a_thousand_queues() {
    endure(|lebre| {
        let mut raw = connect(lebre);
        for name in (0..1000).map(|number| format!("q{number}")) {
            raw.call(queue(&name));
            raw.call(bind(&name, "amq.fanout", ""));
        }
        flood(lebre, "amq.fanout", 1, MIB / 2);
        flood(lebre, "amq.fanout", 100, 1024);
        drain(lebre, "q999", 101);
    });
}

#[test]
#[ignore = "make test-overload"]
fn a_storm_of_connections_and_declares() {
    endure(|lebre| {
        in_parallel(8, || {
            for _ in 0..250 {
                let mut raw = connect(lebre);
                let [kept, gone] =
                    [(); 2].map(|()| raw.call(queue("").exclusive()).declare_ok().queue);
                raw.call(bind(kept.as_str(), "amq.topic", "a.#"));
                raw.call(delete(gone.as_str()));
            }
        });
        let http = lebre_conformance::Http::new(lebre.http_address());
        wait_until("all is gone", || http.read("overview")["object_totals"]["queues"] == 2);
    });
}
