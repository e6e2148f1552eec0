//! Authenticates and authorises each request, before its handler runs or any of its body is read.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::extract::rejection::RawPathParamsRejection;
use axum::extract::{RawPathParams, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::IntoResponse;
use headers::authorization::Basic;
use headers::{Authorization, HeaderMapExt};
use lebre_broker::Node;
use lebre_broker::web_sessions::WebSession;
use lebre_engine::catalog::{Catalog, UserRecord};
use serde_json::json;

use super::access::{Caller, Rule};
use super::body::BodyLimit;
use super::error::{Answer, ApiError, failed_check};
use super::server::CallerAddress;
use super::web_session;

/// What a route is for. This decides how it is answered on a cluster's node that is out of service.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The request is refused, because the node's catalog may be stale.
    Work,
    /// The health check fails, even for a caller whom the node's catalog does not know.
    Probe,
    /// The request is served if the node's catalog knows the caller.
    Diagnosis,
}

impl Purpose {
    pub fn of(path: &str) -> Self {
        let mut segments = path.split('/').filter(|segment| !["", "api"].contains(segment));
        match segments.next() {
            Some("health" | "healthchecks" | "aliveness-test") => Self::Probe,
            None | Some("cluster" | "console" | "metrics" | "session") => Self::Diagnosis,
            _ => Self::Work,
        }
    }
}

#[derive(Clone)]
pub struct Gate {
    pub node: Arc<Node>,
    pub rule: Rule,
    pub purpose: Purpose,
    pub body_limit: BodyLimit,
    /// Whether each call goes into the log.
    pub is_audited: bool,
}

pub async fn pass(
    State(gate): State<Gate>,
    parameters: Result<RawPathParams, RawPathParamsRejection>,
    mut request: Request,
    next: Next,
) -> Answer {
    let node = &gate.node;
    let unavailable_reason = node.is_clustered().then(|| node.unavailable_reason()).flatten();
    if let Some(why) = unavailable_reason.as_ref().filter(|_| gate.purpose == Purpose::Work) {
        return Err(ApiError::Unavailable(why.clone()));
    }
    if gate.rule != Rule::Open {
        let catalog = node.catalog();
        let caller = match (
            gate.identify(&catalog, &request, unavailable_reason.is_none()),
            unavailable_reason,
        ) {
            (Some(caller), _) => caller,
            (None, Some(why)) if gate.purpose == Purpose::Probe => {
                return Ok(failed_check(&why, json!({})).into_response());
            }
            (None, Some(why)) if catalog.users().next().is_none() => {
                return Err(ApiError::Unavailable(why));
            }
            // The session may still be valid, so the browser must not be told to drop it.
            (None, Some(why)) if web_session::presented_token(request.headers()).is_some() => {
                return Err(ApiError::Unavailable(format!(
                    "{why}. Log in again to use this node meanwhile"
                )));
            }
            (None, _) if request.headers().contains_key(web_session::KEY_HEADER) => {
                return Err(ApiError::NoSession("The session has ended"));
            }
            (None, _) => return Err(ApiError::BadCredentials),
        };
        let parameters = parameters.map_err(|_| ApiError::bad("the path is not UTF-8"))?;
        let vhost = parameters.iter().find(|(key, _)| *key == "vhost");
        gate.rule.check(&caller, vhost.and_then(|(_, name)| catalog.vhost_named(name)))?;
        request.extensions_mut().insert(caller);
    }
    if !request.method().is_safe() && is_cross_site(request.headers()) {
        return Err(ApiError::NotAuthorised("Cross-site requests are refused".into()));
    }
    request.extensions_mut().insert(gate.body_limit);
    let audit = gate.is_audited.then(|| {
        let user = request.extensions().get::<Caller>().and_then(Caller::name).cloned();
        (user, format!("{} {}", request.method(), request.uri().path()))
    });
    let response = next.run(request).await;
    if let Some((user, request)) = audit {
        tracing::info!(
            user = user.as_deref(),
            request,
            status = response.status().as_u16(),
            "API call"
        );
    }
    Ok(response)
}

impl Gate {
    fn identify(
        &self,
        catalog: &Catalog,
        request: &Request,
        is_in_service: bool,
    ) -> Option<Caller> {
        let CallerAddress::Remote(remote) = *request.extensions().get()? else {
            return Some(Caller::Owner);
        };
        let node = &self.node;
        let headers = request.headers();
        let user = if headers.contains_key(web_session::KEY_HEADER) {
            let user = match node.web_session(
                &web_session::presented_token(headers)?,
                catalog,
                is_in_service,
            ) {
                WebSession::Open(user) => user,
                // A console that is open when the node is cut off goes on showing why.
                WebSession::Unconfirmed(user)
                    if self.purpose == Purpose::Diagnosis
                        && request.uri().path().ends_with("/api/cluster") =>
                {
                    user
                }
                WebSession::Unconfirmed(_) | WebSession::Unknown => return None,
            };
            node.options().login.admits(&user.name, source(remote, headers)).then_some(user)
        } else {
            let login: Authorization<Basic> = headers.typed_get()?;
            authenticate(node, catalog, login.username(), login.password(), remote, headers)
        };
        user.cloned().map(Caller::User)
    }
}

/// Checks a password, counts the attempt, and logs a refusal.
pub fn authenticate<'a>(
    node: &Node,
    catalog: &'a Catalog,
    name: &str,
    password: &str,
    remote: SocketAddr,
    headers: &HeaderMap,
) -> Option<&'a UserRecord> {
    let user = node.options().login.authenticate(
        catalog,
        name,
        password.as_bytes(),
        source(remote, headers),
    );
    node.count_api_login(user.is_some());
    if user.is_none() {
        // An unknown name is not logged, since it may be a password typed in the wrong place.
        let user = catalog.user(name).map(|user| &*user.name);
        tracing::warn!(user, peer = %remote, "HTTP login refused");
    }
    user
}

/// Returns the address that counts for `loopback_users`. That is the socket's, unless the caller passes
/// on a request from elsewhere: a proxy does, and so does a browser for a page whose name has been
/// pointed at this machine. No header can make a remote caller count as local.
pub fn source(remote: SocketAddr, headers: &HeaderMap) -> IpAddr {
    let is_own_name = |host: &str| {
        let host = host.trim_matches(['[', ']']);
        !host.contains('.') || host.ends_with(".localhost") || host.parse::<IpAddr>().is_ok()
    };
    let is_direct = headers.get(header::HOST).is_none_or(|host| {
        Authority::try_from(host.as_bytes()).is_ok_and(|authority| is_own_name(authority.host()))
    }) && !["forwarded", "x-forwarded-for", "x-real-ip"]
        .iter()
        .any(|name| headers.contains_key(*name));
    if is_direct { remote.ip() } else { Ipv4Addr::UNSPECIFIED.into() }
}

/// A browser adds its stored Basic credentials to the requests of any page, but it also says where
/// that page is from. Scripts send neither of these headers.
fn is_cross_site(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    headers.get(header::ORIGIN).is_some_and(|origin| {
        let authority = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
        authority.zip(headers.get(header::HOST)).is_none_or(|((_, origin), host)| host != origin)
    })
}
