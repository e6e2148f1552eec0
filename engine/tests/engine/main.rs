//! The engine's state machines, wired together in virtual time over an unreliable transport and a
//! journal that forgets what it has not synced.
//!
//! A failure prints its seed. `LEBRE_SEED` runs that case alone, and `LEBRE_CASES` sets how many
//! cases each test runs.

mod back_pressure;
mod copies;
mod crashes;
mod dead_letter_chains;
mod dead_letter_ends;
mod deduplication;
mod deep_backlogs;
mod failover;
mod features;
mod hostile;
mod inspection;
mod large_deliveries;
mod leases;
mod model;
mod policies;
mod seeds;
mod streams;
mod timeouts;
mod traffic;
mod waiting;
