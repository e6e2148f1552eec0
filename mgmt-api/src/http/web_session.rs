//! The secrets by which a browser proves that it has logged in.
//!
//! A web session takes two secrets. The cookie is hidden from scripts, but a browser sends it to every
//! port of the host. The key is known to the page's origin alone, and travels in a header that no
//! other site can set. Neither is of use without the other.

use axum::http::{HeaderMap, HeaderName, header};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use headers::{Cookie, HeaderMapExt};
use lebre_broker::web_sessions::token_of;
use lebre_engine::catalog::Name;

pub const KEY_HEADER: &str = "lebre-session";

pub fn new_secret() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 24]>())
}

/// Each web session has its own cookie name, or brokers on one host would overwrite each other's
/// cookies.
fn cookie_name(key: &str) -> Option<String> {
    let start = key.get(..8)?;
    let is_plain = start.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    is_plain.then(|| format!("lebre-{start}"))
}

pub fn token(key: &str, cookie: &str) -> Name {
    token_of(format!("{key} {cookie}").as_bytes())
}

/// Returns the web session key that a request presents, and the token that the key and the cookie make.
pub fn presented(headers: &HeaderMap) -> Option<(&str, Name)> {
    let key = headers.get(KEY_HEADER)?.to_str().ok()?;
    Some((key, token(key, headers.typed_get::<Cookie>()?.get(&cookie_name(key)?)?)))
}

/// Without a `Path`, the cookie goes to `/api` under whatever prefix the browser sees.
pub fn set_cookie(
    key: &str,
    value: &str,
    seconds: u64,
    request: &HeaderMap,
) -> Option<[(HeaderName, String); 1]> {
    // The origin shows HTTPS even where a proxy ends TLS, which the socket would not.
    let is_secure =
        request.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let secure = if is_secure { "; Secure" } else { "" };
    let name = cookie_name(key)?;
    let cookie = format!("{name}={value}; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}");
    Some([(header::SET_COOKIE, cookie)])
}

pub fn presented_token(headers: &HeaderMap) -> Option<Name> {
    presented(headers).map(|(_, token)| token)
}
