//! `/api/rights`: what the caller's permissions allow, so that a client offers nothing else.

use axum::Json;
use lebre_engine::catalog::{Right, Vhost};
use serde_json::{Value, json};

use crate::http::access::Caller;
use crate::http::query::Query;
use crate::http::scope::Scope;

/// Tells whether the caller has each right on the given `queue` or `exchange`, or else on any name.
pub async fn show(scope: Scope, caller: Caller, query: Query) -> Json<Value> {
    let has_in = |vhost: &Vhost, right| {
        let principal = caller.principal();
        let access = vhost.access(&principal);
        let queue = query.text("queue").map(|name| vhost.queue_resource(name));
        match queue.or(query.text("exchange").map(|name| vhost.exchange_resource(name))) {
            Some(resource) => access.check(right, resource).is_ok(),
            None => access.has_any(right),
        }
    };
    let [configure, write, read] = [Right::Configure, Right::Write, Right::Read]
        .map(|right| scope.vhosts().any(|vhost| has_in(vhost, right)));
    Json(json!({ "configure": configure, "write": write, "read": read }))
}
