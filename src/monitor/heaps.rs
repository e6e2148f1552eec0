//! Giving freed memory back to the system. What an allocator keeps counts towards the memory alarm,
//! which would then never end.
//!
//! lebre allocates with mimalloc, and RocksDB with the C library. Left alone, glibc kept 60 MiB for
//! each of RocksDB's threads after a burst of large messages.

// glibc's two calls have no safe wrapper.
#![allow(unsafe_code)]

/// Allocations above this size are mapped on their own. It exceeds the blocks of RocksDB's memory
/// tables, which are best reused.
#[cfg(target_env = "gnu")]
const LARGE_BYTES: i32 = 2 << 20;

/// Has large values freed at once. Fixing one threshold stops glibc from raising either.
///
/// It also gives all threads one arena, so it must come before they start. `malloc_trim` frees the
/// top of the first arena only, and each other one would keep up to the trim threshold for good.
pub fn tune_heaps() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` takes no pointers, and locks what it changes.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, LARGE_BYTES);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 16 * LARGE_BYTES);
    }
}

/// Makes both allocators return their free pages. They do that by themselves only while they are
/// being used, and an alarm leaves them idle.
pub fn release() {
    mimalloc::collect(true);
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` takes no pointers, and locks what it changes.
    unsafe {
        libc::malloc_trim(0);
    }
}
