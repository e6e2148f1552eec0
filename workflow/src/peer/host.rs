//! Reads an instance's stream, and wakes this peer's agents when they have their tokens.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::task::{AbortHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use super::PeerContext;
use super::agent::Agent;
use crate::instance::RunId;
use crate::link::records;
use crate::plan::check_id;
use crate::{Assignment, Error, Instance};

pub async fn host(context: Arc<PeerContext>, id: String) -> Result<(), Error> {
    let outcome = if check_id(&id).is_ok() { follow(&context, &id).await } else { Ok(()) };
    context.hosted.lock().remove(&id);
    outcome
}

async fn follow(context: &Arc<PeerContext>, id: &str) -> Result<(), Error> {
    let Some(mut reader) = records::read_entries(&context.link, id).await? else { return Ok(()) };
    let Some(Ok(mut instance)) = reader.next().await?.map(|(entry, _)| Instance::start(entry))
    else {
        return Ok(());
    };
    let mut agents = JoinSet::new();
    let mut at_work = HashMap::<RunId, (u32, Arc<Assignment>, AbortHandle)>::new();
    let stopping = CancellationToken::new();
    while !instance.is_over() {
        // Entries that have already arrived are applied first, since they may have made the work
        // needless.
        let next = if let Some(next) = reader.next().now_or_never() {
            next
        } else {
            at_work.retain(|id, (attempt, assignment, agent)| {
                let is_current = instance.run(*id).is_some_and(|run| {
                    run.attempt == *attempt && Arc::ptr_eq(&run.assignment, assignment)
                });
                if !is_current {
                    agent.abort();
                }
                is_current
            });
            for (id, run) in instance.runs().filter(|(_, run)| {
                run.is_assigned() && run.assignment.agent == context.address && !run.has_overrun
            }) {
                at_work.entry(id).or_insert_with(|| {
                    (
                        run.attempt,
                        run.assignment.clone(),
                        agents.spawn(Agent::new(context, &instance, id, run, &stopping).act()),
                    )
                });
            }
            tokio::select! {
                next = reader.next() => next,
                Some(done) = agents.join_next() => match done {
                    Ok(Err(error)) => return Err(error),
                    Err(error) if error.is_panic() => return Err(Error::Unable(error.to_string())),
                    _ => continue,
                },
            }
        };
        let Some((entry, json)) = next? else { break };
        instance.apply(entry, json.len());
        if instance.stopping().is_some() {
            stopping.cancel();
        }
    }
    Ok(())
}
