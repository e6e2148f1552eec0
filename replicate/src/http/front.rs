//! Serves one HTTP client's connection to a gateway.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{ACCEPT, CONTENT_LENGTH, HOST, HeaderValue, UPGRADE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, Method, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Headers, Request, Response, is_event_stream};
use crate::dispatcher::GatewayHandle;
use crate::limits::MAX_REQUEST_BYTES;
use crate::wire;

const FORWARDED_FOR: &str = "x-forwarded-for";
const MAX_HEAD_BYTES: usize = 64 * 1024;
const BODY_WITHIN: Duration = Duration::from_mins(1);

pub async fn serve(mut socket: TcpStream, client: IpAddr, gateway: GatewayHandle) {
    let Ok(own) = socket.local_addr() else { return };
    let gateway = &gateway;
    let answer = service_fn(|request| async move {
        let response = match read(request, client, own).await {
            Ok(request) => ask(gateway, &request).await,
            Err(refusal) => refusal,
        };
        to_hyper(response).ok_or("a replica's reply is malformed")
    });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).max_buf_size(MAX_HEAD_BYTES).half_close(true);
    let _ = server.serve_connection(TokioIo::new(&mut socket), answer).await;
    // Closing on a body that is still arriving would reset the connection, and lose the refusal.
    let _ =
        timeout(Duration::from_secs(5), tokio::io::copy(&mut socket, &mut tokio::io::sink())).await;
}

/// Takes event streams out of what the client accepts. Returns false if the client accepts nothing
/// else.
fn forgo_events(headers: &mut HeaderMap) -> bool {
    let accepted = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
    let (events, others): (Vec<_>, Vec<_>) =
        accepted.flat_map(|value| value.split(',')).partition(|kind| is_event_stream(kind));
    if events.is_empty() {
        return true;
    }
    let others = others.join(",");
    let Some(others) = HeaderValue::from_str(others.trim()).ok().filter(|rest| !rest.is_empty())
    else {
        return false;
    };
    headers.insert(ACCEPT, others);
    true
}

/// `own` is the address to which the client has connected.
async fn read(
    request: hyper::Request<Incoming>,
    client: IpAddr,
    own: SocketAddr,
) -> Result<Request, Response> {
    let (mut head, body) = request.into_parts();
    let wants_events = !forgo_events(&mut head.headers);
    // A server may ignore an offer of HTTP/2, so that offer is not refused.
    let wants_upgrade = head.headers.get(UPGRADE).is_some_and(|protocol| protocol != "h2c");
    if head.method == Method::CONNECT || wants_upgrade || wants_events {
        return Err(Response::error(
            501,
            "upgrades, tunnels and event streams cannot be replicated",
        ));
    }
    let too_large = || Response::error(413, "a body of more than 4 MiB cannot be replicated");
    if body.size_hint().lower() > MAX_REQUEST_BYTES as u64 {
        return Err(too_large());
    }
    let body = match timeout(BODY_WITHIN, Limited::new(body, MAX_REQUEST_BYTES).collect()).await {
        Ok(Ok(body)) => body.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large()),
        Ok(Err(_)) => return Err(Response::error(400, "the body is malformed")),
        Err(_) => return Err(Response::error(408, "the body did not arrive in a minute")),
    };
    if !body.is_empty() || head.headers.contains_key(CONTENT_LENGTH) {
        head.headers.insert(CONTENT_LENGTH, HeaderValue::from(body.len()));
    }
    let earlier =
        head.headers.get_all(FORWARDED_FOR).iter().filter_map(|value| value.to_str().ok());
    let chain = earlier.chain([&*client.to_string()]).collect::<Vec<_>>().join(", ");
    let mut headers = Headers::of(&head.headers);
    headers.0.retain(|(name, _)| name != FORWARDED_FOR);
    headers.0.push((FORWARDED_FOR.into(), chain.into()));
    // Without a `Host` header, each replica would be sent its own address, and so a different
    // request.
    if !headers.0.iter().any(|(name, _)| name == HOST.as_str()) {
        let host = head.uri.authority().map_or_else(|| own.to_string(), ToString::to_string);
        headers.0.push((HOST.to_string(), host.into()));
    }
    let target = head.uri.path_and_query().map_or_else(|| "/".into(), ToString::to_string);
    Ok(Request { method: head.method.to_string(), target, headers, body })
}

async fn ask(gateway: &GatewayHandle, request: &Request) -> Response {
    match gateway.submit(vec![wire::encode(request).into()]).await.pop() {
        Some(Err(error)) => Response::error(error.status(), error.text()),
        reply => reply.and_then(|outcome| wire::decode(&outcome.ok()?)).unwrap_or_else(|| {
            Response::error(502, "the request is applied, but its reply cannot be read")
        }),
    }
}

fn to_hyper(Response { status, headers, body }: Response) -> Option<hyper::Response<Full<Bytes>>> {
    let mut response = hyper::Response::new(Full::new(body));
    *response.status_mut() = StatusCode::from_u16(status).ok()?;
    *response.headers_mut() = headers.into_map()?;
    Some(response)
}
