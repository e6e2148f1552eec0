//! SIGKILL at random moments, under confirmed publishing and acking.
//!
//! `LEBRE_KILLS` sets the number of rounds. `LEBRE_SEED` repeats a run's messages and delays,
//! though not the scheduling of its threads.

mod disk_failures;
mod load;
mod messages;
mod model;
mod power_cuts;
mod topology;

use std::process::Command;
use std::thread;
use std::time::Duration;

use lebre_conformance::raw::Raw;
use lebre_conformance::raw::method::delete;
use lebre_conformance::{Http, Lebre, Process, classic_and_quorum, queue};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

use crate::support::setting;
use crate::{BINARY, start};
use messages::{Messages, Mix};
use model::QueueModel;

const VHOST: &str = "crash";

/// More than a stalling consumer takes, plus all that the broker may flag beyond that.
const DEEP_BACKLOG: u64 = 500;
const MOST_ACKS_BEFORE_STALLING: usize = 150;

/// About 40 MB of [`Mix::BulkyTransient`], so that the broker cannot keep it all in memory.
const BULKY_BACKLOG: u64 = 640;

#[test]
fn what_was_confirmed_survives_sigkill_and_nothing_transient_does() {
    let seed = setting("LEBRE_SEED").unwrap_or_else(rand::random);
    let kills = setting("LEBRE_KILLS").unwrap_or(20);
    eprintln!("repeat with LEBRE_SEED={seed} LEBRE_KILLS={kills}");
    let mut random = SmallRng::seed_from_u64(seed);
    let folder = TempDir::new().unwrap();
    let mut lebre = start(folder.path());
    assert_eq!(Http::new(lebre.http_address()).put_vhost(VHOST), 201);

    let mut raw = connect(&lebre);
    topology::declare_durable(&mut raw);
    let mut busy = classic_and_quorum().map(|spec| {
        let prefetch = *[4, 20, 50].choose(&mut random).unwrap();
        QueueModel::declare(&mut raw, spec, Messages::new(Mix::Varied, &mut random))
            .read_with(prefetch)
    });
    // Nobody reads the archive until the end, so its messages live through many kills.
    let messages = Messages::new(Mix::Varied, &mut random);
    let mut archive = QueueModel::declare(&mut raw, queue("archive").durable(), messages);

    for round in 0..kills {
        eprintln!("round {round}");
        let mut owner = connect(&lebre);
        topology::declare_transient(&mut owner);
        let mut unread = declare_unread(&lebre, round, &mut random);

        // In every other round the consumers stall in front of a deep backlog.
        let mut ack_quota = usize::MAX;
        if round % 2 == 0 {
            ack_quota = random.random_range(0..=MOST_ACKS_BEFORE_STALLING);
            for model in &mut busy {
                model.fill(connect(&lebre), DEEP_BACKLOG);
            }
        }
        let [classic, quorum] = &mut busy;
        let models = [classic, quorum, &mut archive, &mut unread];
        let delay = Duration::from_micros(random.random_range(0..300_000));
        let address = lebre.amqp_address().to_owned();
        under_load(
            models,
            || Raw::open(&address, VHOST),
            ack_quota,
            || {
                thread::sleep(delay);
                lebre.kill();
            },
        );
        if random.random_ratio(1, 4) {
            kill_while_starting(
                Lebre::command(BINARY).arg("--data-dir").arg(folder.path()),
                Duration::from_millis(random.random_range(0..80)),
            );
        }

        lebre = start(folder.path());
        let mut raw = connect(&lebre);
        topology::assert_durable_survived(&mut raw);
        topology::assert_transient_is_gone(&mut raw);
        archive.assert_count_is_possible(&mut raw);
        for model in busy.iter_mut().chain([&mut unread]) {
            model.audit(connect(&lebre));
        }
        raw.call(delete(unread.queue_name()));
    }
    archive.audit(connect(&lebre));
}

fn connect(lebre: &Lebre) -> Raw {
    Raw::open(lebre.amqp_address(), VHOST)
}

/// A queue that has no reader before the kill. It reuses the name of the last round's, whose
/// messages must not come back.
fn declare_unread(lebre: &Lebre, round: u64, random: &mut SmallRng) -> QueueModel {
    let is_bulky = round.is_multiple_of(10);
    let messages = Messages::new(if is_bulky { Mix::BulkyTransient } else { Mix::Varied }, random);
    let mut model = QueueModel::declare(&mut connect(lebre), queue("unread").durable(), messages);
    if is_bulky {
        model.fill(connect(lebre), BULKY_BACKLOG);
    }
    model
}

/// Returns once `fault` has made the broker hang up on every client.
fn under_load<'a>(
    models: impl IntoIterator<Item = &'a mut QueueModel>,
    connect: impl Fn() -> Raw,
    ack_quota: usize,
    fault: impl FnOnce(),
) {
    // Every handshake is over before the clock starts.
    let jobs: Vec<_> =
        models.into_iter().flat_map(|model| model.jobs(&connect, ack_quota)).collect();
    thread::scope(|scope| {
        for job in jobs {
            scope.spawn(job);
        }
        fault();
    });
}

fn kill_while_starting(command: &mut Command, delay: Duration) {
    let process = Process::spawn(command);
    thread::sleep(delay);
    drop(process);
}
