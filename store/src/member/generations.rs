//! The generation that this folder has reached with each other folder of its cluster, by that
//! folder's id. The file lies beside the log, so that it is copied, set aside and renewed with it.

use std::collections::BTreeMap;
use std::path::Path;

use super::{LOG, Member, damage};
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

impl Member {
    /// Reads the generations. What is returned is durable, even across a power cut.
    pub fn generations(&self) -> Result<BTreeMap<u64, u64>, Error> {
        let generations = load(&self.shared.path)?;
        if !generations.is_empty() {
            // A kill may have come between the file's rename and the sync of its folder.
            files::sync_folder(&self.shared.path.join(LOG))?;
        }
        Ok(generations)
    }

    /// After a failure the file is the old one or the new one, and the call may be repeated.
    pub fn save_generations(&self, generations: &BTreeMap<u64, u64>) -> Result<(), Error> {
        files::save(&self.shared.path.join(LOG), GENERATIONS, generations)
    }

    /// Makes the next opening treat the folder as damaged. The folder's history differs from the
    /// cluster's, so only an operator may delete it.
    pub fn mark_damaged(&self, cause: &str) -> Result<(), Error> {
        damage::keep(&self.shared.path)?;
        damage::mark(&self.shared.path, cause)
    }
}
