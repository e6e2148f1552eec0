//! One task from a worklist, on a peer: taken, done and handed in, through any number of connections.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use lebre_client_common::Origin;
use tokio::sync::watch;
use tokio::time::sleep;

use super::executions::{Execution, Executions, Precautions};
use super::step;
use crate::work::{Board, Device, Kept};
use crate::{Action, Call, Error, Failure, Millis, Object, Request, Setback};

/// For a task that needs a connection, so that a peer which goes is soon replaced.
const SHORT_LEASE_MS: Millis = 30_000;
const PAUSE_AFTER_TROUBLE: Duration = Duration::from_secs(2);

/// What a peer's errands share.
pub struct Post {
    pub origin: Origin,
    pub device: Device,
    pub executions: Arc<Executions>,
    pub board: watch::Receiver<Option<Arc<Board>>>,
}

pub struct Errand {
    post: Arc<Post>,
    id: String,
    kept: Kept,
    /// It is held until the result is handed in, so that a peer which is stopping waits for that.
    execution: OnceLock<Arc<Execution>>,
}

impl Errand {
    pub fn new(post: Arc<Post>, kept: Kept) -> Self {
        Self { post, id: kept.brief.id(), kept, execution: OnceLock::new() }
    }

    /// Returns the task's id.
    pub async fn run(mut self) -> String {
        if let Err(error) = self.see_through().await {
            tracing::error!(task = self.id, %error, "cannot go on with a task");
            sleep(PAUSE_AFTER_TROUBLE).await;
        }
        self.id
    }

    async fn see_through(&mut self) -> Result<(), Error> {
        if !self.kept.is_granted {
            self.save().await?;
            let take = self.request(Action::Take { lease_ms: Some(self.lease_ms()) });
            if self.ask(&take).await.is_err() {
                return self.post.device.forget(&self.kept).await;
            }
            self.kept.is_granted = true;
            self.save().await?;
        }
        if self.kept.result.is_none() {
            let action = tokio::select! {
                output = self.perform() => match output {
                    Ok(output) => Action::Done { output },
                    Err(Failure { error, setback, is_outcome_unknown, .. }) => {
                        let error = step::shortened(error);
                        tracing::warn!(task = self.id, error, "a step failed");
                        Action::Fail { error, is_final: setback == Setback::Final, is_outcome_unknown }
                    }
                },
                () = self.hold() => return self.post.device.forget(&self.kept).await,
            };
            self.kept.result = Some(self.request(action));
            if let Err(error) = self.save().await {
                tracing::error!(task = self.id, %error, "a result is in memory only");
            }
        }
        if let Some(result) = &self.kept.result
            && let Err(why) = self.ask(result).await
        {
            tracing::info!(task = self.id, why, "a result is not applied");
        }
        self.post.device.forget(&self.kept).await
    }

    async fn save(&self) -> Result<(), Error> {
        let is_kept = self.kept.brief.role.is_disconnectable;
        if is_kept { self.post.device.save(&self.kept).await } else { Ok(()) }
    }

    fn lease_ms(&self) -> Millis {
        let role = &self.kept.brief.role;
        role.lease_ms.min(if role.is_disconnectable { Millis::MAX } else { SHORT_LEASE_MS })
    }

    fn request(&self, action: Action) -> Request {
        self.kept.brief.request(&self.kept.lease, action)
    }

    async fn board(&self) -> Arc<Board> {
        let mut connected = self.post.board.clone();
        loop {
            let board = connected.borrow_and_update().clone();
            if let Some(board) = board.filter(|board| !board.link.lost.is_cancelled()) {
                return board;
            }
            if connected.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    /// It is sent again on each connection, until its verdict is known.
    async fn ask(&self, request: &Request) -> Result<(), String> {
        loop {
            let board = self.board().await;
            let verdict = async {
                board.send(&self.kept.brief, request).await?;
                if board.worklist.borrow().get(&self.id).is_none() {
                    return Ok(Err("the worklist has forgotten the task".into()));
                }
                board.verdict(&self.id, request).await
            };
            match verdict.await {
                Ok(verdict) => return verdict,
                Err(error @ Error::Refused(_)) => {
                    tracing::error!(task = self.id, %error, "trying again");
                    sleep(PAUSE_AFTER_TROUBLE).await;
                }
                Err(_) => board.link.lost.cancel(),
            }
        }
    }

    /// Renews the lease, and returns once that is known to be lost.
    async fn hold(&self) {
        let renew = async {
            loop {
                sleep(Duration::from_millis(self.lease_ms() / 3)).await;
                let _ = self
                    .ask(&self.request(Action::Renew { lease_ms: Some(self.lease_ms()) }))
                    .await;
            }
        };
        let watch = async {
            let is_lost = |item: &crate::work::Item| !item.is_held_under(&self.kept.lease);
            while self
                .board()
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
        let brief = &self.kept.brief;
        let board = self.post.board.borrow().clone();
        let item = board.and_then(|board| board.worklist.borrow().get(&self.id).cloned());
        // Those who each give their own result must not be taken for repeats of each other.
        let is_one_of_many = brief.role.joint.is_some() || self.kept.is_delegated;
        let call = Call {
            service: brief.service.clone(),
            input: brief.input.clone(),
            key: if is_one_of_many {
                format!("{}/{}", self.id, self.kept.origin.user)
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
        let (execution, _) = self.post.executions.join(call, role, Precautions::default())?;
        let output = self.execution.get_or_init(|| execution).output().await?;
        let mut output = step::accept(output, Some(&brief.outputs))?;
        output.retain(|name, _| brief.outputs.contains_key(name));
        Ok(output)
    }
}
