//! The status of shovels, which lebre keeps as parameters and does not run.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use lebre_broker::Node;
use lebre_engine::catalog::Vhost;
use serde_json::{Value, json};

use super::parameters;
use super::path_filter::{Extent, show};
use crate::http::access::{Caller, Rule};
use crate::http::error::{Answer, ApiError, delete_status};
use crate::http::notices::SHOVEL;
use crate::json::listing::{BY_NAME, Listing};

const NOT_RUN: &str = "lebre keeps shovels but does not run them";

/// They are `terminated`, which tools can parse and monitors take for trouble.
pub async fn list(State(node): State<Arc<Node>>, extent: Extent, listing: Listing) -> Answer {
    let rows = move |_: &Extent, vhost: &Vhost| {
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
            .filter(|it| &*it.component == SHOVEL)
            .map(|it| status(&it.name))
            .collect()
    };
    extent.list(listing, BY_NAME, rows).await
}

/// Its URIs hold passwords, so they are only for those who may read it as a parameter.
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
        && let Some(Value::Object(settings)) = shovel.as_mut().and_then(|it| it.get_mut("value"))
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

pub async fn restart(_: Extent) -> ApiError {
    ApiError::bad(NOT_RUN)
}
