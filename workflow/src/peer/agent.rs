//! One node's agent, for one attempt. It knows its node and the edges that leave it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::Session;
use super::executions::{Execution, within};
use crate::expression::{self, Scope};
use crate::instance::{Run, RunId};
use crate::mail::{Answer, Mail};
use crate::pins::{MAX_GATHERED_BYTES, MAX_VALUE_BYTES};
use crate::process::ELSE;
use crate::{
    Address, Call, Edge, Error, Event, Failure, Instance, Kind, Node, Object, Task, now, pins,
};

/// A task that takes longer says that it has begun.
const QUICK: Duration = Duration::from_millis(100);
/// A long wait looks at the clock this often, in case the machine has slept.
const LONGEST_SLEEP_MS: u64 = 60_000;
const MAX_ERROR_BYTES: usize = 2000;

pub struct Agent {
    session: Arc<Session>,
    instance: String,
    node: Node,
    /// With their places in the process.
    edges: Vec<(usize, Edge)>,
    worker: Option<Address>,
    round: u64,
    run: Run,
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
    ) -> Self {
        Self {
            session: session.clone(),
            instance: instance.plan.id.clone(),
            node: instance.node(node).clone(),
            edges: instance.graph.outgoing[node]
                .iter()
                .map(|&it| (it, instance.plan.process.edges[it].clone()))
                .collect(),
            worker: instance.seat(node).worker.clone(),
            round,
            run: run.clone(),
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
                    None => match self.session.executions.join(call) {
                        Ok(joined) => {
                            self.execution = Some(joined.clone());
                            joined.begun().await;
                            self.announcing(joined.output()).await?
                        }
                        Err(failure) => Err(failure),
                    },
                };
                output.and_then(|it| self.accept(it)).map(Some)
            }
        };
        let (node, round) = (self.node.name.clone(), self.round);
        let event =
            match output.and_then(|output| Ok((self.choose_edges(output.as_ref())?, output))) {
                Ok((edges, output)) => Event::Fired { node, round, output, edges },
                Err(Failure { mut error, setback }) => {
                    error.truncate(error.floor_char_boundary(MAX_ERROR_BYTES));
                    tracing::warn!(
                        instance = self.instance,
                        node,
                        attempt = self.run.attempt,
                        error,
                        "a step failed"
                    );
                    Event::Failed { node, round, attempt: self.run.attempt, error, setback }
                }
            };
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
        let mut input = Object::new();
        for (name, source) in &task.inputs {
            let evaluate = |text: &String| {
                expression::evaluate(text, &self.run.scope)
                    .map_err(|why| Failure::for_good(format_args!("input {name:?}: {why}")))
            };
            let value = source
                .from
                .as_ref()
                .map(evaluate)
                .transpose()?
                .or_else(|| self.run.scope.latest(name).cloned());
            input.extend(value.map(|it| (name.clone(), it)));
        }
        pins::check("the input", &input, task.inputs.iter().map(|(name, it)| (name, &it.pin)))
            .map_err(Failure::for_good)?;
        pins::check_size("the input", &input.clone().into(), MAX_GATHERED_BYTES)
            .map_err(Failure::for_good)?;
        Ok(Call {
            service: task.service.clone(),
            input,
            key: format!("{}/{}/{}", self.instance, self.node.name, self.round),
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

    fn accept(&self, output: Value) -> Result<Object, Failure> {
        pins::check_size("the output", &output, MAX_VALUE_BYTES).map_err(Failure::for_good)?;
        let output = match output {
            Value::Object(fields) => fields,
            Value::Null => Object::new(),
            _ => return Err(Failure::for_good("the output must be a JSON object")),
        };
        let wanted = self.node.task().into_iter().flat_map(|it| it.outputs.iter().flatten());
        pins::check("the output", &output, wanted).map_err(Failure::for_good)?;
        Ok(output)
    }

    /// A decision takes the first edge whose guard holds, and any other node all of them.
    fn choose_edges(&self, output: Option<&Object>) -> Result<Vec<usize>, Failure> {
        let is_decision = self.node.kind == Kind::Decision;
        let mut scope = self.run.scope.clone();
        if let Some(output) = output.filter(|_| self.edges.iter().any(|it| it.1.guard.is_some())) {
            Arc::<Scope>::make_mut(&mut scope).record(&self.node.name, output.clone(), u64::MAX);
        }
        let (mut chosen, mut otherwise, mut has_held) = (Vec::new(), Vec::new(), false);
        for (place, edge) in &self.edges {
            match edge.guard.as_deref() {
                None if !is_decision => chosen.push(*place),
                None | Some(ELSE) => otherwise.push(*place),
                Some(_) if is_decision && has_held => {}
                Some(guard) => {
                    let holds = expression::evaluate(guard, &scope)
                        .and_then(|it| it.as_bool().ok_or_else(|| "it is not boolean".into()));
                    if holds.map_err(|why| {
                        Failure::for_good(format_args!("the guard {guard:?}: {why}"))
                    })? {
                        chosen.push(*place);
                        has_held = true;
                    }
                }
            }
        }
        chosen.extend(otherwise.into_iter().filter(|_| !has_held));
        if is_decision && chosen.is_empty() {
            return Err(Failure::for_good("none of its guards holds, and it has no else"));
        }
        Ok(chosen)
    }
}
