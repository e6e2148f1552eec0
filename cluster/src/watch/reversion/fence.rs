//! Keeps Raft's messages from and to a data folder that may have gone back in time.

use std::sync::atomic::{AtomicBool, Ordering};

use lebre_store::catalog::Name;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::generations::{Generations, Order};
use crate::net::{self, Guard, Mesh};
use crate::pulse::Pulse;
use crate::storage::{Disk, Origin};

pub struct Fence {
    mesh: Mesh,
    disk: Disk,
    /// Never ahead of the disk.
    pub(super) generations: Mutex<Generations>,
    /// A majority of the nodes has found this folder in step since the process started.
    pub(super) is_checked: AtomicBool,
    /// Why this folder must be rebuilt.
    pub(super) verdict: SetOnce<String>,
}

impl Fence {
    /// Blocks.
    pub fn new(mesh: Mesh, disk: Disk) -> Result<Self, lebre_store::Error> {
        let generations = Mutex::new(Generations::restored(disk.generations()?));
        let is_checked = AtomicBool::new(false);
        Ok(Self { mesh, disk, generations, is_checked, verdict: SetOnce::new() })
    }

    pub fn generations(&self) -> Generations {
        self.generations.lock().clone()
    }
}

impl Guard for Fence {
    /// This reads the pulse of the present link, and remembers nothing of earlier ones: a machine
    /// that is resumed from a snapshot goes back in time without a restart.
    fn admits(&self, node: &Name) -> bool {
        let Origin::Member(identity) = self.disk.origin() else { return false };
        if !self.is_checked.load(Ordering::Relaxed) || self.verdict.initialized() {
            return false;
        }
        // Locked first, so that neither side of the comparison is older than the other knows.
        let own = self.generations.lock();
        let pulse = self.mesh.pulse(node).and_then(|bytes| net::decode::<Pulse>(&bytes).ok());
        pulse.is_some_and(|pulse| {
            let theirs = pulse.generations.with(identity.folder);
            pulse.folder.id().is_some_and(|id| own.with(id).compare(theirs) == Order::InStep)
        })
    }

    fn condemn(&self, cause: String) {
        let _ = self.verdict.set(cause);
    }
}
