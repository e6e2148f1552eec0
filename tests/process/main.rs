//! Tests of the `lebre` program, each of which runs it as real processes. `docs/testing.md` says what
//! each module covers. The harness is the `lebre-conformance` library.

mod api;
mod cluster;
mod config;
mod crash;
mod ctl;
mod definitions;
mod flow;
mod isolation;
mod overload;
mod replicate;
mod restart;
mod shutdown;
mod soak;
mod startup;
mod storage;
mod support;
mod tls;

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
