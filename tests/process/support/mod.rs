//! What the tests of several folders share.

pub mod certificates;
pub mod cluster;
pub mod work_dir;

use std::env;

/// The number in an environment variable, if the variable is set.
pub fn setting(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}
