//! `lebre serve` as a process: starting, stopping and being killed.

mod cluster;
mod configured;
mod crash;
mod ctl;
mod definitions;
mod embedded;
mod features;
mod flow;
mod guards;
mod operating;
mod replicate;
mod shutdown;
mod soak;
mod startup;
mod storage;

use std::path::Path;

use lebre_conformance::raw::Raw;
use lebre_conformance::{Http, Lebre};

const BINARY: &str = env!("CARGO_BIN_EXE_lebre");

fn start(data_dir: &Path) -> Lebre {
    Lebre::start(BINARY, data_dir, &[])
}

fn http(lebre: &Lebre) -> Http {
    Http::new(lebre.http_address())
}

fn connect(lebre: &Lebre) -> Raw {
    Raw::open(lebre.amqp_address(), "/")
}
