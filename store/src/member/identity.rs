//! Whose folder this is, and how it becomes a member's.
//!
//! The identity is first written together with all that founding has yet to do. That one write
//! decides: before it the folder is as it was, and after it start-up finishes the job.

use std::path::Path;

use lebre_engine::data::records::{CatalogWrite, Name};
use serde::{Deserialize, Serialize};

use super::data::{self, Applied};
use super::{IDENTITY, LOG, Member, Shared};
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

impl Member {
    /// Writes `catalog`, and makes what the folder holds the state of `replicas` as of their
    /// `Applied`. Each has voted for the leader of that entry, and has purged its log up to it.
    pub fn found(
        &self,
        identity: Identity,
        replicas: Vec<(GroupId, u64, Applied)>,
        catalog: Vec<CatalogWrite>,
    ) -> Result<(), Error> {
        let _held = self.shared.founding.lock();
        if matches!(self.origin(), Origin::Member(_)) {
            return Err(Error::Failed("this node belongs to a cluster already".into()));
        }
        self.begin(identity, Founding { replicas, catalog })
    }

    /// Makes an empty folder a member's, with no replicas.
    pub fn enter(&self, identity: Identity) -> Result<(), Error> {
        let _held = self.shared.founding.lock();
        if self.origin() != Origin::Empty {
            return Err(Error::Failed("only an empty data folder can join a cluster".into()));
        }
        self.begin(identity, Founding::default())
    }

    fn begin(&self, identity: Identity, founding: Founding) -> Result<(), Error> {
        let identity_file = IdentityFile { identity, founding: Some(founding) };
        let begun = identity_file
            .save(&self.shared.path)
            .and_then(|()| self.shared.open_log(identity_file));
        begun.map_err(&*self.shared.report)
    }
}

impl Shared {
    /// Opens the log, after founding if that is still to do.
    pub(super) fn open_log(&self, mut identity_file: IdentityFile) -> Result<(), Error> {
        let log = match identity_file.founding.take() {
            Some(founding) => {
                let log = self.create_log(&founding)?;
                identity_file.save(&self.path)?;
                log
            }
            None => Log::open(&self.path.join(LOG), self.report.clone())?,
        };
        self.log.get_or_init(|| log);
        *self.origin.lock() = Origin::Member(identity_file.identity);
        Ok(())
    }

    fn create_log(&self, founding: &Founding) -> Result<Log, Error> {
        let log =
            Log::create(&self.path.join(LOG), self.limits.segment_bytes, self.report.clone())?;
        let mut staged = Staged::new(&self.database);
        founding.catalog.iter().for_each(|write| staged.add_catalog(write));
        for &(group, replica, ref applied) in &founding.replicas {
            data::put_applied(staged.durable(), group, replica, applied);
            let vote = Vote { term: applied.id.term, node: applied.id.node, is_committed: true };
            log.reset(group, Some(replica));
            log.vote(group, vote, || ())?;
            log.align(group, applied.id)?;
        }
        staged.write_unlogged()?;
        self.database.flush_durable()?;
        log.checkpoint(&[])?;
        Ok(log)
    }
}
