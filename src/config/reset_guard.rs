//! `prevent_startup_if_node_was_reset`: a node that has had data does not serve without any.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use lebre_broker::catalog::Catalog;

/// RabbitMQ's name for the file.
const MARKER: &str = "node_initialized.marker";

pub struct ResetGuard {
    marker: PathBuf,
    /// Whether the marker was there before this start.
    pub was_initialised: bool,
}

impl ResetGuard {
    pub fn new(data_dir: &Path) -> Self {
        let marker = data_dir.join(MARKER);
        Self { was_initialised: marker.exists(), marker }
    }

    /// Fails if the node has been reset. At the first start, it writes the marker.
    pub fn check(&self, catalog: &Catalog) -> Result<()> {
        let marker = self.marker.display();
        if !self.was_initialised {
            let created = File::create(&self.marker).and_then(|file| file.sync_all());
            return created.with_context(|| format!("cannot write {marker}"));
        }
        ensure!(
            catalog.users().next().is_some() && catalog.vhost_count() > 0,
            "this node has been started before and now has no users or no vhosts, so its data may be lost, \
             and prevent_startup_if_node_was_reset is set. Restore a backup, or delete {marker} to start as it is"
        );
        Ok(())
    }
}
