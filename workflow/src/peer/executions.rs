//! The calls that a peer is running. They outlast its connection for a while, so that a task which
//! comes back to the peer goes on where it is.

use std::collections::HashMap;
use std::convert::Infallible;
use std::num::NonZero;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Semaphore, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{Service, step};
use crate::{Call, Failure};

const LINGER: Duration = Duration::from_secs(30);

/// A run that has seen this many peers go is given a peer to itself, so that if the run is what
/// kills them, it takes no other run along.
pub const SUSPECT_CRASHES: u32 = 2;
const IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// The executions, by idempotency key and attempt.
type Table = Mutex<HashMap<(String, u32), Weak<Execution>>>;

pub struct Executions {
    services: Vec<Arc<Service>>,
    concurrency: NonZero<usize>,
    permits: Arc<Semaphore>,
    table: Arc<Table>,
    lingering: Mutex<tokio::task::JoinSet<()>>,
}

/// How an attempt's past changes the way in which its call is made.
#[derive(Default)]
pub struct CallOptions {
    pub lost_attempts: u32,
    pub crashes: u32,
    /// Once the call has its permit, it waits until the sender of this channel has been dropped.
    pub gate: Option<oneshot::Receiver<Infallible>>,
}

#[derive(Clone)]
enum Stage {
    Waiting,
    Running,
    Done(Result<Value, Failure>),
}

/// The call is stopped when the last reference to this is dropped.
pub struct Execution {
    stage: watch::Sender<Stage>,
    id: (String, u32),
    table: Arc<Table>,
    _task: AbortOnDropHandle<()>,
}

impl Executions {
    pub fn new(services: Vec<Arc<Service>>, concurrency: NonZero<usize>) -> Self {
        let permits = Semaphore::new(concurrency.get().min(Semaphore::MAX_PERMITS)).into();
        Self { services, concurrency, permits, table: Arc::default(), lingering: Mutex::default() }
    }

    #[expect(clippy::cast_precision_loss, reason = "they are small")]
    pub fn load(&self) -> f64 {
        self.table.lock().len() as f64 / self.concurrency.get() as f64
    }

    /// No further call begins. Returns once those that have begun are reported.
    pub async fn finish(&self) {
        self.permits.close();
        let has_begun =
            |execution: &Arc<Execution>| !matches!(*execution.stage.borrow(), Stage::Waiting);
        loop {
            // Dropping the last reference to an execution locks the table.
            let all: Vec<_> = self.table.lock().values().filter_map(Weak::upgrade).collect();
            if !all.iter().any(has_begun) {
                return;
            }
            drop(all);
            tokio::time::sleep(IDLE_CHECK_INTERVAL).await;
        }
    }

    pub fn is_finishing(&self) -> bool {
        self.permits.is_closed()
    }

    /// Starts the call, unless it is here already from before a lost connection. Also returns
    /// whether it was here.
    pub fn join(
        &self,
        call: Call,
        role: Option<&str>,
        CallOptions { lost_attempts, crashes, gate }: CallOptions,
    ) -> Result<(Arc<Execution>, bool), Failure> {
        let service = self
            .services
            .iter()
            .find(|service| {
                service.role.as_deref() == role && service.description.is_named(&call.service)
            })
            .cloned();
        let service = service.ok_or_else(|| {
            Failure::for_good(format_args!("this peer does not offer \"{}\"", call.service))
        })?;
        // The input is checked again, since the plan's types may differ from those of this peer's
        // service.
        let is_partial = call.undoes.as_ref().is_some_and(|undoes| undoes.is_outcome_unknown);
        step::check_input(&call.input, service.description.inputs.iter().flatten(), is_partial)?;
        let id = (call.key.clone(), call.attempt - lost_attempts);
        let mut table = self.table.lock();
        if let Some(running) = table.get(&id).and_then(Weak::upgrade) {
            return Ok((running, true));
        }
        let permits = self.permits.clone();
        let stage = watch::Sender::new(Stage::Waiting);
        let sender = stage.clone();
        let permit_count = if crashes < SUSPECT_CRASHES { 1 } else { self.concurrency.get() };
        let task = tokio::spawn(async move {
            let permit_count = permit_count.try_into().unwrap_or(u32::MAX);
            let Ok(_permits) = permits.acquire_many(permit_count).await else { return };
            if !leave_waiting(&sender, Stage::Running) {
                return;
            }
            OptionFuture::from(gate).await;
            let timeout_ms = call.timeout_ms;
            let work = AssertUnwindSafe(async { (service.handler)(call).await }).catch_unwind();
            let work = work.map(|caught| {
                caught.unwrap_or_else(|_| {
                    Err(Failure::passing("the service panicked").with_unknown_outcome())
                })
            });
            sender.send_replace(Stage::Done(within(timeout_ms, work).await));
        });
        let execution = Arc::new(Execution {
            stage,
            id: id.clone(),
            table: self.table.clone(),
            _task: AbortOnDropHandle::new(task),
        });
        table.insert(id, Arc::downgrade(&execution));
        Ok((execution, false))
    }

    pub fn linger(&self, execution: Arc<Execution>) {
        // A call that has not begun is not kept: it loses nothing, and may be another peer's by the
        // time that it would begin.
        if !matches!(*execution.stage.borrow(), Stage::Waiting)
            && tokio::runtime::Handle::try_current().is_ok()
        {
            let mut lingering = self.lingering.lock();
            while lingering.try_join_next().is_some() {}
            lingering.spawn(tokio::time::sleep(LINGER).map(|()| drop(execution)));
        }
    }
}

fn leave_waiting(stage: &watch::Sender<Stage>, next: Stage) -> bool {
    stage.send_if_modified(|stage| matches!(stage, Stage::Waiting).then(|| *stage = next).is_some())
}

async fn within(
    timeout_ms: Option<u64>,
    work: impl Future<Output = Result<Value, Failure>>,
) -> Result<Value, Failure> {
    let Some(limit) = timeout_ms else { return work.await };
    tokio::time::timeout(Duration::from_millis(limit), work)
        .await
        .unwrap_or_else(|_| Err(Failure::overrun(limit)))
}

impl Execution {
    /// Fails the call unless it has begun, and returns whether it did so.
    pub fn withdraw(&self) -> bool {
        leave_waiting(&self.stage, Stage::Done(Err(Failure::withdrawn())))
    }

    pub async fn begun(&self) {
        let _ = self.stage.subscribe().wait_for(|stage| !matches!(stage, Stage::Waiting)).await;
    }

    pub async fn output(&self) -> Result<Value, Failure> {
        let mut stage = self.stage.subscribe();
        match stage.wait_for(|stage| matches!(stage, Stage::Done(_))).await.as_deref() {
            Ok(Stage::Done(output)) => output.clone(),
            _ => Err(Failure::passing("the peer is stopping")),
        }
    }
}

impl Drop for Execution {
    fn drop(&mut self) {
        let mut table = self.table.lock();
        if table.get(&self.id).is_some_and(|execution| execution.strong_count() == 0) {
            table.remove(&self.id);
        }
    }
}
