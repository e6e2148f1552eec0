//! The limit on open files. The store stops the broker if it cannot open one, so a part is kept from
//! all that applications can cause to be opened.

use std::os::fd::AsRawFd;

use rustix::process::{Resource, getrlimit};

/// Whether a file or socket that has just been opened takes from the store's part. The lowest free
/// number is given out, so a high one means that few are left.
pub fn is_in_reserve(descriptor: &impl AsRawFd) -> bool {
    let all = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    u64::from(descriptor.as_raw_fd().unsigned_abs()) >= all - (all / 4).min(4096)
}
