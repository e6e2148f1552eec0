//! A copy of a node's folder, as a snapshot of its machine would hold it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

fn place(data: &Path) -> PathBuf {
    data.with_extension("copy")
}

/// Copies the folder of a node that is not writing. To save time, the copy leaves out damaged data
/// that the node has set aside.
pub fn take(data: &Path) -> Result<()> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(data)? {
        let entry = entry?;
        if !entry.file_name().to_string_lossy().starts_with("damaged-") {
            paths.push(entry.path());
        }
    }
    fs::create_dir(place(data))?;
    let status = Command::new("cp").arg("-a").args(paths).arg(place(data)).status()?;
    ensure!(status.success(), "cannot copy {}", data.display());
    Ok(())
}

/// The node must not be running.
pub fn put_back(data: &Path) -> Result<()> {
    fs::remove_dir_all(data)?;
    Ok(fs::rename(place(data), data)?)
}
