//! Setting the system's clock under a running broker.

use std::time::Instant;

use lebre_conformance::{FakeClock, Lebre, Session, queue, to};
use tempfile::TempDir;

use super::HOUR_MS;
use super::additions::{declare_delaying, delayed};
use crate::{BINARY, connect};

const YEAR_SECONDS: i64 = 366 * 24 * 3600;

#[test]
fn a_jump_neither_expires_messages_nor_stalls_timers() {
    let folder = TempDir::new().unwrap();
    let clock = FakeClock::new(&folder.path().join("clock"));
    let mut command = Lebre::command(BINARY);
    clock.install(&mut command);
    let mut lebre = Lebre::spawn(command.arg("--data-dir").arg(folder.path().join("data")));
    let mut session = Session::new(connect(&lebre));
    declare_delaying(&mut session);
    session.call(queue("patient").number("x-message-ttl", HOUR_MS).number("x-expires", HOUR_MS));
    session.call(queue("hasty").dead_letters_to("q"));
    session.publish(to("patient", "stays"));
    session.publish(delayed("in an hour", HOUR_MS));

    for seconds in [YEAR_SECONDS, -YEAR_SECONDS] {
        let start = Instant::now();
        session.publish(to("hasty", "expires").expiration(300));
        clock.set(seconds);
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
