//! Failing as the C library's functions do.

use std::ffi::c_int;

use rustix::io::Result;

unsafe extern "C" {
    fn __errno_location() -> *mut c_int;
}

pub fn or_errno<T: From<i8>>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| {
        // SAFETY: `__errno_location` points to this thread's `errno`.
        unsafe { *__errno_location() = error.raw_os_error() };
        T::from(-1)
    })
}
