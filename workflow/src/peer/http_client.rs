//! Makes the HTTP client of one URL, which goes through a proxy if the environment names one.
//!
//! The client follows no redirect. It has no timeout either, since a task has its own.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::PROXY_AUTHORIZATION;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper::{Request, Uri};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connect, Connected, Connection, HttpConnector};
use hyper_util::client::legacy::{Client, ResponseFuture};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tower_service::Service;

const KEEPALIVE: Duration = Duration::from_secs(15);

/// Sends a request over pooled connections. The box hides which connector makes them.
pub type HttpClient = Box<dyn Fn(Request<Full<Bytes>>) -> ResponseFuture + Send + Sync>;

pub fn for_uri(uri: &Uri, proxies: &Matcher) -> Result<HttpClient, String> {
    let without_alpn = tls_config()?;
    let mut tls = without_alpn.clone();
    tls.alpn_protocols = vec![b"http/1.1".to_vec()];
    let direct = HttpsConnector::from((tcp_connector(), tls.clone()));
    let Some(proxy) = proxies.intercept(uri) else {
        return Ok(pooled(direct));
    };
    if uri.scheme_str() == Some("https") {
        let to_proxy = HttpsConnector::from((tcp_connector(), without_alpn));
        let tunnel = Tunnel::new(proxy.uri().clone(), to_proxy);
        let tunnel = proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth);
        return Ok(pooled(HttpsConnector::from((tunnel, tls))));
    }
    let send = pooled(ProxyConnector { proxy: proxy.uri().clone(), inner: direct });
    Ok(Box::new(move |mut request| {
        if let Some(login) = proxy.basic_auth() {
            request.headers_mut().entry(PROXY_AUTHORIZATION).or_insert_with(|| login.clone());
        }
        send(request)
    }))
}

fn pooled(connector: impl Connect + Clone + Send + Sync + 'static) -> HttpClient {
    let client =
        Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector);
    Box::new(move |request| client.request(request))
}

/// Keepalives end a call whose server has vanished, even if its task has no timeout.
fn tcp_connector() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(3));
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(Duration::from_secs(30)));
    tcp
}

/// Trusts the system's roots. A machine that has none can still call `http://` URLs.
fn tls_config() -> Result<ClientConfig, String> {
    let mut roots = RootCertStore::empty();
    let found = rustls_native_certs::load_native_certs().certs;
    if let (0, 1..) = roots.add_parsable_certificates(found) {
        return Err("none of the system's root certificates can be read".into());
    }
    #[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

/// Connects to the proxy, whatever the destination. A proxy forwards plain HTTP without a tunnel.
#[derive(Clone)]
struct ProxyConnector {
    proxy: Uri,
    inner: HttpsConnector<HttpConnector>,
}

/// Tells hyper that the other end is a proxy, so that each request names its whole URL.
struct ProxyStream(MaybeHttpsStream<TokioIo<TcpStream>>);

impl Service<Uri> for ProxyConnector {
    type Response = ProxyStream;
    type Error = Box<dyn Error + Send + Sync>;
    type Future = BoxFuture<'static, Result<ProxyStream, Self::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        self.inner.call(self.proxy.clone()).map_ok(ProxyStream).boxed()
    }
}

impl Connection for ProxyStream {
    fn connected(&self) -> Connected {
        self.0.connected().proxy(true)
    }
}

impl Read for ProxyStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl Write for ProxyStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
