//! One node's agent, for one attempt. An agent knows only its node and the edges that leave it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::executions::{CallOptions, Execution, SUSPECT_CRASHES};
use super::{PeerContext, step};
use crate::instance::{Run, RunId};
use crate::link::records;
use crate::{
    Address, Assignment, Call, Edge, Ending, Error, Event, Failure, Instance, Node, Object, Rule,
    Task, Undoes, now,
};

/// A task that takes longer than this writes that it has begun.
const QUICK: Duration = Duration::from_millis(100);
/// A long wait looks at the clock this often, in case the machine has slept.
const LONGEST_SLEEP_MS: u64 = 60_000;

pub struct Agent {
    context: Arc<PeerContext>,
    instance: String,
    node: Node,
    /// The edges that leave the node, with their indices in the process.
    edges: Vec<(usize, Edge)>,
    rule: Rule,
    round: u64,
    run: Run,
    undoes: Option<Undoes>,
    /// An attempt may be what made the node's last peer go, so each attempt of a moved run is
    /// recorded before it starts.
    was_moved: bool,
    /// This token is cancelled if there is no more point in beginning the call.
    stopping: CancellationToken,
    /// The execution is held until the result is in the stream.
    execution: Option<Arc<Execution>>,
}

/// How an agent's part in an attempt ends.
enum Attempt {
    Made(Result<Value, Failure>),
    /// The run's provider was busy, and this other one has room.
    HandedOver(Assignment),
}

impl Drop for Agent {
    fn drop(&mut self) {
        if let Some(execution) = self.execution.take().filter(|_| !self.context.link.is_open()) {
            self.context.executions.linger(execution);
        }
    }
}

impl Agent {
    pub fn new(
        context: &Arc<PeerContext>,
        instance: &Instance,
        (node, round): RunId,
        run: &Run,
        stopping: &CancellationToken,
    ) -> Self {
        let was_moved = *run.assignment != instance.plan.assignments[node];
        // A run that may have had its effect is not withdrawn, since its compensation needs its
        // result.
        let is_fresh = run.attempt == 1 && !run.is_compensation() && !run.may_have_effect;
        Self {
            context: context.clone(),
            instance: instance.plan.id.clone(),
            node: instance.node(node).clone(),
            edges: step::edges(instance, node),
            rule: instance.plan.rule,
            round,
            run: run.clone(),
            undoes: step::undoes(instance, run),
            was_moved,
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
                let attempt = match &self.run.assignment.worker {
                    Some(worker) => self.call_worker(worker, call).await?,
                    None => self.execute(call).await?,
                };
                let output = match attempt {
                    Attempt::Made(output) => output,
                    Attempt::HandedOver(to) => return self.hand_over(to).await,
                };
                let wanted = self.node.task().and_then(|task| task.outputs.as_ref());
                output.and_then(|value| step::accept(value, wanted)).map(Some)
            }
        };
        self.report(output).await
    }

    async fn execute(&mut self, call: Call) -> Result<Attempt, Error> {
        let (hold, gate) = oneshot::channel();
        let Run { lost_attempts, crashes, .. } = self.run;
        let options = CallOptions { lost_attempts, crashes, gate: self.was_moved.then_some(gate) };
        let (execution, is_resumed) = match self.context.executions.join(call, None, options) {
            Ok(joined) => joined,
            Err(failure) => return Ok(Attempt::Made(Err(failure))),
        };
        self.execution = Some(execution.clone());
        tokio::select! {
            biased;
            () = execution.begun() => {}
            () = self.stopping.cancelled() => { execution.withdraw(); }
            idle = self.idle_provider() => if execution.withdraw() {
                self.execution = None;
                return idle.map(Attempt::HandedOver);
            },
        }
        if !self.was_moved {
            return self.announcing(execution.output()).await.map(Attempt::Made);
        }
        self.announce(is_resumed).await?;
        drop(hold);
        Ok(Attempt::Made(execution.output().await))
    }

    /// If the worker goes, the supervisor moves the task, and this future is dropped.
    async fn call_worker(&self, worker: &Address, call: Call) -> Result<Attempt, Error> {
        let link = &*self.context.link;
        let permit = tokio::select! {
            biased;
            () = self.stopping.cancelled() => return Ok(Attempt::Made(Err(Failure::withdrawn()))),
            permit = self.context.workers.permit(link, &worker.inbox) => permit?,
            idle = self.idle_provider() => return idle.map(Attempt::HandedOver),
        };
        if !self.was_moved {
            return self.announcing(permit.call(link, call)).await.map(Attempt::Made);
        }
        self.announce(false).await?;
        Ok(Attempt::Made(permit.call(link, call).await))
    }

    async fn idle_provider(&self) -> Result<Assignment, Error> {
        let Some(task) = self.node.task() else { return std::future::pending().await };
        let PeerContext { handovers, link, address, .. } = &*self.context;
        let rank = handovers
            .find(
                link,
                task,
                self.rule,
                self.run.assignment.provider(),
                self.run.crashes >= SUSPECT_CRASHES,
            )
            .await?;
        Ok(rank.assignment(address))
    }

    async fn hand_over(&self, to: Assignment) -> Result<(), Error> {
        self.append(Event::Moved {
            node: self.node.name.clone(),
            round: Some(self.round),
            to,
            reason: format!("it was waiting for {}", self.run.assignment.provider().peer),
            has_gone: false,
        })
        .await
    }

    async fn report(&self, output: Result<Option<Object>, Failure>) -> Result<(), Error> {
        let node = &self.node;
        let round = self.round;
        let output = match output {
            Ok(output) => output,
            Err(failure) => return self.fail(failure).await,
        };
        let edges = match step::choose_edges(node, &self.edges, &self.run.scope, output.as_ref()) {
            Ok(edges) => edges,
            // The task has had its effect, which must be undone with the rest.
            Err(Failure { error, .. })
                if node.task().is_some_and(|task| task.compensation.is_some()) =>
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
        records::append(&self.context.link, &self.instance, &event.by(&self.context.address.peer))
            .await
    }

    async fn announcing<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        let mut work = std::pin::pin!(work);
        if let Ok(done) = tokio::time::timeout(QUICK, &mut work).await {
            return Ok(done);
        }
        self.announce(false).await?;
        Ok(work.await)
    }

    async fn announce(&self, is_resumed: bool) -> Result<(), Error> {
        let node = self.node.name.clone();
        self.append(Event::Began { node, round: self.round, attempt: self.run.attempt, is_resumed })
            .await
    }

    fn call_of(&self, task: &Task) -> Result<Call, Failure> {
        Ok(Call {
            service: task.service.clone(),
            input: step::input(task, &self.run)?,
            key: step::key(&self.instance, &self.node, self.round),
            instance: self.instance.clone(),
            task: self.node.name.clone(),
            attempt: self.run.attempt,
            timeout_ms: task.timeout_ms,
            undoes: self.undoes.clone(),
        })
    }
}
