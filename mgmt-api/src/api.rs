//! The API of one node, to which the program hands the connections that it accepts.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use lebre_broker::Node;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::context::Context;
use crate::http::server::{CallerAddress, serve};
use crate::http::settings::Settings;
use crate::routes;
use crate::stats::history;

/// Clones are cheap, and share everything.
#[derive(Clone)]
pub struct Api {
    management: Router,
    metrics: Router,
    path_prefix: Arc<str>,
    client_timeout: Duration,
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
            client_timeout: settings.client_timeout,
        }
    }

    /// Answers requests until the connection ends.
    pub fn serve<S: AsyncRead + AsyncWrite + Send + 'static>(
        &self,
        socket: S,
        address: CallerAddress,
    ) -> impl Future<Output = ()> + Send + use<S> {
        let prefix =
            if address == CallerAddress::Local { "".into() } else { self.path_prefix.clone() };
        serve(socket, self.management.clone(), prefix, Some(address), self.client_timeout)
    }

    /// Like [`Self::serve`], for Prometheus's own port, which has only `/metrics*` and asks for no
    /// login.
    pub fn serve_metrics<S: AsyncRead + AsyncWrite + Send + 'static>(
        &self,
        socket: S,
    ) -> impl Future<Output = ()> + Send + use<S> {
        serve(socket, self.metrics.clone(), "".into(), None, self.client_timeout)
    }
}
