//! Preloaded into a broker, this holds every sync for as long as the file `STALL_WHILE` exists.

// Taking the place of the C library's functions needs their names.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::Duration;
use std::{env, thread};

/// `sync` is a system call of rustix's own, which does not come back here through the C library.
fn hold(sync: impl FnOnce() -> rustix::io::Result<()>) -> c_int {
    let switch = env::var_os("STALL_WHILE").unwrap_or_default();
    while Path::new(&switch).exists() {
        thread::sleep(Duration::from_millis(10));
    }
    sync().map_or(-1, |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn fsync(file: BorrowedFd) -> c_int {
    hold(|| rustix::fs::fsync(file))
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(file: BorrowedFd) -> c_int {
    hold(|| rustix::fs::fdatasync(file))
}
