//! Tests run wider than the machine is, which suits those that wait. Clusters work, so they take
//! turns.

use std::sync::{Condvar, Mutex};

const AT_ONCE: usize = 2;

static RUNNING: Mutex<usize> = Mutex::new(0);
static ENDED: Condvar = Condvar::new();

pub struct Turn(());

impl Turn {
    pub fn wait() -> Self {
        let running = RUNNING.lock().expect("no holder panics");
        *ENDED.wait_while(running, |it| *it == AT_ONCE).expect("no holder panics") += 1;
        Self(())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *RUNNING.lock().expect("no holder panics") -= 1;
        ENDED.notify_one();
    }
}
