//! Empty answers about what lebre does not have: plugins, feature flags, federation and the stream
//! protocol. Tools ask for these in passing, and treat a 404 as an error.

use axum::Json;
use axum::http::StatusCode;
use lebre_engine::RABBITMQ_VERSION;
use serde_json::{Value, json};

use crate::http::error::{Answer, ApiError};
use crate::http::scope::Scope;
use crate::json::listing::Listing;

pub async fn none(_: Scope, listing: Listing) -> Answer {
    listing.unpaged().of_values(&[], Vec::new()).await
}

pub async fn empty_page(_: Scope, listing: Listing) -> Answer {
    listing.of_values(&[], Vec::new()).await
}

/// There is nothing to do, because lebre balances its leaders by itself.
pub async fn rebalance() -> StatusCode {
    StatusCode::NO_CONTENT
}

pub async fn enable_feature_flag() -> ApiError {
    ApiError::bad("unsupported: lebre has no feature flags")
}

pub async fn login_methods() -> Json<Value> {
    Json(json!({ "oauth_enabled": false }))
}

pub async fn version() -> Json<&'static str> {
    Json(RABBITMQ_VERSION)
}
