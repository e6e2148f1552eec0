//! Limits how many clusters run at once. More tests run at once than the machine has cores, which
//! suits the tests that mostly wait, but a cluster keeps the cores busy.

use std::sync::{Condvar, Mutex};

const MAX_CLUSTERS: usize = 2;

static RUNNING: Mutex<usize> = Mutex::new(0);
static ENDED: Condvar = Condvar::new();

/// The right to run one cluster, given back on drop.
pub struct Permit(());

impl Permit {
    pub fn acquire() -> Self {
        let running = RUNNING.lock().expect("no holder panics");
        let running = ENDED.wait_while(running, |count| *count == MAX_CLUSTERS);
        *running.expect("no holder panics") += 1;
        Self(())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        *RUNNING.lock().expect("no holder panics") -= 1;
        ENDED.notify_one();
    }
}
