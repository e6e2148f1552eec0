//! HTTP on one connection. The binary owns the listeners and TLS.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::extract::FromRef;
use axum::http::{HeaderValue, Request, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use lebre_broker::Node;
use tokio::io::{self, AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_io_timeout::TimeoutStream;

use crate::body::Unread;
use crate::error::ApiError;
use crate::history::{self, History};
use crate::routes;
use crate::workflows::worklist::Worklists;

const LINGER: Duration = Duration::from_secs(2);
const MAX_HEAD_BYTES: usize = 64 * 1024;

/// Who is at the other end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    /// The real peer, never what a header claims.
    Remote(SocketAddr),
    /// The broker's owner, on the control socket. It needs no login and may do everything.
    Local,
}

/// When the certificates that a TLS listener now uses expire, given its protocol.
pub type CertificateExpiry = Arc<dyn Fn(&str) -> Option<SystemTime> + Send + Sync>;

#[derive(Clone)]
pub struct Settings {
    /// What precedes every path on the management port.
    pub path_prefix: String,
    /// The largest definitions file to accept.
    pub max_body_bytes: usize,
    /// How long a client may be idle, take over a request's head, or stall in a body either way.
    pub patience: Duration,
    /// How long a login to the console lasts.
    pub session_lifetime: Duration,
    /// `/metrics` answers as `/metrics/per-object` does.
    pub per_object_metrics: bool,
    /// Labels of this node, for the overview.
    pub node_tags: BTreeMap<String, String>,
    pub certificate_expiry: CertificateExpiry,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            path_prefix: String::new(),
            max_body_bytes: 64 * 1024 * 1024,
            patience: Duration::from_secs(30),
            session_lifetime: Duration::from_hours(8),
            per_object_metrics: false,
            node_tags: BTreeMap::new(),
            certificate_expiry: Arc::new(|_| None),
        }
    }
}

/// What handlers share. They may also take just `State<Arc<Node>>`.
#[derive(Clone)]
pub(crate) struct Context {
    pub node: Arc<Node>,
    pub history: Arc<History>,
    pub settings: Arc<Settings>,
    pub worklists: Arc<Worklists>,
}

impl FromRef<Context> for Arc<Node> {
    fn from_ref(context: &Context) -> Self {
        context.node.clone()
    }
}

/// Clones are cheap, and share everything.
#[derive(Clone)]
pub struct Api {
    management: Router,
    metrics: Router,
    path_prefix: Arc<str>,
    patience: Duration,
}

impl Api {
    /// Starts to keep history, on the current runtime, until the node stops.
    pub fn new(node: Arc<Node>) -> Self {
        Self::with_settings(node, &Settings::default())
    }

    pub fn with_settings(node: Arc<Node>, settings: &Settings) -> Self {
        let history = history::start(node.clone());
        let context =
            Context { node, history, settings: settings.clone().into(), worklists: Arc::default() };
        let prefix = format!("/{}", settings.path_prefix.trim_matches('/'));
        Self {
            management: routes::management(&context),
            metrics: routes::metrics(&context),
            path_prefix: prefix.trim_end_matches('/').into(),
            patience: settings.patience,
        }
    }

    /// Answers requests until the connection ends.
    pub fn serve<S: AsyncRead + AsyncWrite + Send + 'static>(
        &self,
        socket: S,
        client: Client,
    ) -> impl Future<Output = ()> + Send + use<S> {
        let prefix = if client == Client::Local { "".into() } else { self.path_prefix.clone() };
        serve(socket, self.management.clone(), prefix, Some(client), self.patience)
    }

    /// The same for Prometheus's own port, which has only `/metrics*` and asks for no login.
    pub fn serve_metrics<S: AsyncRead + AsyncWrite + Send + 'static>(
        &self,
        socket: S,
    ) -> impl Future<Output = ()> + Send + use<S> {
        serve(socket, self.metrics.clone(), "".into(), None, self.patience)
    }
}

async fn serve(
    socket: impl AsyncRead + AsyncWrite + Send + 'static,
    router: Router,
    prefix: Arc<str>,
    client: Option<Client>,
    patience: Duration,
) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<Incoming>| {
        let unread = Unread::watch(&mut request);
        // The console's links are relative, so its address must end in a slash.
        let console = (request.uri().path() == &*prefix).then(|| format!("{prefix}/"));
        let answer = routed_uri(request.uri(), &prefix).map(|uri| {
            *request.uri_mut() = uri;
            if let Some(client) = client {
                request.extensions_mut().insert(client);
            }
            router.call(request)
        });
        async move {
            let mut response = match (answer, console) {
                (Some(answer), _) => answer.await?,
                (None, Some(console)) => Redirect::temporary(&console).into_response(),
                (None, None) => ApiError::NotFound.into_response(),
            };
            // Hyper may then hang up, and a client that was not told would lose its next request.
            if unread.remains() {
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(harden(response))
        }
    });
    let mut socket = TimeoutStream::new(socket);
    socket.set_write_timeout(Some(patience));
    let mut socket = Box::pin(socket);
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(patience)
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
