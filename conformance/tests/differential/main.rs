//! Runs seeded random sequences against lebre and RabbitMQ, and compares every answer.
//!
//! `make test-differential` starts both. Otherwise `LEBRE_REFERENCE_AMQP` and
//! `LEBRE_REFERENCE_HTTP` name RabbitMQ, each as `host:port`, and the broker under test is chosen
//! as in the other tests. `LEBRE_CASES` cases run, with seeds that count up from `LEBRE_SEED`.

mod case;
mod deliberate;
mod driver;
mod generator;
mod ledger;
mod observation;
mod races;
mod shrink;
mod specs;
mod step;

use std::env;

use case::{Brokers, Outcome};
use deliberate::COUNTS_LAG;
use generator::Generator;

const DEFAULT_CASES: u64 = 25;
const MOST_MISMATCHES: usize = 3;
const REPLAYS: usize = 2;

#[test]
fn answers_as_rabbitmq_does() {
    let first = setting("LEBRE_SEED", 0);
    let cases = setting("LEBRE_CASES", DEFAULT_CASES);
    let brokers = Brokers::from_environment();
    let mut failed = Vec::new();
    for seed in first..first + cases {
        // Printed first, so that a broker that hangs or dies is still tied to its seed.
        print!("seed {seed}: ");
        let mut generator = Generator::new(seed);
        let outcome = brokers.run(|ledger| generator.next(ledger), COUNTS_LAG);
        if !outcome.is_mismatch() {
            println!("agreed on {} steps", outcome.steps.len());
        } else if reference_wavers(&brokers, &outcome) {
            println!("RabbitMQ has two answers to step {}, and one agrees", outcome.steps.len());
        } else {
            println!("MISMATCH at step {}", outcome.steps.len());
            println!("{}", shrink::shrink(&brokers, outcome));
            failed.push(seed);
            if failed.len() == MOST_MISMATCHES {
                break;
            }
        }
    }
    assert!(failed.is_empty(), "repeat with LEBRE_CASES=1 and LEBRE_SEED one of {failed:?}");
}

/// Whether RabbitMQ, asked again, gives the answer that the broker under test first gave. A broker
/// under test that changes its own answer is not excused.
fn reference_wavers(brokers: &Brokers, first: &Outcome) -> bool {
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
