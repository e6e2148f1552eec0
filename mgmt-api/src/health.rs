use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use lebre_broker::Node;
use serde_json::{Value, json};

pub async fn in_service(State(node): State<Arc<Node>>) -> (StatusCode, Json<Value>) {
    if node.is_in_service() {
        (StatusCode::OK, Json(json!({ "status": "ok" })))
    } else {
        let body = json!({ "status": "failed", "reason": "this node is stopping" });
        (StatusCode::SERVICE_UNAVAILABLE, Json(body))
    }
}
