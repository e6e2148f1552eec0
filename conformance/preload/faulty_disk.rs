//! A library that is preloaded into a broker, and gives its disk the faults of `src/disk`. A fault
//! holds while the file that its environment variable names exists.

// Taking the place of the C library's functions needs their names and pointers.
#![allow(unsafe_code)]

mod errno;
#[path = "../src/disk/shadow.rs"]
mod shadow;

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::Path;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;
use std::{env, slice, thread};

use rustix::fs::FileType;
use rustix::io::{Errno, Result};

use self::errno::or_errno;
use self::shadow::Shadow;

static SHADOW: LazyLock<Option<Mutex<Shadow>>> =
    LazyLock::new(|| env::var_os("DISK_SHADOW").map(|folder| Shadow::new(folder.into()).into()));

fn is_on(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|switch| Path::new(&switch).exists())
}

/// `for_real` must be one of rustix's raw system calls, which do not pass through this library
/// again.
fn sync(file: BorrowedFd, for_real: impl FnOnce() -> Result<()>) -> Result<()> {
    while is_on("DISK_Stalled") {
        thread::sleep(Duration::from_millis(10));
    }
    if is_on("DISK_Unsynced") {
        return Ok(());
    }
    if is_on("DISK_FailingSyncs") {
        return Err(Errno::IO);
    }
    if is_on("DISK_Full") {
        return Err(Errno::NOSPC);
    }
    let Some(shadow) = &*SHADOW else { return for_real() };
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    shadow.lock().expect("nothing panics").record(path.as_ref()).expect("the shadow is written");
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn fsync(file: BorrowedFd) -> c_int {
    or_errno(sync(file, || rustix::fs::fsync(file)).map(|()| 0))
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(file: BorrowedFd) -> c_int {
    or_errno(sync(file, || rustix::fs::fdatasync(file)).map(|()| 0))
}

/// A write that fails leaves half of its bytes behind.
#[unsafe(no_mangle)]
unsafe extern "C" fn write(file: BorrowedFd, start: *const u8, count: usize) -> isize {
    // SAFETY: the caller of `write` promises as much.
    let bytes = if count == 0 { &[] } else { unsafe { slice::from_raw_parts(start, count) } };
    let is_data = || {
        let is_file = |mode| FileType::from_raw_mode(mode) == FileType::RegularFile;
        file.as_raw_fd() > 2 && rustix::fs::fstat(file).is_ok_and(|stat| is_file(stat.st_mode))
    };
    let faults = [("DISK_FailingWrites", Errno::IO), ("DISK_Full", Errno::NOSPC)];
    or_errno(match faults.into_iter().find(|(variable, _)| is_on(variable) && is_data()) {
        Some((_, error)) => rustix::io::write(file, &bytes[..count / 2]).and(Err(error)),
        None => rustix::io::write(file, bytes).map(usize::cast_signed),
    })
}
