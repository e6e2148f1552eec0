//! Runs seeded random sequences against lebre and RabbitMQ, and compares every answer.
//!
//! `make test-differential` starts both. Otherwise `LEBRE_REFERENCE_AMQP` and
//! `LEBRE_REFERENCE_HTTP` name RabbitMQ, each as `host:port`, and the broker under test is chosen
//! as in the other tests. `LEBRE_CASES` cases run, with seeds that count up from `LEBRE_SEED`.
//! A mismatch is shrunk for at most `LEBRE_SHRINK_SECONDS`.

mod case;
mod deliberate;
mod driver;
mod generator;
mod model;
mod observation;
mod races;
mod shrink;
mod specs;
mod step;

use std::sync::Mutex;
use std::{env, thread};

use case::{Brokers, Outcome};
use deliberate::COUNTS_LAG;
use generator::Generator;

const DEFAULT_CASES: u64 = 25;
const MOST_MISMATCHES: usize = 3;
const REPLAYS: usize = 2;
/// Cases mostly wait, so several run at once.
const WORKERS: usize = 4;

#[test]
fn answers_as_rabbitmq_does() {
    let first = setting("LEBRE_SEED", 0);
    let cases = setting("LEBRE_CASES", DEFAULT_CASES);
    let seeds = Mutex::new(first..first + cases);
    let failed = Mutex::new(Vec::new());
    let next_seed = || {
        let goes_on = failed.lock().unwrap().len() < MOST_MISMATCHES;
        seeds.lock().unwrap().next().filter(|_| goes_on)
    };
    thread::scope(|scope| {
        for _ in 0..WORKERS {
            scope.spawn(|| {
                let brokers = Brokers::from_environment();
                while let Some(seed) = next_seed() {
                    if !agrees(&brokers, seed) {
                        failed.lock().unwrap().push(seed);
                    }
                }
            });
        }
    });
    let failed = failed.into_inner().unwrap();
    assert!(failed.is_empty(), "repeat with LEBRE_CASES=1 and LEBRE_SEED one of {failed:?}");
}

fn agrees(brokers: &Brokers, seed: u64) -> bool {
    // The seed is printed first, so that a broker that hangs or dies is still tied to its seed.
    println!("seed {seed}: started");
    let mut generator = Generator::new(seed);
    let outcome = brokers.run(|model| generator.next(model), COUNTS_LAG);
    let steps = outcome.steps.len();
    if !outcome.is_mismatch() {
        println!("seed {seed}: agreed on {steps} steps");
    } else if reference_is_inconsistent(brokers, &outcome) {
        println!("seed {seed}: RabbitMQ has two answers to step {steps}, and one agrees");
    } else {
        println!("seed {seed}: MISMATCH at step {steps}\n{}", shrink::shrink(brokers, outcome));
        return false;
    }
    true
}

/// Whether RabbitMQ, asked again, gives the answer that the broker under test first gave. A broker
/// under test that changes its own answer is not excused.
fn reference_is_inconsistent(brokers: &Brokers, first: &Outcome) -> bool {
    (0..REPLAYS).any(|_| {
        let again = brokers.replay(&first.steps, COUNTS_LAG);
        again.steps.len() == first.steps.len() && again.reference == first.subject
    })
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| {
        text.parse().unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}"))
    })
}
