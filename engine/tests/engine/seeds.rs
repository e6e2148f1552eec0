//! Running a test once for each seed.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

pub fn for_each_seed(default_cases: u64, mut case: impl FnMut(u64)) {
    // Only the first test to get here installs it, which is enough.
    let _ = tracing::subscriber::set_global_default(PanicOnError);
    let seeds = match setting("LEBRE_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..setting("LEBRE_CASES").unwrap_or(default_cases),
    };
    for seed in seeds {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| case(seed))) {
            eprintln!("to repeat this failure, set LEBRE_SEED={seed}");
            resume_unwind(panic);
        }
    }
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// The engine logs an error when it finds stored data damaged, and nothing here damages it.
struct PanicOnError;

impl Subscriber for PanicOnError {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() == Level::ERROR
    }

    fn event(&self, event: &Event<'_>) {
        panic!("the engine logged an error: {event:?}");
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
