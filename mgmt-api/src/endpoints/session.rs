//! `/api/session`, by which a browser logs in once and keeps no password.

use std::net::Ipv4Addr;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use serde_json::json;

use crate::context::Context;
use crate::http::access::{Caller, Rule};
use crate::http::error::{Answer, ApiError};
use crate::http::gate;
use crate::http::server::CallerAddress;
use crate::http::web_session::{new_secret, presented, set_cookie, token};
use crate::json::document::Document;

pub async fn open(
    State(context): State<Context>,
    Extension(address): Extension<CallerAddress>,
    headers: HeaderMap,
    body: Document,
) -> Answer {
    let remote = match address {
        CallerAddress::Remote(remote) => remote,
        CallerAddress::Local => (Ipv4Addr::LOCALHOST, 0).into(),
    };
    let node = &context.node;
    let catalog = context.node.catalog();
    let name = body.required("username", Document::text)?;
    let password = body.required("password", Document::text)?;
    let Some(user) = gate::authenticate(node, &catalog, name, password, remote, &headers) else {
        return Err(match node.unavailable_reason().filter(|_| catalog.users().next().is_none()) {
            Some(why) => ApiError::Unavailable(why),
            None => ApiError::NoSession("The name or the password is wrong"),
        });
    };
    Rule::Management.check(&Caller::User(user.clone()), None)?;

    let key = new_secret();
    let cookie = new_secret();
    let seconds = context.settings.session_lifetime.as_secs();
    node.open_web_session(token(&key, &cookie), user, node.wall_time() + seconds * 1000).await?;
    let answer = Json(json!({ "key": key, "name": user.name, "tags": user.tags }));
    Ok((set_cookie(&key, &cookie, seconds, &headers), answer).into_response())
}

pub async fn close(State(context): State<Context>, headers: HeaderMap) -> Answer {
    let Some((key, token)) = presented(&headers) else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    let ended = context.node.end_web_session(token).await.map(|()| StatusCode::NO_CONTENT);
    let ended = ended.map_err(|_| {
        ApiError::Unavailable(
            "this node is out of service, so the session may go on at other nodes".into(),
        )
    });
    Ok((set_cookie(key, "", 0, &headers), ended).into_response())
}
