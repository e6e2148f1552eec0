//! Clients that ask too much of a broker, on one node and on three. Each node must stay within its
//! memory, go on serving a bystander, and let consumers drain.
//!
//! Each test moves hundreds of megabytes, so `make test-overload` runs them one at a time.

/// Makes a test for one node and a test for three of each function that it is given.
macro_rules! on_one_node_and_three {
    ($($overload:ident),* $(,)?) => {$(
        mod $overload {
            #[test]
            #[ignore = "make test-overload"]
            fn one_node() {
                super::super::fixture::run(1, super::$overload);
            }

            #[test]
            #[ignore = "make test-overload"]
            fn three_nodes() {
                super::super::fixture::run(3, super::$overload);
            }
        }
    )*};
}

mod consumers;
mod fan_out;
mod fixture;
mod publishers;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const LARGE: usize = 15 * MIB;
