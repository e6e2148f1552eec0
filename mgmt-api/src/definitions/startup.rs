//! The import at start-up.

use std::sync::Arc;

use lebre_broker::Node;
use lebre_engine::Error;
use lebre_engine::catalog::{Catalog, Change, Command, Effects, VhostRef};

use super::commit_plan;
use super::plan::{ImportOptions, Plan};
use crate::http::error::{Answer, ApiError};
use crate::http::notices::one_line;
use crate::http::offload::offload;

/// The message is one line, which names the object at fault or the place in the file.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DefinitionsError(String);

/// Imports all of a file or none of it, and logs what there is to say.
///
/// A queue or exchange that exists with other settings is kept, so that a broker with data starts.
pub async fn load_definitions(node: &Arc<Node>, file: Vec<u8>) -> Result<(), DefinitionsError> {
    load(node, file).await.map_err(|error: ApiError| DefinitionsError(error.into_reason()))
}

async fn load(node: &Arc<Node>, file: Vec<u8>) -> Answer<()> {
    let options = ImportOptions::of(node);
    let catalog = node.catalog();
    let plan =
        offload(move || Plan::of(&file, &options).map(|plan| without_conflicts(plan, &catalog)));
    commit_plan(node, plan.await??, None).await.map(drop)
}

/// Drops the declarations that conflict with an existing queue or exchange, by trying them on a
/// copy of the catalog. The file's vhosts are applied to the copy too, since a vhost's default type
/// decides the type of an untyped queue.
fn without_conflicts(mut plan: Plan, catalog: &Catalog) -> Plan {
    let mut draft = catalog.clone();
    plan.steps.retain(|(label, command)| {
        let matters = matches!(command, Command::PutVhost(_)) || redeclares(catalog, command);
        let refusal = matters.then(|| draft.apply(command.clone(), &mut Effects::default()).err());
        let Some(conflict) = refusal.flatten().filter(Error::is_conflict) else { return true };
        let label = one_line(label);
        let difference = one_line(&conflict.detail);
        tracing::warn!("{label} is kept as it is, unlike its definition: {difference}");
        false
    });
    plan
}

fn redeclares(catalog: &Catalog, command: &Command) -> bool {
    let Command::In(VhostRef::Name(vhost), _, change) = command else { return false };
    catalog.vhost_named(vhost).is_some_and(|vhost| match change {
        Change::DeclareQueue(queue) => vhost.queue(&queue.name).is_some(),
        Change::DeclareExchange(exchange) => vhost.exchange(&exchange.name).is_some(),
        _ => false,
    })
}
