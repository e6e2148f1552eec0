//! The status of shovels, which lebre keeps as parameters and does not run.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use lebre_broker::Node;
use lebre_engine::catalog::Vhost;
use serde_json::{Value, json};

use super::parameters;
use super::path_filter::{PathFilter, show};
use crate::http::access::{Caller, Rule};
use crate::http::error::{Answer, ApiError, delete_status};
use crate::http::notices::SHOVEL;
use crate::json::listing::{BY_NAME, Listing};

const NOT_RUN: &str = "lebre keeps shovels but does not run them";

/// Every shovel is shown as `terminated`, a state that tools can parse and that monitors raise an
/// alert for.
pub async fn list(State(node): State<Arc<Node>>, selected: PathFilter, listing: Listing) -> Answer {
    let rows = move |_: &PathFilter, vhost: &Vhost| {
        let status = |name: &str| {
            json!({
                "name": name,
                "node": node.options().node_name,
                "type": "dynamic",
                "state": "terminated",
                "reason": NOT_RUN,
            })
        };
        vhost
            .parameters()
            .filter(|parameter| &*parameter.component == SHOVEL)
            .map(|shovel| status(&shovel.name))
            .collect()
    };
    selected.list(listing, BY_NAME, rows).await
}

/// A shovel's URIs hold passwords, so they are shown only to those who may read the shovel as a
/// parameter.
pub async fn get(
    State(node): State<Arc<Node>>,
    Path((vhost, name)): Path<(String, String)>,
    caller: Caller,
    listing: Listing,
) -> Answer {
    let catalog = node.catalog();
    let vhost = catalog.vhost_named(&vhost);
    let mut shovel = vhost.and_then(|vhost| parameters::find(vhost, SHOVEL, &name));
    if Rule::Policymaker.check(&caller, vhost).is_err()
        && let Some(Value::Object(settings)) =
            shovel.as_mut().and_then(|shovel| shovel.get_mut("value"))
    {
        settings.retain(|key, _| !key.ends_with("-uri"));
    }
    show(&listing, shovel)
}

pub async fn delete(
    State(node): State<Arc<Node>>,
    Path((vhost, name)): Path<(String, String)>,
) -> Answer<StatusCode> {
    delete_status(node.commit(parameters::removal(&vhost, SHOVEL, &name)?).await?)
}

pub async fn restart(_: PathFilter) -> ApiError {
    ApiError::bad(NOT_RUN)
}
