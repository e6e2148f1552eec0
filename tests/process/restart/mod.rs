//! The state of each queue feature outlives the process, however it ends.

mod additions;
pub mod clocks;
mod exactly_once;
mod queues;
mod streams;

use lebre_conformance::{Lebre, QueueSpec, Session, pause, queue};
use tempfile::TempDir;

use crate::{connect, start};

const HOUR_MS: i64 = 3_600_000;

/// Outlasts a restart on an idle machine. On a busy one, a test proves less but still passes.
const WAIT_MS: i64 = 3000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stop {
    Sigterm,
    Sigkill,
}

/// A broker that can be restarted, and a session with its current process.
struct Node {
    session: Session,
    lebre: Lebre,
    stop: Stop,
    folder: TempDir,
}

impl Node {
    fn start(stop: Stop) -> Self {
        Self::start_in(TempDir::new().unwrap(), stop)
    }

    fn start_in(folder: TempDir, stop: Stop) -> Self {
        let lebre = start(folder.path());
        Self { session: Session::new(connect(&lebre)), lebre, stop, folder }
    }

    fn restart(self) -> Self {
        self.restart_after(0)
    }

    fn restart_after(self, downtime_ms: i64) -> Self {
        let Self { mut session, mut lebre, stop, folder } = self;
        session.round_trip();
        match stop {
            Stop::Sigterm => {
                lebre.terminate();
                assert_eq!(session.into_raw().receive_close().code, 320);
                assert_eq!(lebre.wait().code(), Some(0));
            }
            Stop::Sigkill => {
                // Nothing confirms an ack or a reject, but a later publish takes it to the disk.
                pause(100);
                session.call(queue("barrier").durable());
                session.fill("barrier", &["m"]);
                lebre.kill();
            }
        }
        pause(downtime_ms);
        Self::start_in(folder, stop)
    }
}

fn for_each_stop(test: impl Fn(Node)) {
    for stop in [Stop::Sigterm, Stop::Sigkill] {
        eprintln!("stopping by {stop:?}");
        test(Node::start(stop));
    }
}

/// Also hands `test` a durable queue `q` to declare.
fn for_each_stop_and_type(test: impl Fn(Node, QueueSpec)) {
    for kind in ["classic", "quorum"] {
        eprintln!("on a {kind} queue");
        for_each_stop(|node| test(node, queue("q").durable().of_type(kind)));
    }
}
