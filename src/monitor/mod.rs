//! Measures memory, disk and open files, so that the node can raise and clear its alarms.

mod cgroup;
mod heaps;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

pub use heaps::tune_heaps;
use lebre_engine::status::{Alarms, Resources};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sysinfo::{MemoryRefreshKind, Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

/// A rate that publishers cannot exceed in filling memory or a disk.
const FILL_BYTES_PER_MS: u64 = 2_000_000;
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const ALARM_PAUSE: Duration = Duration::from_millis(200);
/// How often open files and the memory limit are read. Counting files takes time for each, and a
/// container is seldom resized.
const LIMITS_INTERVAL: Duration = Duration::from_secs(2);
/// How often free pages are returned without an alarm. They lie scattered among those in use, and
/// the allocators keep more of them by the hour.
const RELEASE_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Threshold {
    Bytes(u64),
    /// A multiple of the memory that the process may have.
    Relative(f64),
    /// The space that the store needs while consumers drain the queues: for its log, a flush and a
    /// compaction.
    DiskReserve,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Thresholds {
    pub memory_used: Threshold,
    pub disk_free: Threshold,
    /// Overrides the measured memory of the machine or container.
    pub total_memory_bytes: Option<u64>,
}

/// Measures the resources until it is dropped.
pub struct Monitor(Sender<Thresholds>);

impl Monitor {
    /// Reports once before it returns, so that no client gets ahead of an alarm.
    pub fn start(
        data_dir: &Path,
        thresholds: Thresholds,
        report: impl Fn(Resources) + Send + 'static,
    ) -> io::Result<Self> {
        let mut gauges = Gauges::new(data_dir, thresholds);
        let mut resources = gauges.read();
        gauges.announce(&resources);
        log_alarms(Alarms::default(), &resources);
        report(resources);
        let (sender, changes) = mpsc::channel();
        // The monitor has its own thread, so that a busy runtime cannot delay it, and a slow disk
        // cannot delay the runtime.
        std::thread::Builder::new().name("monitor".into()).spawn(move || {
            loop {
                let alarms = resources.alarms();
                match changes.recv_timeout(pause(&resources)) {
                    Ok(thresholds) => {
                        gauges.thresholds = thresholds;
                        resources = gauges.read();
                        gauges.announce(&resources);
                    }
                    Err(RecvTimeoutError::Timeout) => resources = gauges.read(),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
                report(resources);
                log_alarms(alarms, &resources);
            }
        })?;
        Ok(Self(sender))
    }

    pub fn set(&self, thresholds: Thresholds) {
        let _ = self.0.send(thresholds);
    }
}

/// Each connection is a file, and the usual soft limit of 1,024 is only there for `select`.
pub fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

fn log_alarms(before: Alarms, resources: &Resources) {
    let Resources { memory_used, memory_limit, disk_free, disk_free_limit, .. } = *resources;
    let now = resources.alarms();
    let state = |is_on| if is_on { "is on: publishers are blocked" } else { "has cleared" };
    if now.memory != before.memory {
        tracing::warn!(memory_used, memory_limit, "the memory alarm {}", state(now.memory));
    }
    if now.disk != before.disk {
        tracing::warn!(disk_free, disk_free_limit, "the disk alarm {}", state(now.disk));
    }
}

/// The resident pages of the program and its libraries. They do not count towards the alarm, since
/// the kernel takes them back when it needs to, and blocking publishers frees none of them.
fn mapped_file_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.split_once("RssFile:")?.1.split_whitespace().next()?;
    Some(kib.parse::<u64>().ok()? * 1024)
}

/// Returns the time until the next reading, which is no longer than it could take to reach the
/// nearer limit.
fn pause(resources: &Resources) -> Duration {
    let memory = resources.memory_limit.checked_sub(resources.memory_used);
    let disk = resources.disk_free.checked_sub(resources.disk_free_limit);
    memory.min(disk).map_or(ALARM_PAUSE, |headroom| {
        Duration::from_millis(headroom / FILL_BYTES_PER_MS).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    })
}

struct Gauges {
    data_dir: PathBuf,
    thresholds: Thresholds,
    system: System,
    next_limits_reading: Instant,
    next_release: Instant,
    total_memory: u64,
    open_files: u64,
    /// These keep their last values while a reading fails, as it does when no file can be opened.
    memory_used: u64,
    disk_free: u64,
    disk_size: u64,
}

impl Gauges {
    fn new(data_dir: &Path, thresholds: Thresholds) -> Self {
        Self {
            data_dir: data_dir.to_owned(),
            thresholds,
            system: System::new(),
            next_limits_reading: Instant::now(),
            next_release: Instant::now() + RELEASE_INTERVAL,
            total_memory: 0,
            open_files: 0,
            memory_used: 0,
            disk_free: 0,
            disk_size: 0,
        }
    }

    fn read(&mut self) -> Resources {
        self.measure_memory();
        if self.next_limits_reading <= Instant::now() {
            self.read_limits();
        }
        let total = self.total_memory();
        // A watermark above the container's limit would never be reached.
        let memory_limit = self.thresholds.memory_used.bytes(total, self.disk_size).min(total);
        if self.memory_used > memory_limit || self.next_release <= Instant::now() {
            self.next_release = Instant::now() + RELEASE_INTERVAL;
            heaps::release();
            self.measure_memory();
        }
        if let Ok(disk) = rustix::fs::statvfs(&self.data_dir) {
            self.disk_free = disk.f_bavail.saturating_mul(disk.f_frsize);
            self.disk_size = disk.f_blocks.saturating_mul(disk.f_frsize);
        }
        Resources {
            memory_used: self.memory_used,
            memory_limit,
            disk_free: self.disk_free,
            disk_free_limit: self.thresholds.disk_free.bytes(total, self.disk_size),
            open_files: self.open_files,
            max_files: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
        }
    }

    fn measure_memory(&mut self) {
        let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
        let only_self = ProcessesToUpdate::Some(&[own_id()]);
        self.system.refresh_processes_specifics(only_self, false, memory);
        let resident = self.system.process(own_id()).map(Process::memory);
        let own = resident.map(|bytes| bytes.saturating_sub(mapped_file_bytes().unwrap_or(0)));
        self.memory_used = own.unwrap_or(self.memory_used);
    }

    fn read_limits(&mut self) {
        self.next_limits_reading = Instant::now() + LIMITS_INTERVAL;
        let open_files = self.system.process(own_id()).and_then(Process::open_files);
        if open_files.is_none() && self.total_memory > 0 {
            // No file can be opened, so the cgroup's limits could not be read either, and would
            // seem to have been lifted.
            return;
        }
        self.open_files = open_files.unwrap_or(0) as u64;
        self.system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let machine = Some(self.system.total_memory()).filter(|total| *total > 0);
        self.total_memory =
            machine.into_iter().chain(cgroup::memory_limit()).min().unwrap_or(u64::MAX);
    }

    fn total_memory(&self) -> u64 {
        self.thresholds.total_memory_bytes.unwrap_or(self.total_memory)
    }

    fn announce(&self, resources: &Resources) {
        let Resources { memory_limit, disk_free_limit, max_files, .. } = *resources;
        let total_memory = self.total_memory();
        tracing::info!(total_memory, memory_limit, disk_free_limit, max_files, "resource limits");
    }
}

fn own_id() -> Pid {
    Pid::from_u32(std::process::id())
}

impl Threshold {
    #[expect(clippy::cast_possible_truncation, clippy::cast_precision_loss, clippy::cast_sign_loss)]
    fn bytes(self, total_memory: u64, disk_size: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::DiskReserve => (disk_size / 4).min(1_000_000_000),
            Self::Relative(factor) => (total_memory as f64 * factor) as u64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checks_come_sooner_as_either_limit_nears() {
        const MB: u64 = 1_000_000;
        let pause_ms = |memory_used, disk_free| {
            let memory_limit = 8000 * MB;
            let disk_free_limit = 50 * MB;
            let rest = Resources::default();
            pause(&Resources { memory_used, memory_limit, disk_free, disk_free_limit, ..rest })
                .as_millis()
        };
        assert_eq!(pause_ms(0, 90_000 * MB), 1000);
        assert_eq!(pause_ms(7000 * MB, 90_000 * MB), 500);
        assert_eq!(pause_ms(7000 * MB, 250 * MB), 100);
        assert_eq!(pause_ms(7999 * MB, 250 * MB), 20);
        assert_eq!(pause_ms(0, 49 * MB), 200);
    }
}
