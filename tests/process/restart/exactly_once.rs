//! SIGKILL at random moments, while the broker itself moves messages from one place to another.
//!
//! `LEBRE_KILLS` and `LEBRE_SEED` work as in the crash test.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use lebre_conformance::raw::Raw;
use lebre_conformance::raw::method::confirm_select;
use lebre_conformance::{Message, Session, pause, queue, to};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

use super::additions::{declare_delaying, delayed};
use crate::support::setting;
use crate::{connect, start};

const CONFIRM_WINDOW: usize = 32;
const MOST_PER_ROUND: u64 = 2000;
const LONGEST_WAIT_MS: i64 = 200;

#[test]
fn each_expired_message_reaches_its_target_exactly_once() {
    let declare = |session: &mut Session| {
        session.call(queue("q").durable());
        let second = queue("second").durable().of_type("quorum").number("x-message-ttl", 30);
        session.call(second.dead_letters_to("q"));
        session.call(queue("first").durable().dead_letters_to("second"));
    };
    assert_exactly_once(declare, |body, wait_ms| to("first", body).expiration(wait_ms));
}

#[test]
fn each_delayed_message_reaches_its_target_exactly_once() {
    assert_exactly_once(declare_delaying, delayed);
}

/// `declare` sets up a path to the queue `q`, on which `message` waits as long as it is told.
fn assert_exactly_once(declare: fn(&mut Session), message: fn(&str, i64) -> Message) {
    let seed = setting("LEBRE_SEED").unwrap_or_else(rand::random);
    let kills = setting("LEBRE_KILLS").unwrap_or(10);
    eprintln!("repeat with LEBRE_SEED={seed} LEBRE_KILLS={kills}");
    let mut random = SmallRng::seed_from_u64(seed);
    let folder = TempDir::new().unwrap();
    let mut lebre = start(folder.path());
    declare(&mut Session::new(connect(&lebre)));

    let mut publisher = Publisher { message, sent: 0, confirmed: BTreeSet::new() };
    for _ in 0..kills {
        let mut raw = connect(&lebre);
        raw.call(confirm_select());
        let waits = SmallRng::from_rng(&mut random);
        thread::scope(|scope| {
            scope.spawn(|| publisher.run(raw, waits));
            thread::sleep(Duration::from_micros(random.random_range(0..400_000)));
            lebre.kill();
        });
        lebre = start(folder.path());
    }
    let mut raw = connect(&lebre);
    raw.call(confirm_select());
    publisher.run(raw, random);
    publisher.audit(&mut Session::new(connect(&lebre)));
}

struct Publisher {
    message: fn(&str, i64) -> Message,
    /// How many were sent, which is also the next number.
    sent: u64,
    confirmed: BTreeSet<u64>,
}

impl Publisher {
    /// Returns once a round's messages are confirmed, or the broker is gone.
    fn run(&mut self, mut raw: Raw, mut random: SmallRng) {
        let first = self.sent;
        let mut unconfirmed = BTreeSet::new();
        loop {
            while unconfirmed.len() < CONFIRM_WINDOW && self.sent - first < MOST_PER_ROUND {
                let wait_ms = random.random_range(1..=LONGEST_WAIT_MS);
                raw.send((self.message)(&self.sent.to_string(), wait_ms));
                unconfirmed.insert(self.sent);
                self.sent += 1;
            }
            if unconfirmed.is_empty() {
                return;
            }
            let Some(reply) = raw.try_receive() else { return };
            let confirm = reply.ack();
            let last = first + confirm.delivery_tag - 1;
            let covered = if confirm.multiple { first..=last } else { last..=last };
            self.confirmed.extend(unconfirmed.extract_if(covered, |_| true));
        }
    }

    /// An unconfirmed message may be missing, but none may come twice.
    fn audit(mut self, session: &mut Session) {
        let mut seen = BTreeSet::new();
        let mut arrived = |body: &str| {
            let number: u64 = body.parse().expect("every body is a number");
            assert!(number < self.sent, "message {number} was never sent");
            assert!(seen.insert(number), "message {number} came twice");
            number
        };
        while !self.confirmed.is_empty() {
            if session.ready("q") == 0 {
                let count = self.confirmed.len();
                let first = self.confirmed.first();
                eprintln!("awaiting {count} confirmed messages, from {first:?}");
            }
            self.confirmed.remove(&arrived(&session.take("q").body));
        }
        pause(5 * LONGEST_WAIT_MS);
        for body in session.drain("q") {
            arrived(&body);
        }
    }
}
