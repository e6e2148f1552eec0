//! Whose folder this is, and how it becomes a member's.
//!
//! The identity is first written together with all that founding has yet to do. That one write
//! decides: before it the folder is as it was, and after it start-up finishes the job.

use std::path::Path;

use lebre_engine::data::records::{CatalogWrite, Name};
use serde::{Deserialize, Serialize};

use super::{IDENTITY, LOG, Shared};
use crate::database::applied::{self, Applied};
use crate::database::staging::Staged;
use crate::error::Error;
use crate::files;
use crate::log::{GroupId, Log, Vote};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub cluster: u64,
    pub node: Name,
    /// Tells this folder from any other that the node has had.
    pub folder: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Empty,
    /// The folder has a single node's catalog.
    Standalone,
    Member(Identity),
}

#[derive(Serialize, Deserialize)]
pub struct IdentityFile {
    pub identity: Identity,
    pub founding: Option<Founding>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Founding {
    pub replicas: Vec<(GroupId, u64, Applied)>,
    pub catalog: Vec<CatalogWrite>,
}

impl IdentityFile {
    pub fn load(folder: &Path) -> Result<Self, Error> {
        files::load(folder, IDENTITY)
    }

    pub fn save(&self, folder: &Path) -> Result<(), Error> {
        files::save(folder, IDENTITY, self)
    }
}

/// Opens the log, after founding if that is still to do.
pub(super) fn open_log(shared: &Shared, mut identity_file: IdentityFile) -> Result<(), Error> {
    let log = match identity_file.founding.take() {
        Some(founding) => {
            let log = create_log(shared, &founding)?;
            identity_file.save(&shared.path)?;
            log
        }
        None => Log::open(&shared.path.join(LOG), shared.storage.report.clone())?,
    };
    shared.storage.log.get_or_init(|| log);
    *shared.origin.lock() = Origin::Member(identity_file.identity);
    Ok(())
}

fn create_log(shared: &Shared, founding: &Founding) -> Result<Log, Error> {
    let log = Log::create(
        &shared.path.join(LOG),
        shared.storage.limits.segment_bytes,
        shared.storage.report.clone(),
    )?;
    let mut staged = Staged::new(&shared.storage.database);
    founding.catalog.iter().for_each(|write| staged.add_catalog(write));
    for &(group, replica, ref applied) in &founding.replicas {
        applied::put(staged.durable(), group, replica, applied);
        let vote = Vote { term: applied.id.term, node: applied.id.node, is_committed: true };
        log.reset(group, Some(replica));
        log.vote(group, vote, || ())?;
        log.align(group, applied.id)?;
    }
    staged.write()?;
    shared.storage.database.flush_durable()?;
    log.checkpoint()?;
    Ok(log)
}

pub(super) fn begin(shared: &Shared, identity: Identity, founding: Founding) -> Result<(), Error> {
    let identity_file = IdentityFile { identity, founding: Some(founding) };
    let begun = identity_file.save(&shared.path).and_then(|()| open_log(shared, identity_file));
    begun.map_err(&*shared.storage.report)
}
