//! Processes as files, and instances on peers in this process with a real broker.

mod checking;
mod fixture;
mod importing;
mod market;
mod recovering;
mod running;
mod undoing;
mod waiting;
