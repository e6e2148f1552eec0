//! HTTP on one connection. The binary owns the listeners and TLS.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, Request, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{self, AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_io_timeout::TimeoutStream;

use super::body::Unread;
use super::error::ApiError;

const LINGER: Duration = Duration::from_secs(2);
const MAX_HEAD_BYTES: usize = 64 * 1024;

/// Who is at the other end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallerAddress {
    /// The socket's remote address, never one that a header claims.
    Remote(SocketAddr),
    /// The broker's owner, on the control socket. It needs no login and may do everything.
    Local,
}

/// Answers requests until the connection ends.
pub async fn serve(
    socket: impl AsyncRead + AsyncWrite + Send + 'static,
    router: Router,
    prefix: Arc<str>,
    address: Option<CallerAddress>,
    client_timeout: Duration,
) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<Incoming>| {
        let unread = Unread::watch(&mut request);
        // The console's links are relative, so its address must end in a slash.
        let console = (request.uri().path() == &*prefix).then(|| format!("{prefix}/"));
        let answer = routed_uri(request.uri(), &prefix).map(|uri| {
            *request.uri_mut() = uri;
            if let Some(address) = address {
                request.extensions_mut().insert(address);
            }
            router.call(request)
        });
        async move {
            let mut response = match (answer, console) {
                (Some(answer), _) => answer.await?,
                (None, Some(console)) => Redirect::temporary(&console).into_response(),
                (None, None) => ApiError::NotFound.into_response(),
            };
            // Hyper may hang up after an unread body, and a client that was not told would lose its
            // next request.
            if unread.remains() {
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(harden(response))
        }
    });
    let mut socket = TimeoutStream::new(socket);
    socket.set_write_timeout(Some(client_timeout));
    let mut socket = Box::pin(socket);
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(client_timeout)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(&mut socket), service);
    match connection.await {
        // Closing on an unread body would reset the connection, and lose the refusal with it.
        Ok(()) => drop(timeout(LINGER, io::copy(&mut socket, &mut io::sink())).await),
        Err(error) => tracing::debug!(%error, "an HTTP connection ended"),
    }
}

/// The URI without the prefix, and without the trailing slash that RabbitMQ ignores.
fn routed_uri(uri: &Uri, prefix: &str) -> Option<Uri> {
    let path = uri.path().strip_prefix(prefix).filter(|path| path.starts_with('/'))?;
    let path = path.strip_suffix('/').filter(|path| !path.is_empty()).unwrap_or(path);
    // A browser resolves the names `.` and `..` away, even when they are percent-encoded.
    let names =
        path.split('/').map(|name| if matches!(name, "%." | "%..") { &name[1..] } else { name });
    let path = names.collect::<Vec<_>>().join("/");
    format!("{path}?{}", uri.query().unwrap_or_default()).parse().ok()
}

/// Answers hold names that users chose, so a browser must neither run nor keep them.
fn harden(mut response: Response) -> Response {
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
