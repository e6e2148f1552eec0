//! Users and their passwords.

use std::collections::HashSet;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::{Extension, Json};
use base64::prelude::{BASE64_STANDARD, Engine};
use lebre_broker::Node;
use lebre_engine::auth::{self, Tag};
use lebre_engine::catalog::{Command, Hashing, Object, Password, UserRecord, Vhost};
use serde_json::{Value, json};

use super::changes::{self, in_vhost, label};
use super::path_filter::show;
use super::{limits, permissions};
use crate::http::access::Caller;
use crate::http::conditional::Condition;
use crate::http::error::{Answer, ApiError, delete_status};
use crate::http::gate;
use crate::http::server::CallerAddress;
use crate::json::document::{Document, nested, tags};
use crate::json::listing::{BY_NAME, Listing};

const HASHINGS: [Hashing; 3] = [Hashing::Sha256, Hashing::Sha512, Hashing::Md5];

/// The hash algorithms to use where a request names none.
#[derive(Clone, Copy)]
pub struct Hashings {
    pub of_passwords: Hashing,
    pub of_hashes: Hashing,
}

impl Hashings {
    pub fn all(hashing: Hashing) -> Self {
        Self { of_passwords: hashing, of_hashes: hashing }
    }
}

fn hashing_name(hashing: Hashing) -> &'static str {
    match hashing {
        Hashing::Sha256 => "rabbit_password_hashing_sha256",
        Hashing::Sha512 => "rabbit_password_hashing_sha512",
        Hashing::Md5 => "rabbit_password_hashing_md5",
    }
}

/// A password or a limit that the body does not mention stays as it is.
pub fn parse(name: &str, body: &Document, hashings: Hashings) -> Answer<Vec<Command>> {
    let missing = || ApiError::bad("tags_not_present: 'tags' is required, and may be empty");
    let tags = Some(tags(body)?.ok_or_else(missing)?);
    let password = match (body.text("password")?, body.text("password_hash")?) {
        (Some(_), Some(_)) => {
            return Err(ApiError::bad("both_password_and_password_hash_are_provided"));
        }
        (Some(plain), None) => Some(auth::hash_password(hashings.of_passwords, plain.as_bytes())),
        (None, Some(hash)) => Some(parse_hash(hash, body, hashings.of_hashes)?),
        // A null may be meant to remove the password, so it must not be silently ignored.
        (None, None) if body.0.contains_key("password_hash") => {
            return Err(ApiError::bad("not_base64: 'password_hash' is null; \"\" stands for none"));
        }
        (None, None) => None,
    };
    let limits = limits::USER.parse(&nested(body, "limits")?)?.into_iter();
    let limits = limits.map(|(limit, value)| limits::of_user(name, limit, Some(value)));
    Ok([Command::PutUser { name: name.into(), password, tags }].into_iter().chain(limits).collect())
}

fn parse_hash(hash: &str, body: &Document, default: Hashing) -> Answer<Password> {
    // The `base64` command breaks a SHA-512 hash over two lines.
    let hash = BASE64_STANDARD.decode(hash.split_ascii_whitespace().collect::<String>());
    let hash = hash.map_err(|_| {
        ApiError::bad("not_base64: 'password_hash' is no hash; a plain password goes in 'password'")
    })?;
    let hashing = match body.text("hashing_algorithm")? {
        None | Some("") => default,
        Some(name) => {
            HASHINGS.into_iter().find(|known| hashing_name(*known) == name).ok_or_else(|| {
                let known = HASHINGS.map(hashing_name).join(", ");
                ApiError::bad(format_args!("'hashing_algorithm' must be one of {known}"))
            })?
        }
    };
    Ok(Password { hashing, hash: hash.into() })
}

pub fn render(user: &UserRecord) -> Value {
    json!({
        "name": user.name,
        "password_hash": BASE64_STANDARD.encode(&user.password.hash),
        "hashing_algorithm": hashing_name(user.password.hashing),
        "tags": user.tags,
        "limits": limits::render(&user.limits),
    })
}

pub async fn whoami(caller: Caller) -> Json<Value> {
    Json(match caller {
        Caller::User(user) => {
            json!({ "name": user.name, "tags": user.tags, "is_internal_user": true })
        }
        Caller::Owner => {
            json!({ "name": "", "tags": [Tag::Administrator.name()], "is_internal_user": false })
        }
    })
}

/// The old password is required, so that a session left open is not enough to change it.
pub async fn change_own_password(
    State(node): State<Arc<Node>>,
    Extension(address): Extension<CallerAddress>,
    headers: HeaderMap,
    caller: Caller,
    body: Document,
) -> Answer<StatusCode> {
    let (Some(name), CallerAddress::Remote(remote)) = (caller.name(), address) else {
        return Err(ApiError::bad("the broker's owner has no password"));
    };
    let old = body.required("old_password", Document::text)?;
    let new = body.required("password", Document::text)?;
    if new.is_empty() {
        return Err(ApiError::bad("the new password is empty"));
    }
    let catalog = node.catalog();
    gate::authenticate(&node, &catalog, name, old, remote, &headers)
        .ok_or_else(|| ApiError::bad("the present password is wrong"))?;
    let password = Some(auth::hash_password(node.options().login.hashing, new.as_bytes()));
    let command = Command::PutUser { name: name.clone(), password, tags: None };
    Condition::unchanged(&catalog, Object::User(name.clone())).commit(&node, command).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn list(State(node): State<Arc<Node>>, listing: Listing) -> Answer {
    let rows = move || node.catalog().users().map(render).collect();
    listing.answer(BY_NAME, rows, |row, out| out.put_all(row)).await
}

pub async fn without_permissions(State(node): State<Arc<Node>>, listing: Listing) -> Answer {
    let rows = move || {
        let catalog = node.catalog();
        let permitted: HashSet<_> = catalog
            .vhosts()
            .flat_map(Vhost::permissions)
            .map(|permission| &permission.user)
            .collect();
        catalog.users().filter(|user| !permitted.contains(&user.name)).map(render).collect()
    };
    listing.answer(BY_NAME, rows, |row, out| out.put_all(row)).await
}

pub async fn get(
    State(node): State<Arc<Node>>,
    Path(name): Path<String>,
    listing: Listing,
) -> Answer {
    show(&listing, node.catalog().user(&name).map(render))
}

pub async fn put(
    State(node): State<Arc<Node>>,
    condition: Condition,
    Path(name): Path<String>,
    body: Document,
) -> Answer {
    let mut commands = parse(&name, &body, Hashings::all(node.options().login.hashing))?;
    let is_new = node.catalog().user(&name).is_none();
    if is_new {
        let by_vhost = nested(&body, "permissions")?;
        for vhost in by_vhost.0.keys() {
            commands.push(in_vhost(vhost, permissions::parse(&name, &nested(&by_vhost, vhost)?)?));
        }
    }
    changes::put(&node, condition, &label("user", &name, None), commands, is_new).await
}

pub async fn delete(
    State(node): State<Arc<Node>>,
    condition: Condition,
    Path(name): Path<String>,
) -> Answer<StatusCode> {
    delete_status(condition.commit(&node, Command::DeleteUser(name.into())).await?)
}

/// Users that do not exist are skipped.
pub async fn bulk_delete(State(node): State<Arc<Node>>, body: Document) -> Answer<StatusCode> {
    let deletion = |name: &str| (label("user", name, None), Command::DeleteUser(name.into()));
    let names = body.get("users").and_then(Value::as_array);
    let steps =
        names.and_then(|names| names.iter().map(|name| name.as_str().map(deletion)).collect());
    let steps = steps.ok_or_else(|| ApiError::bad("'users' must be a list of names"))?;
    node.commit(Command::All(steps)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn hash_password(
    State(node): State<Arc<Node>>,
    Path(plain): Path<String>,
) -> Json<Value> {
    let password = auth::hash_password(node.options().login.hashing, plain.as_bytes());
    Json(json!({ "ok": BASE64_STANDARD.encode(password.hash) }))
}
