//! One node's agent, for one attempt. It knows its node and the edges that leave it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::executions::{Execution, within};
use super::{Session, step};
use crate::instance::{Run, RunId};
use crate::mail::{Answer, Mail};
use crate::{
    Address, Call, Edge, Ending, Error, Event, Failure, Instance, Node, Object, Task, now,
};

/// A task that takes longer says that it has begun.
const QUICK: Duration = Duration::from_millis(100);
/// A long wait looks at the clock this often, in case the machine has slept.
const LONGEST_SLEEP_MS: u64 = 60_000;

pub struct Agent {
    session: Arc<Session>,
    instance: String,
    node: Node,
    /// With their places in the process.
    edges: Vec<(usize, Edge)>,
    worker: Option<Address>,
    round: u64,
    run: Run,
    /// Fires if there is no more point in beginning.
    stopping: CancellationToken,
    /// It is held until the result is in the stream.
    execution: Option<Arc<Execution>>,
}

impl Drop for Agent {
    fn drop(&mut self) {
        if let Some(execution) = self.execution.take().filter(|_| !self.session.link.is_open()) {
            self.session.executions.linger(execution);
        }
    }
}

impl Agent {
    pub fn new(
        session: &Arc<Session>,
        instance: &Instance,
        (node, round): RunId,
        run: &Run,
        stopping: &CancellationToken,
    ) -> Self {
        // One that was moved may have had its effect elsewhere, and must give a result to be undone by.
        let is_fresh = run.attempt == 1
            && !run.is_compensation()
            && *instance.seat(node) == instance.plan.seats[node];
        Self {
            session: session.clone(),
            instance: instance.plan.id.clone(),
            node: instance.node(node).clone(),
            edges: step::edges(instance, node),
            worker: instance.seat(node).worker.clone(),
            round,
            run: run.clone(),
            stopping: if is_fresh { stopping.clone() } else { CancellationToken::new() },
            execution: None,
        }
    }

    pub async fn act(mut self) -> Result<(), Error> {
        while let Some(left @ 1..) = self.run.due.checked_sub(now()) {
            tokio::time::sleep(Duration::from_millis(left.min(LONGEST_SLEEP_MS))).await;
        }
        let output = match self.node.task().map(|task| self.call_of(task)) {
            None => Ok(None),
            Some(Err(failure)) => Err(failure),
            Some(Ok(call)) => {
                let output = match &self.worker {
                    Some(worker) => self.announcing(self.ask_worker(worker, call)).await?,
                    None => match self.session.executions.join(call, None) {
                        Ok(joined) => {
                            self.execution = Some(joined.clone());
                            if self.stopping.run_until_cancelled(joined.begun()).await.is_none() {
                                joined.withdraw();
                            }
                            self.announcing(joined.output()).await?
                        }
                        Err(failure) => Err(failure),
                    },
                };
                let wanted = self.node.task().and_then(|it| it.outputs.as_ref());
                output.and_then(|it| step::accept(it, wanted)).map(Some)
            }
        };
        self.report(output).await
    }

    async fn report(&self, output: Result<Option<Object>, Failure>) -> Result<(), Error> {
        let (node, round) = (&self.node, self.round);
        let output = match output {
            Ok(output) => output,
            Err(failure) => return self.fail(failure).await,
        };
        let edges = match step::choose_edges(node, &self.edges, &self.run.scope, output.as_ref()) {
            Ok(edges) => edges,
            // It has had its effect, which must be undone with the rest.
            Err(Failure { error, .. })
                if node.task().is_some_and(|it| it.compensation.is_some()) =>
            {
                self.append(Event::Stopped(Ending::failed(format!("{node} failed: {error}"))))
                    .await?;
                Vec::new()
            }
            Err(failure) => return self.fail(failure).await,
        };
        self.append(Event::Fired {
            node: node.name.clone(),
            round,
            output,
            edges,
            is_default: false,
        })
        .await
    }

    async fn fail(&self, failure: Failure) -> Result<(), Error> {
        let event = step::failed(&self.node, self.round, &self.run, failure);
        if let Event::Failed { node, attempt, error, .. } = &event {
            tracing::warn!(instance = self.instance, node, attempt, error, "a step failed");
        }
        self.append(event).await
    }

    async fn append(&self, event: Event) -> Result<(), Error> {
        self.session.link.append(&self.instance, &event.by(&self.session.address.peer)).await
    }

    async fn announcing<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        let mut work = std::pin::pin!(work);
        if let Ok(done) = tokio::time::timeout(QUICK, &mut work).await {
            return Ok(done);
        }
        self.append(Event::Began {
            node: self.node.name.clone(),
            round: self.round,
            attempt: self.run.attempt,
        })
        .await?;
        Ok(work.await)
    }

    fn call_of(&self, task: &Task) -> Result<Call, Failure> {
        Ok(Call {
            service: task.service.clone(),
            input: step::input(task, &self.run.scope)?,
            key: step::key(&self.instance, &self.node, self.round),
            instance: self.instance.clone(),
            task: self.node.name.clone(),
            attempt: self.run.attempt,
            timeout_ms: task.timeout_ms,
        })
    }

    /// If the worker goes, the guardian moves the task, and this is dropped.
    async fn ask_worker(&self, worker: &Address, call: Call) -> Result<Value, Failure> {
        let (link, timeout_ms) = (&self.session.link, call.timeout_ms);
        let mut replies = link.expect_replies();
        let mail = Mail::Call { id: replies.id.clone(), reply_to: link.inbox.clone(), call };
        within(timeout_ms, async {
            if !link.send(&worker.inbox, &mail).await.map_err(Failure::passing)? {
                return Err(Failure::passing("the worker cannot be reached"));
            }
            match replies.next().await {
                Some(Mail::Answer(Answer { error: None, output, .. })) => {
                    Ok(output.unwrap_or_default())
                }
                Some(Mail::Answer(Answer { error: Some(error), is_final: true, .. })) => {
                    Err(Failure::for_good(error))
                }
                Some(Mail::Answer(Answer { error: Some(error), .. })) => {
                    Err(Failure::passing(error))
                }
                _ => Err(Failure::passing("the worker's reply is no answer")),
            }
        })
        .await
    }
}
