//! `/api/session`, by which a browser logs in once and keeps no password.
//!
//! A session takes two secrets. The cookie is hidden from scripts, but a browser sends it to every
//! port of the host. The key is known to the page's origin alone, and travels in a header that no
//! other site can set. Neither is of use without the other.

use std::net::Ipv4Addr;

use axum::extract::State;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use headers::{Cookie, HeaderMapExt};
use lebre_broker::catalog::Name;
use lebre_broker::web_sessions::token_of;
use serde_json::json;

use crate::access::{Caller, Rule};
use crate::body::Document;
use crate::error::{Answer, ApiError};
use crate::gate;
use crate::server::{Client, Context};

pub const KEY_HEADER: &str = "lebre-session";

fn new_secret() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 24]>())
}

/// It differs for each session, or brokers on one host would overwrite each other's.
fn cookie_name(key: &str) -> Option<String> {
    let start = key.get(..8)?;
    let is_plain = start.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
    is_plain.then(|| format!("lebre-{start}"))
}

fn token(key: &str, cookie: &str) -> Name {
    token_of(format!("{key} {cookie}").as_bytes())
}

/// The key and the token.
fn presented(headers: &HeaderMap) -> Option<(&str, Name)> {
    let key = headers.get(KEY_HEADER)?.to_str().ok()?;
    Some((key, token(key, headers.typed_get::<Cookie>()?.get(&cookie_name(key)?)?)))
}

/// Without a `Path`, the cookie goes to `/api` under whatever prefix the browser sees.
fn set_cookie(
    key: &str,
    value: &str,
    seconds: u64,
    request: &HeaderMap,
) -> Option<[(HeaderName, String); 1]> {
    // Unlike the socket, the origin also tells of a proxy that ends TLS.
    let is_secure =
        request.get(header::ORIGIN).is_some_and(|it| it.as_bytes().starts_with(b"https:"));
    let secure = if is_secure { "; Secure" } else { "" };
    let name = cookie_name(key)?;
    let cookie = format!("{name}={value}; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}");
    Some([(header::SET_COOKIE, cookie)])
}

pub fn presented_token(headers: &HeaderMap) -> Option<Name> {
    presented(headers).map(|(_, token)| token)
}

pub async fn open(
    State(context): State<Context>,
    Extension(client): Extension<Client>,
    headers: HeaderMap,
    body: Document,
) -> Answer {
    let peer = match client {
        Client::Remote(peer) => peer,
        Client::Local => (Ipv4Addr::LOCALHOST, 0).into(),
    };
    let node = &context.node;
    let catalog = context.node.catalog();
    let name = body.required("username", Document::text)?;
    let password = body.required("password", Document::text)?;
    let Some(user) = gate::authenticate(node, &catalog, name, password, peer, &headers) else {
        return Err(match node.hindrance().filter(|_| catalog.users().next().is_none()) {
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
