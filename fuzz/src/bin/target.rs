//! Runs the target that `LEBRE_FUZZ` names, and first puts its seeds into `LEBRE_CORPUS`.

#![no_main]

use std::sync::LazyLock;
use std::{env, fs};

use lebre_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("LEBRE_FUZZ").expect("LEBRE_FUZZ is set");
    TARGETS.iter().find(|target| target.name == name).expect("LEBRE_FUZZ names a target")
});

fn write_seeds() {
    let Ok(corpus) = env::var("LEBRE_CORPUS") else { return };
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        fs::write(format!("{corpus}/seed-{number}"), seed).expect("the corpus can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| (TARGET.run)(input));
