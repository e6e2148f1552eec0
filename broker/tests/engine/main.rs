//! The engine's state machines, wired together in virtual time over an unreliable reach and a
//! journal that forgets what it has not synced.
//!
//! A failure prints its seed. `LEBRE_SEED` runs that case alone, and `LEBRE_CASES` sets how many
//! cases each test runs.

mod back_pressure;
mod crashes;
mod hostile;
mod model;
mod requests;
mod seeds;
mod sim;
mod timeouts;
mod traffic;
