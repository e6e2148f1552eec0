//! What an operator may do to an instance that runs.

use serde_json::Value;

use super::Client;
use crate::plan::check_id;
use crate::{Ending, Error, Event, Instance, Outcome};

impl Client {
    /// Returns the instance as it then stands. It may have ended another way first, or have
    /// compensations to run.
    pub async fn cancel(&self, id: &str, reason: &str) -> Result<Instance, Error> {
        self.end(id, Event::Stopped(cancellation(reason.into()))).await
    }

    /// Ends it at once, and runs no more compensations.
    pub async fn abandon(&self, id: &str, reason: &str) -> Result<Instance, Error> {
        self.end(id, Event::Ended(cancellation(format!("{reason}, by force")))).await
    }

    async fn end(&self, id: &str, event: Event) -> Result<Instance, Error> {
        let instance = self.intervene(id, event).await?;
        if instance.is_over() || instance.stopping().is_some() {
            return Ok(instance);
        }
        Err(Error::Unable(format!("{id} was only starting; cancel it again")))
    }

    /// Ends a user's leases on a task, which is named as on its worklist.
    pub async fn revoke(&self, task: &str, user: &str) -> Result<(), Error> {
        let parts = task.split_once('/').and_then(|(id, rest)| {
            let (node, round) = rest.rsplit_once('/')?;
            Some((id, node, round.parse().ok()?))
        });
        let (id, node, round) =
            parts.ok_or_else(|| Error::invalid("a task is named like INSTANCE/TASK/ROUND"))?;
        let instance = Instance::replay(self.history(id).await?)?;
        let run = instance.graph.places.get(node).map(|index| (*index, round));
        let leases = run.filter(|run| instance.is_open(*run)).and_then(|run| instance.leases(run));
        if !leases.is_some_and(|leases| {
            leases.all.iter().any(|lease| lease.user == user && !lease.is_done)
        }) {
            return Err(Error::Unable(format!("{user} has no lease on {task}")));
        }
        let event = Event::Revoked { node: node.into(), round, user: user.into() };
        self.intervene(id, event).await.map(drop)
    }

    async fn intervene(&self, id: &str, event: Event) -> Result<Instance, Error> {
        check_id(id)?;
        let entry = &event.by("");
        self.persist(|session| async move { session.link.append(id, entry).await }).await?;
        Instance::replay(self.history(id).await?)
    }
}

fn cancellation(reason: String) -> Ending {
    Ending { outcome: Outcome::Cancelled, result: Value::Null, reason }
}
