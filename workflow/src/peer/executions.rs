//! The calls that a peer is running. They outlast its connection for a while, so that a task which
//! comes back to the peer goes on where it is.

use std::collections::HashMap;
use std::num::NonZero;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Semaphore, watch};
use tokio_util::task::AbortOnDropHandle;

use super::Service;
use crate::{Call, Failure};

const LINGER: Duration = Duration::from_secs(30);

/// By key and attempt.
type Table = Mutex<HashMap<(String, u32), Weak<Execution>>>;

pub struct Executions {
    services: Vec<Arc<Service>>,
    concurrency: NonZero<usize>,
    turns: Arc<Semaphore>,
    table: Arc<Table>,
    lingering: Mutex<tokio::task::JoinSet<()>>,
}

#[derive(Clone)]
enum Stage {
    Waiting,
    Running,
    Done(Result<Value, Failure>),
}

/// The call is stopped when the last of these is dropped.
pub struct Execution {
    stage: watch::Sender<Stage>,
    id: (String, u32),
    table: Arc<Table>,
    _task: AbortOnDropHandle<()>,
}

impl Executions {
    pub fn new(services: Vec<Arc<Service>>, concurrency: NonZero<usize>) -> Self {
        let turns = Semaphore::new(concurrency.get().min(Semaphore::MAX_PERMITS)).into();
        Self { services, concurrency, turns, table: Arc::default(), lingering: Mutex::default() }
    }

    #[expect(clippy::cast_precision_loss, reason = "they are small")]
    pub fn load(&self) -> f64 {
        self.table.lock().len() as f64 / self.concurrency.get() as f64
    }

    /// Starts the call, unless this attempt at it is here already.
    pub fn join(&self, call: Call, role: Option<&str>) -> Result<Arc<Execution>, Failure> {
        let service = self
            .services
            .iter()
            .find(|it| it.role.as_deref() == role && it.description.is_named(&call.service))
            .cloned();
        let service = service.ok_or_else(|| {
            Failure::for_good(format_args!("this peer does not offer {:?}", call.service))
        })?;
        // The plan's word on the types is not this peer's own.
        crate::pins::check("the input", &call.input, service.description.inputs.iter().flatten())
            .map_err(Failure::for_good)?;
        let (id, mut table) = ((call.key.clone(), call.attempt), self.table.lock());
        if let Some(running) = table.get(&id).and_then(Weak::upgrade) {
            return Ok(running);
        }
        let (turns, stage) = (self.turns.clone(), watch::Sender::new(Stage::Waiting));
        let tell = stage.clone();
        let task = tokio::spawn(async move {
            let _turn = turns.acquire().await;
            if !leave_waiting(&tell, Stage::Running) {
                return;
            }
            let (timeout_ms, work) = (
                call.timeout_ms,
                AssertUnwindSafe(async { (service.handler)(call).await }).catch_unwind(),
            );
            let work =
                work.map(|it| it.unwrap_or_else(|_| Err(Failure::passing("the service panicked"))));
            tell.send_replace(Stage::Done(within(timeout_ms, work).await));
        });
        let execution = Arc::new(Execution {
            stage,
            id: id.clone(),
            table: self.table.clone(),
            _task: AbortOnDropHandle::new(task),
        });
        table.insert(id, Arc::downgrade(&execution));
        Ok(execution)
    }

    pub fn linger(&self, execution: Arc<Execution>) {
        // One that has not begun loses nothing, and may be another peer's by the time that it would.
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
    stage.send_if_modified(|it| matches!(it, Stage::Waiting).then(|| *it = next).is_some())
}

pub async fn within(
    timeout_ms: Option<u64>,
    work: impl Future<Output = Result<Value, Failure>>,
) -> Result<Value, Failure> {
    let Some(limit) = timeout_ms else { return work.await };
    tokio::time::timeout(Duration::from_millis(limit), work)
        .await
        .unwrap_or_else(|_| Err(Failure::overrun(limit)))
}

impl Execution {
    /// It fails, unless it has begun.
    pub fn withdraw(&self) {
        leave_waiting(&self.stage, Stage::Done(Err(Failure::for_good("it had not begun"))));
    }

    pub async fn begun(&self) {
        let _ = self.stage.subscribe().wait_for(|it| !matches!(it, Stage::Waiting)).await;
    }

    pub async fn output(&self) -> Result<Value, Failure> {
        let mut stage = self.stage.subscribe();
        match stage.wait_for(|it| matches!(it, Stage::Done(_))).await.as_deref() {
            Ok(Stage::Done(output)) => output.clone(),
            _ => Err(Failure::passing("the peer is stopping")),
        }
    }
}

impl Drop for Execution {
    fn drop(&mut self) {
        let mut table = self.table.lock();
        if table.get(&self.id).is_some_and(|it| it.strong_count() == 0) {
            table.remove(&self.id);
        }
    }
}
