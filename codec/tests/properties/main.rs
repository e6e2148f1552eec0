//! Seeded properties of the codec, most of them held against the amq-protocol crate.

mod content;
mod framing;
mod hostile;
mod methods;
mod reference;
mod tables;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run, so a failure needs no file to be found again.
fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(0x1EB2E),
        failure_persistence: None,
        ..Config::default()
    }
}
