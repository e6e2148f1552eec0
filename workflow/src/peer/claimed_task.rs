//! One task from a worklist, on a peer: taken, done and handed in, through any number of connections.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use lebre_client_common::Origin;
use tokio::sync::watch;
use tokio::time::sleep;

use super::executions::{CallOptions, Execution, Executions};
use super::step;
use crate::work::{OfflineStore, StoredTask, WorklistConnection};
use crate::{Action, Call, Error, Failure, Millis, Object, Request, Setback};

/// The longest lease on a task that needs a connection, so that a peer which goes is soon replaced.
const SHORT_LEASE_MS: Millis = 30_000;
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(2);

/// What a peer's claimed tasks share.
pub struct ExecutorContext {
    pub origin: Origin,
    pub store: OfflineStore,
    pub executions: Arc<Executions>,
    pub connection: watch::Receiver<Option<Arc<WorklistConnection>>>,
}

pub struct ClaimedTask {
    context: Arc<ExecutorContext>,
    id: String,
    stored: StoredTask,
    /// The execution is held until the result is handed in, so that a peer which is stopping waits
    /// for that.
    execution: OnceLock<Arc<Execution>>,
}

impl ClaimedTask {
    pub fn new(context: Arc<ExecutorContext>, stored: StoredTask) -> Self {
        Self { context, id: stored.brief.id(), stored, execution: OnceLock::new() }
    }

    /// Returns the task's id.
    pub async fn run(mut self) -> String {
        if let Err(error) = self.run_to_end().await {
            tracing::error!(task = self.id, %error, "cannot go on with a task");
            sleep(PAUSE_AFTER_ERROR).await;
        }
        self.id
    }

    async fn run_to_end(&mut self) -> Result<(), Error> {
        if !self.stored.is_granted {
            self.save().await?;
            let take = self.request(Action::Take { lease_ms: Some(self.lease_ms()) });
            if self.ask(&take).await.is_err() {
                return self.context.store.forget(&self.stored).await;
            }
            self.stored.is_granted = true;
            self.save().await?;
        }
        if self.stored.result.is_none() {
            let action = tokio::select! {
                output = self.perform() => match output {
                    Ok(output) => Action::Done { output },
                    Err(Failure { error, setback, is_outcome_unknown, .. }) => {
                        let error = step::shortened(error);
                        tracing::warn!(task = self.id, error, "a step failed");
                        Action::Fail { error, is_final: setback == Setback::Final, is_outcome_unknown }
                    }
                },
                () = self.keep_lease() => return self.context.store.forget(&self.stored).await,
            };
            self.stored.result = Some(self.request(action));
            if let Err(error) = self.save().await {
                tracing::error!(task = self.id, %error, "a result is in memory only");
            }
        }
        if let Some(result) = &self.stored.result
            && let Err(why) = self.ask(result).await
        {
            tracing::info!(task = self.id, why, "a result is not applied");
        }
        self.context.store.forget(&self.stored).await
    }

    async fn save(&self) -> Result<(), Error> {
        let is_stored = self.stored.brief.role.is_disconnectable;
        if is_stored { self.context.store.save(&self.stored).await } else { Ok(()) }
    }

    fn lease_ms(&self) -> Millis {
        let role = &self.stored.brief.role;
        role.lease_ms.min(if role.is_disconnectable { Millis::MAX } else { SHORT_LEASE_MS })
    }

    fn request(&self, action: Action) -> Request {
        self.stored.brief.request(&self.stored.lease, action)
    }

    async fn connection(&self) -> Arc<WorklistConnection> {
        let mut connected = self.context.connection.clone();
        loop {
            let connection = connected.borrow_and_update().clone();
            if let Some(connection) =
                connection.filter(|connection| !connection.link.lost.is_cancelled())
            {
                return connection;
            }
            if connected.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    /// Sends the request, again on each new connection, until its outcome is known.
    async fn ask(&self, request: &Request) -> Result<(), String> {
        loop {
            let connection = self.connection().await;
            let outcome = async {
                connection.send(&self.stored.brief, request).await?;
                if connection.worklist.borrow().get(&self.id).is_none() {
                    return Ok(Err("the worklist has forgotten the task".into()));
                }
                connection.outcome(&self.id, request).await
            };
            match outcome.await {
                Ok(outcome) => return outcome,
                Err(error @ Error::Refused(_)) => {
                    tracing::error!(task = self.id, %error, "trying again");
                    sleep(PAUSE_AFTER_ERROR).await;
                }
                Err(_) => connection.link.lost.cancel(),
            }
        }
    }

    /// Renews the lease, and returns once that is known to be lost.
    async fn keep_lease(&self) {
        let renew = async {
            loop {
                sleep(Duration::from_millis(self.lease_ms() / 3)).await;
                let _ = self
                    .ask(&self.request(Action::Renew { lease_ms: Some(self.lease_ms()) }))
                    .await;
            }
        };
        let watch = async {
            let is_lost = |item: &crate::worklist::Item| !item.is_held_under(&self.stored.lease);
            while self
                .connection()
                .await
                .until(|all| is_lost(all.get(&self.id)?).then_some(()))
                .await
                .is_err()
            {}
        };
        tokio::select! {
            () = renew => {}
            () = watch => {}
        }
    }

    async fn perform(&self) -> Result<Object, Failure> {
        let brief = &self.stored.brief;
        let connection = self.context.connection.borrow().clone();
        let item =
            connection.and_then(|connection| connection.worklist.borrow().get(&self.id).cloned());
        // Executors that each give their own result get their own keys, so that their calls cannot
        // be taken for repeats of each other.
        let is_one_of_many = brief.role.joint.is_some() || self.stored.is_delegated;
        let call = Call {
            service: brief.service.clone(),
            input: brief.input.clone(),
            key: if is_one_of_many {
                format!("{}/{}", self.id, self.stored.origin.user)
            } else {
                self.id.clone()
            },
            instance: brief.instance.clone(),
            task: brief.node.clone(),
            attempt: item.map_or(1, |item| item.state.attempt.max(1)),
            timeout_ms: brief.timeout_ms,
            undoes: brief.undoes.clone(),
        };
        let role = Some(brief.role.name.as_str());
        let (execution, _) = self.context.executions.join(call, role, CallOptions::default())?;
        let output = self.execution.get_or_init(|| execution).output().await?;
        let mut output = step::accept(output, Some(&brief.outputs))?;
        output.retain(|name, _| brief.outputs.contains_key(name));
        Ok(output)
    }
}
