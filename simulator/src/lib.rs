//! A whole node or cluster in one thread and in virtual time, for the engine's tests and for fuzzing.
//! It drives the real state machines over a network that loses and a disk that forgets.

pub mod requests;
pub mod sim;
