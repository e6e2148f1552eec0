//! Runs tasks on threads, and stops them all if one fails or nothing moves.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::tally::{Progress, Tally};
use super::{Observer, Plan};
use crate::client::Link;
use crate::error::{Error, Result, Stall};

const TICK: Duration = Duration::from_millis(100);

pub type Task<'a> = Box<dyn FnOnce() -> Result<()> + Send + 'a>;

pub struct Supervisor<'a> {
    pub plan: &'a Plan,
    pub tally: &'a Tally,
    /// Every socket that a task may wait on.
    pub links: Vec<Arc<Link>>,
    pub observer: Observer<'a>,
}

impl Supervisor<'_> {
    pub fn run(&mut self, tasks: Vec<Task<'_>>) -> Result<()> {
        self.links.iter().try_for_each(|link| link.set_timeouts(false))?;
        thread::scope(|scope| {
            let (sender, results) = mpsc::channel();
            for task in tasks {
                let sender = sender.clone();
                scope.spawn(move || sender.send(task()));
            }
            drop(sender);
            self.watch(&results).map_err(|first| {
                self.links.iter().for_each(|link| link.shut_down());
                // One thread can see a socket die before another has read the broker's reason.
                let mut later = results.iter().filter_map(Result::err);
                match (first, later.find(|error| matches!(error, Error::Closed { .. }))) {
                    (Error::Disconnected(_) | Error::Cancelled, Some(closed)) => closed,
                    (first, _) => first,
                }
            })
        })?;
        self.links.iter().try_for_each(|link| link.set_timeouts(true))
    }

    fn watch(&mut self, results: &Receiver<Result<()>>) -> Result<()> {
        let mut last_progress = self.tally.progress();
        let mut last_moved = Instant::now();
        loop {
            match results.recv_timeout(TICK) {
                Ok(result) => result?,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                Err(RecvTimeoutError::Timeout) => {}
            }
            let progress = self.tally.progress();
            if (self.observer)(progress) == ControlFlow::Break(()) {
                return Err(Error::Interrupted);
            }
            if progress != last_progress {
                last_progress = progress;
                last_moved = Instant::now();
            } else if last_moved.elapsed() >= self.plan.timeout {
                return Err(Error::Stalled(self.stall(progress)));
            }
        }
    }

    fn stall(&self, progress: Progress) -> Stall {
        let Plan { workload, stage, timeout, .. } = self.plan;
        let Progress { published, confirmed, delivered } = progress;
        let confirms_due = if workload.confirm_window.is_some() { published } else { 0 };
        let deliveries_due = match (stage.publishes(), stage.consumes()) {
            (_, false) => 0,
            (true, true) => published * workload.copies(),
            (false, true) => self.tally.total().unwrap_or_default(),
        };
        Stall {
            waited: *timeout,
            unconfirmed: confirms_due.saturating_sub(confirmed),
            undelivered: deliveries_due.saturating_sub(delivered),
            blocked_reason: self.links.iter().find_map(|link| link.blocked_reason().clone()),
        }
    }
}
