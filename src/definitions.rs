//! Imports definitions at start-up.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use lebre_broker::Node;
use lebre_engine::catalog::Command;
use sha2::{Digest, Sha256};

/// The global parameter in which RabbitMQ, too, remembers the last import.
const LAST_IMPORT: &str = "imported_definition_hash";

#[derive(Debug, PartialEq)]
pub struct Definitions {
    /// Files, and folders of them.
    pub paths: Vec<PathBuf>,
    pub skips_if_unchanged: bool,
}

impl Definitions {
    pub(crate) async fn import(&self, node: &Arc<Node>) -> Result<()> {
        let mut files = Vec::new();
        let mut digest = Sha256::new();
        for path in &self.paths {
            for path in files_in(path).with_context(|| format!("cannot read {}", path.display()))? {
                let text =
                    fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
                digest.update(&text);
                files.push((path, text));
            }
        }
        let json = format!("\"{:x}\"", digest.finalize());
        let last = node.catalog().global_parameter(LAST_IMPORT).map(|last| last.json.clone());
        if self.skips_if_unchanged && last.as_deref() == Some(&json) {
            tracing::info!("the definitions are unchanged, and are not imported again");
            return Ok(());
        }
        for (path, text) in files {
            tracing::info!(file = %path.display(), "importing definitions");
            let imported = lebre_mgmt_api::load_definitions(node, text).await;
            imported.with_context(|| format!("cannot import {}", path.display()))?;
        }
        let json = self.skips_if_unchanged.then(|| json.into());
        node.commit(Command::SetGlobalParameter { name: LAST_IMPORT.into(), json }).await?;
        Ok(())
    }
}

/// In the order of their names, without the hidden entries that editors and Kubernetes make.
fn files_in(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") && !entry.path().is_dir() {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}
