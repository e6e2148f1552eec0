//! The state that all handlers share.

use std::sync::Arc;

use axum::extract::FromRef;
use lebre_broker::Node;

use crate::http::settings::Settings;
use crate::stats::history::History;
use crate::worklists::Worklists;

/// A handler or an extractor that needs only one part can take that, as in `State<Arc<Node>>`.
#[derive(Clone)]
pub struct Context {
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

impl FromRef<Context> for Arc<History> {
    fn from_ref(context: &Context) -> Self {
        context.history.clone()
    }
}

impl FromRef<Context> for Arc<Settings> {
    fn from_ref(context: &Context) -> Self {
        context.settings.clone()
    }
}
