//! Blocks Raft's messages from and to a data folder that may have gone back in time.

use std::sync::atomic::{AtomicBool, Ordering};

use lebre_engine::data::records::Name;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::generations::{Generations, Order};
use super::heartbeat::Heartbeat;
use crate::encoding;
use crate::net::Mesh;
use crate::raft::Guard;
use crate::storage::{Disk, Origin};

pub struct Fence {
    mesh: Mesh,
    disk: Disk,
    /// These are never ahead of what is on disk.
    generations: Mutex<Generations>,
    /// A majority of the nodes has found this folder in step since the process started.
    is_checked: AtomicBool,
    /// Why this folder must be rebuilt.
    rebuild_reason: SetOnce<String>,
}

impl Fence {
    /// Blocks while it reads the stored generations.
    pub fn new(mesh: Mesh, disk: Disk) -> Result<Self, lebre_store::Error> {
        let generations = Mutex::new(Generations::restored(disk.generations()?));
        let is_checked = AtomicBool::new(false);
        Ok(Self { mesh, disk, generations, is_checked, rebuild_reason: SetOnce::new() })
    }

    pub fn generations(&self) -> Generations {
        self.generations.lock().clone()
    }

    /// Records a generation with another folder. The generation must be on disk already.
    pub fn set_generation(&self, folder: u64, reached: u64) {
        let mut generations = self.generations.lock();
        let generation = generations.with_mut(folder);
        assert!(reached >= generation.reached, "a generation never goes down");
        generation.reached = reached;
    }

    pub fn expedite(&self, folder: u64) {
        self.generations.lock().with_mut(folder).expedite();
    }

    /// Lets Raft's messages pass, because a majority has found this folder in step.
    pub fn open(&self) {
        self.is_checked.store(true, Ordering::Relaxed);
    }

    /// Waits until this folder must be rebuilt, and returns why.
    pub async fn rebuild_required(&self) -> String {
        self.rebuild_reason.wait().await.clone()
    }
}

impl Guard for Fence {
    /// Reads the heartbeat of the present link and remembers nothing of earlier links, because a
    /// machine that is resumed from a snapshot goes back in time without a restart.
    fn admits(&self, node: &Name) -> bool {
        let Origin::Member(identity) = self.disk.origin() else { return false };
        if !self.is_checked.load(Ordering::Relaxed) || self.rebuild_reason.initialized() {
            return false;
        }
        // The lock is taken first, so that neither side of the comparison is older than what the
        // other side has seen of it.
        let own = self.generations.lock();
        let heartbeat =
            self.mesh.heartbeat(node).and_then(|bytes| encoding::decode::<Heartbeat>(&bytes).ok());
        heartbeat.is_some_and(|heartbeat| {
            let theirs = heartbeat.generations.with(identity.folder);
            heartbeat.folder.id().is_some_and(|id| own.with(id).compare(theirs) == Order::InStep)
        })
    }

    fn require_rebuild(&self, cause: String) {
        let _ = self.rebuild_reason.set(cause);
    }
}
