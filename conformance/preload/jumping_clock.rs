//! Preloaded into a broker, this moves the system's clock by the seconds in the file `CLOCK_JUMP`,
//! and gives the machine the boot id in the file `CLOCK_BOOT`. `src/clock.rs` sets both.

// Taking the place of the C library's functions needs their names and pointers.
#![allow(unsafe_code)]

mod errno;

use std::ffi::{CStr, c_char, c_int};
use std::os::fd::IntoRawFd;
use std::{env, fs};

use rustix::fs::{Mode, OFlags};
use rustix::time::{ClockId, Timespec};

use self::errno::or_errno;

const REALTIME: [c_int; 2] = [0, 5];
const BOOT_ID: &CStr = c"/proc/sys/kernel/random/boot_id";

#[unsafe(no_mangle)]
extern "C" fn clock_gettime(clock: c_int, time: &mut Timespec) -> c_int {
    let Ok(id) = ClockId::try_from(clock) else { return -1 };
    *time = rustix::time::clock_gettime(id);
    let jump = || fs::read_to_string(env::var_os("CLOCK_JUMP")?).ok()?.trim().parse::<i64>().ok();
    time.tv_sec += REALTIME.contains(&clock).then(jump).flatten().unwrap_or(0);
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open64(path: *const c_char, flags: u32, mode: u32) -> c_int {
    // SAFETY: the caller of `open64` passes a C string.
    let path = unsafe { CStr::from_ptr(path) };
    let flags = OFlags::from_bits_retain(flags);
    let mode = Mode::from_bits_truncate(mode);
    let file = match (path == BOOT_ID).then(|| env::var_os("CLOCK_BOOT")).flatten() {
        Some(stand_in) => rustix::fs::open(stand_in, flags, mode),
        None => rustix::fs::open(path, flags, mode),
    };
    or_errno(file.map(IntoRawFd::into_raw_fd))
}
