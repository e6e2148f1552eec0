//! `prevent_startup_if_node_was_reset`: a node that has had data does not serve without any.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use lebre_engine::catalog::Catalog;

/// RabbitMQ's name for the file.
const MARKER: &str = "node_initialized.marker";

pub struct ResetGuard {
    marker: PathBuf,
    /// Whether the marker was there before this start.
    pub was_initialised: bool,
}

impl ResetGuard {
    pub(crate) fn new(data_dir: &Path) -> Self {
        let marker = data_dir.join(MARKER);
        Self { was_initialised: marker.exists(), marker }
    }

    /// Call this once the node has all that its configuration gives it, so that a first start that
    /// fails earlier does not count as a reset.
    pub(crate) fn mark_initialised(&self) -> Result<()> {
        let created = File::create(&self.marker).and_then(|file| file.sync_all());
        created.with_context(|| format!("cannot write {}", self.marker.display()))
    }

    /// Fails if the node has been reset.
    pub(crate) fn check(&self, catalog: &Catalog) -> Result<()> {
        let marker = self.marker.display();
        ensure!(
            !self.was_initialised
                || (catalog.users().next().is_some() && catalog.vhost_count() > 0),
            "this node has been started before and now has no users or no vhosts, so its data may be lost, \
             and prevent_startup_if_node_was_reset is set. Restore a backup into an empty folder, or delete {marker} to start as it is"
        );
        Ok(())
    }
}
