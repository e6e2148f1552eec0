//! The machine that a comparison runs on.

use std::io::{self, Write};
use std::path::Path;
use std::time::Instant;
use std::{fmt, thread};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

use crate::load::ceiling::refuse_memory_disk;
use crate::statistics::median;

const SYNCS: usize = 51;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hardware {
    pub cpu: String,
    pub cores: usize,
    pub memory_bytes: u64,
    pub system: String,
    /// The median time to append 4 KiB to a file in the data folder, and sync it.
    pub sync_us: f64,
}

impl Hardware {
    pub fn measure(data_dir: &Path) -> Result<Self> {
        refuse_memory_disk(data_dir)?;
        let kinds = RefreshKind::nothing()
            .with_cpu(CpuRefreshKind::nothing())
            .with_memory(MemoryRefreshKind::nothing().with_ram());
        let system = System::new_with_specifics(kinds);
        Ok(Self {
            cpu: system.cpus().first().map(|cpu| cpu.brand().to_owned()).unwrap_or_default(),
            cores: thread::available_parallelism()?.get(),
            memory_bytes: system.total_memory(),
            system: System::long_os_version().unwrap_or_default(),
            sync_us: time_syncs(data_dir)
                .with_context(|| format!("cannot write in {}", data_dir.display()))?,
        })
    }

    pub fn is_like(&self, other: &Self) -> bool {
        (&self.cpu, self.cores) == (&other.cpu, other.cores)
    }
}

fn time_syncs(folder: &Path) -> io::Result<f64> {
    let mut file = tempfile::tempfile_in(folder)?;
    let mut times = Vec::new();
    for _ in 0..SYNCS {
        let started = Instant::now();
        file.write_all(&[1; 4096])?;
        file.sync_data()?;
        times.push(started.elapsed().as_secs_f64() * 1e6);
    }
    Ok(median(times).unwrap_or_default().round())
}

impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cpu, cores, memory_bytes, system, sync_us } = self;
        let gibibytes = *memory_bytes as f64 / f64::from(1 << 30);
        write!(f, "{cores} cores of {cpu}, {gibibytes:.0} GiB, {system}, {sync_us} µs a sync")
    }
}
