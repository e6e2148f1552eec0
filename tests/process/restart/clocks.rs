//! A single node whose clock is wrong, or is set while it runs.

use std::time::{Instant, UNIX_EPOCH};

use lapin::types::AMQPValue;
use lebre_conformance::{FakeClock, Http, Lebre, Session, lebre_binary, queue, stream, string, to};
use tempfile::TempDir;

use super::additions::{declare_delaying, delayed};
use super::{HOUR_MS, Stop};
use crate::{connect, http};

/// In seconds, as a clock is set.
pub const HOUR: i64 = 3600;
pub const DAY: i64 = 24 * HOUR;
const YEAR: i64 = 366 * DAY;

struct Machine {
    clock: FakeClock,
    folder: TempDir,
}

impl Machine {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self { clock: FakeClock::new(&folder.path().join("clock")), folder }
    }

    fn start(&self) -> (Lebre, Session) {
        self.start_with("")
    }

    fn start_with(&self, configuration: &str) -> (Lebre, Session) {
        let file = self.folder.path().join("rabbitmq.conf");
        std::fs::write(&file, configuration).unwrap();
        let mut command = Lebre::command(lebre_binary());
        command.arg("--data-dir").arg(self.folder.path().join("data")).arg("--config").arg(file);
        let lebre = Lebre::spawn(self.clock.install(&mut command));
        let session = Session::new(connect(&lebre));
        (lebre, session)
    }
}

fn end((mut lebre, session): (Lebre, Session), stop: Stop) {
    drop(session);
    if stop == Stop::Sigkill {
        lebre.kill();
    } else {
        lebre.terminate();
        lebre.wait();
    }
}

/// One of each thing that waits for a time, all for an hour.
fn start_waits(session: &mut Session) {
    declare_delaying(session);
    session.publish(delayed("delayed", HOUR_MS));
    let retrying = queue("retry").durable().text("x-delayed-retry-type", "all");
    session.call(retrying.number("x-delayed-retry-min", HOUR_MS));
    session.fill("retry", &["m"]);
    session.requeue_next("retry");
    let deduplicating = queue("ids").durable().flag("x-message-deduplication");
    session.call(deduplicating.number("x-cache-ttl", HOUR_MS));
    session.publish(to("ids", "first").header("x-deduplication-header", string("id")));
    session.call(stream("s").text("x-max-age", "1h"));
    session.fill("s", &["entry"]);
    session
        .call(queue("ttl").durable().number("x-message-ttl", HOUR_MS).number("x-expires", HOUR_MS));
    session.fill("ttl", &["m"]);
}

#[track_caller]
fn assert_all_still_wait(session: &mut Session) {
    session.assert_stays_empty("q");
    session.assert_stays_empty("retry");
    assert_eq!(session.ready("ttl"), 1);
    session.publish(to("ids", "repeat").header("x-deduplication-header", string("id")));
    assert_eq!(session.ready("ids"), 1);
    session.consume("s", "c", 1, [("x-stream-offset", string("first"))]);
    session.expect(&["entry"]);
    session.reopen();
}

#[track_caller]
fn assert_all_are_over(session: &mut Session) {
    session.expect_ready("ttl", 0);
    session.expect_queued("q", &["delayed"]);
    session.expect_queued("retry", &["m"]);
}

/// The times that clients are told, and give, are those of this machine's real clock.
#[track_caller]
pub fn assert_stamps_are_right(session: &mut Session, http: &Http) {
    let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
    let assert_recent = |seconds: u64| assert!(seconds.abs_diff(now) < 60, "{seconds} at {now}");
    session.call(queue("dead").durable());
    session.call(queue("dying").durable().dead_letters_to("dead"));
    session.publish(to("dying", "m").expiration(0));
    session.expect_ready("dead", 1);
    let page = http.read("queues/%2F/dead/messages");
    assert_recent(page["items"][0]["enqueued_at"].as_u64().unwrap() / 1000);
    assert_recent(session.take("dead").death_field("time").unwrap().as_timestamp().unwrap());

    session.call(stream("stamped"));
    session.fill("stamped", &["entry"]);
    session.consume("stamped", "late", 1, [("x-stream-offset", AMQPValue::Timestamp(now + 60))]);
    session.assert_no_delivery();
    session.consume("stamped", "early", 1, [("x-stream-offset", AMQPValue::Timestamp(now - 60))]);
    session.expect(&["entry"]);
}

#[test]
fn a_jump_neither_expires_messages_nor_stalls_timers() {
    let machine = Machine::new();
    let (mut lebre, mut session) = machine.start();
    declare_delaying(&mut session);
    session.call(queue("patient").number("x-message-ttl", HOUR_MS).number("x-expires", HOUR_MS));
    session.call(queue("hasty").dead_letters_to("q"));
    session.publish(to("patient", "stays"));
    session.publish(delayed("in an hour", HOUR_MS));

    for seconds in [YEAR, -YEAR] {
        let start = Instant::now();
        session.publish(to("hasty", "expires").expiration(300));
        machine.clock.set(seconds);
        session.take("q").assert_not_before(start, 300);
        session.publish(delayed("soon", 100));
        session.expect_queued("q", &["soon"]);
        session.assert_stays_empty("q");
        assert_eq!(session.ready("patient"), 1);
    }

    drop(session);
    lebre.terminate();
    lebre.wait();
    let year = |line: &str| line[..4].to_owned();
    assert!(year(&lebre.logged("stopping")) < year(&lebre.log()[0]), "the clock did not jump");
}

#[test]
fn an_ordinary_outage_counts_across_a_reboot() {
    let machine = Machine::new();
    let mut node = machine.start();
    start_waits(&mut node.1);
    for minutes in [40, 80] {
        assert_all_still_wait(&mut node.1);
        end(node, Stop::Sigterm);
        machine.clock.set(minutes * 60);
        machine.clock.reboot();
        node = machine.start();
        node.0.logged("before a reboot. Expiry and delays count that");
    }
    assert_all_are_over(&mut node.1);
}

#[test]
fn a_slow_clock_that_is_corrected_ends_no_wait_at_the_next_start() {
    // The correction must not pass for an outage, however long an outage may be.
    let configuration = "max_trusted_outage = infinity";
    for (stop, reboots) in [(Stop::Sigterm, false), (Stop::Sigkill, false), (Stop::Sigkill, true)] {
        let machine = Machine::new();
        machine.clock.set(-2 * HOUR);
        let mut node = machine.start();
        machine.clock.set(0);
        start_waits(&mut node.1);
        assert_stamps_are_right(&mut node.1, &http(&node.0));
        end(node, stop);
        if reboots {
            machine.clock.reboot();
        }
        assert_all_still_wait(&mut machine.start_with(configuration).1);
    }
}

#[test]
fn a_clock_that_is_set_during_an_outage_ends_no_wait_and_is_logged() {
    let cases = [
        (DAY, false, "was stopped for 1day"),
        (DAY, true, "after a reboot a wrong clock would look the same"),
        (-DAY, true, "has gone back by"),
    ];
    for (seconds, reboots, words) in cases {
        let machine = Machine::new();
        let mut node = machine.start();
        start_waits(&mut node.1);
        let arrival = |lebre: &Lebre| {
            http(lebre).read("queues/%2F/ttl/messages")["items"][0]["enqueued_at"].as_u64().unwrap()
        };
        let arrived_at = arrival(&node.0);
        end(node, Stop::Sigkill);
        machine.clock.set(seconds);
        if reboots {
            machine.clock.reboot();
        }
        let (lebre, mut session) = machine.start();
        lebre.logged(words);
        assert_all_still_wait(&mut session);
        let start = Instant::now();
        session.publish(delayed("soon", 300));
        session.take("q").assert_not_before(start, 300);

        machine.clock.set(0);
        assert_stamps_are_right(&mut session, &http(&lebre));
        assert!(arrival(&lebre).abs_diff(arrived_at) < 2000);
        end((lebre, session), Stop::Sigterm);
        assert_all_still_wait(&mut machine.start().1);
    }
}

#[test]
fn a_long_outage_counts_where_the_clock_is_trusted() {
    let machine = Machine::new();
    let mut node = machine.start();
    start_waits(&mut node.1);
    end(node, Stop::Sigterm);
    machine.clock.set(DAY);
    machine.clock.reboot();
    assert_all_are_over(&mut machine.start_with("max_trusted_outage = infinity").1);
}
