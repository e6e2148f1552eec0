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
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;
use std::{env, slice, thread};

use rustix::fs::FileType;
use rustix::io::{Errno, Result};
use rustix::process::{Signal, getpid, kill_process};

use self::errno::or_errno;
use self::shadow::Shadow;

static SHADOW: LazyLock<Option<Mutex<Shadow>>> =
    LazyLock::new(|| env::var_os("DISK_SHADOW").map(|folder| Shadow::new(folder.into()).into()));

static SYNCS: AtomicU32 = AtomicU32::new(0);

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
    let count = SYNCS.fetch_add(1, Ordering::Relaxed);
    if env::var("DISK_LAST_SYNC").is_ok_and(|last| last == count.to_string()) {
        kill_process(getpid(), Signal::KILL)?;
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

#[unsafe(no_mangle)]
unsafe extern "C" fn write(file: BorrowedFd, start: *const u8, count: usize) -> isize {
    // SAFETY: the caller of `write` promises as much.
    unsafe { write_or_fail(file, start, count, |bytes| rustix::io::write(file, bytes)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pwrite64(file: BorrowedFd, start: *const u8, count: usize, at: u64) -> isize {
    // SAFETY: the caller of `pwrite64` promises as much.
    unsafe { write_or_fail(file, start, count, |bytes| rustix::io::pwrite(file, bytes, at)) }
}

/// A write that fails leaves half of its bytes behind. `start` must point to `count` bytes.
unsafe fn write_or_fail(
    file: BorrowedFd,
    start: *const u8,
    count: usize,
    for_real: impl FnOnce(&[u8]) -> Result<usize>,
) -> isize {
    // SAFETY: the caller promises as much.
    let bytes = if count == 0 { &[] } else { unsafe { slice::from_raw_parts(start, count) } };
    let is_data = || {
        let is_file = |mode| FileType::from_raw_mode(mode) == FileType::RegularFile;
        file.as_raw_fd() > 2 && rustix::fs::fstat(file).is_ok_and(|stat| is_file(stat.st_mode))
    };
    let faults = [("DISK_FailingWrites", Errno::IO), ("DISK_Full", Errno::NOSPC)];
    or_errno(match faults.into_iter().find(|(variable, _)| is_on(variable) && is_data()) {
        Some((_, error)) => {
            // A direct write of an odd size is refused, and then leaves nothing.
            let _ = for_real(&bytes[..count / 2]);
            Err(error)
        }
        None => for_real(bytes).map(usize::cast_signed),
    })
}
