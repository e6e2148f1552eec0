//! Global parameters, of which the cluster's name is one.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use lebre_broker::Node;
use lebre_engine::catalog::{Catalog, Command, Parameter};
use serde_json::{Value, json};

use super::changes::{self, label};
use super::parameters::stored_value;
use super::path_filter::show;
use crate::http::conditional::Condition;
use crate::http::error::{Answer, delete_status};
use crate::json::document::{Document, value_of};
use crate::json::listing::{BY_NAME, Listing};

fn set(name: &str, value: &Value) -> Command {
    Command::SetGlobalParameter { name: name.into(), json: Some(value.to_string().into()) }
}

pub fn parse(name: &str, body: &Document) -> Answer<Command> {
    Ok(set(name, value_of(body)?))
}

pub fn render(parameter: &Parameter) -> Value {
    json!({ "name": parameter.name, "value": stored_value(parameter) })
}

pub async fn list(State(node): State<Arc<Node>>, listing: Listing) -> Answer {
    let rows = move || node.catalog().global_parameters().map(render).collect();
    listing.unpaged().answer(BY_NAME, rows, |row, out| out.put_all(row)).await
}

pub async fn get(
    State(node): State<Arc<Node>>,
    Path(name): Path<String>,
    listing: Listing,
) -> Answer {
    show(&listing, node.catalog().global_parameter(&name).map(render))
}

pub async fn put(
    State(node): State<Arc<Node>>,
    Path(name): Path<String>,
    body: Document,
) -> Answer {
    let is_new = node.catalog().global_parameter(&name).is_none();
    let label = label("global parameter", &name, None);
    changes::put(&node, Condition::default(), &label, vec![parse(&name, &body)?], is_new).await
}

pub async fn delete(State(node): State<Arc<Node>>, Path(name): Path<String>) -> Answer<StatusCode> {
    delete_status(node.commit(Command::SetGlobalParameter { name: name.into(), json: None }).await?)
}

pub async fn get_cluster_name(State(node): State<Arc<Node>>) -> Json<Value> {
    Json(json!({ "name": node.cluster_name() }))
}

pub async fn put_cluster_name(State(node): State<Arc<Node>>, body: Document) -> Answer<StatusCode> {
    let name = body.required("name", Document::text)?;
    node.commit(set(Catalog::CLUSTER_NAME, &name.into())).await?;
    Ok(StatusCode::NO_CONTENT)
}
