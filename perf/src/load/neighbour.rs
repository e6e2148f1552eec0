//! Keeps one workload running while another is measured.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use super::{Limit, Plan, Progress, Workload};
use crate::error::{Error, Result};

/// How long the neighbour runs alone first, so that its queue is as full as it will be.
const HEAD_START: Duration = Duration::from_millis(500);

/// Does `work` while `neighbour` runs on the plan's broker. Also gives the neighbour's publish rate.
pub fn beside<T>(
    plan: &Plan,
    neighbour: Workload,
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, f64)> {
    let plan = Plan { workload: neighbour, limit: Limit::Time(Duration::MAX), ..plan.clone() };
    let is_done = &AtomicBool::new(false);
    let (under_way, has_begun) = mpsc::channel();
    thread::scope(|scope| {
        let neighbour = scope.spawn(move || {
            let mut first = None;
            let mut rate = 0.0;
            let result = super::run(&plan, &mut |Progress { published, .. }| {
                let (started, before) = *first.get_or_insert((Instant::now(), published));
                rate = (published - before) as f64 / started.elapsed().as_secs_f64();
                if is_done.load(Ordering::Relaxed) {
                    return ControlFlow::Break(());
                }
                if started.elapsed() >= HEAD_START {
                    let _ = under_way.send(());
                }
                ControlFlow::Continue(())
            });
            match result {
                Ok(_) | Err(Error::Interrupted) => Ok(rate),
                Err(error) => Err(error),
            }
        });
        let result = has_begun.recv().map_err(|_| Error::Interrupted).and_then(|()| work());
        is_done.store(true, Ordering::Relaxed);
        let rate = neighbour.join().expect("a run does not panic")?;
        Ok((result?, rate))
    })
}
