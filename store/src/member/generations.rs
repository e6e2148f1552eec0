//! The generation that this folder has reached with each other folder of its cluster, by that
//! folder's id. The file lies beside the log, so that it is copied, set aside and renewed with it.

use std::collections::BTreeMap;
use std::path::Path;

use super::LOG;
use crate::error::Error;
use crate::files::{self, failed};

const GENERATIONS: &str = "GENERATIONS";

pub fn load(folder: &Path) -> Result<BTreeMap<u64, u64>, Error> {
    let log = folder.join(LOG);
    if !log.join(GENERATIONS).try_exists().map_err(failed(&log))? {
        return Ok(BTreeMap::new());
    }
    files::load(&log, GENERATIONS)
}

/// Like [`load`], and what is returned is durable, even across a power cut.
pub fn load_synced(folder: &Path) -> Result<BTreeMap<u64, u64>, Error> {
    let generations = load(folder)?;
    if !generations.is_empty() {
        // A kill may have come between the file's rename and the sync of its folder.
        files::sync_folder(&folder.join(LOG))?;
    }
    Ok(generations)
}

pub fn save(folder: &Path, generations: &BTreeMap<u64, u64>) -> Result<(), Error> {
    files::save(&folder.join(LOG), GENERATIONS, generations)
}
