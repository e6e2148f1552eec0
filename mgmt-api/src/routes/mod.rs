//! Makes routers from the table. There is no other way to add a route, and none without a rule.

mod table;

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{self, MethodRouter};
use axum::{Router, middleware};

use crate::context::Context;
use crate::http::access::Rule;
use crate::http::body::BodyLimit;
use crate::http::conditional::{self, Versioned};
use crate::http::error::ApiError;
use crate::http::gate::{self, Gate, Purpose};

pub struct Route {
    method: Method,
    path: &'static str,
    rule: Rule,
    body_kind: BodyKind,
    versioned: Option<Versioned>,
    handler: MethodRouter<Context>,
}

/// What a request's body holds, which sets its limit.
#[derive(Clone, Copy)]
enum BodyKind {
    Fields,
    /// Small, because anyone can send it.
    Login,
    Message,
    Definitions,
}

impl Route {
    fn with_body(self, body_kind: BodyKind) -> Self {
        Self { body_kind, ..self }
    }

    /// Makes the route send an `ETag`, or honour conditions on one.
    fn of(self, versioned: Versioned) -> Self {
        Self { versioned: Some(versioned), ..self }
    }

    /// Whether calls are logged: those that change the broker or export its data, except publishes,
    /// which can be many.
    fn is_audited(&self) -> bool {
        let exports =
            ["/api/backup", "/api/definitions"].iter().any(|prefix| self.path.starts_with(prefix));
        exports
            || !(self.method.is_safe()
                || matches!(self.body_kind, BodyKind::Message)
                || self.path.starts_with("/api/previews"))
    }
}

macro_rules! verbs {
    ($($verb:ident $method:ident),*) => {$(
        fn $verb<T: 'static>(path: &'static str, rule: Rule, handler: impl Handler<T, Context>) -> Route {
            let handler = routing::$verb(handler);
            Route { method: Method::$method, path, rule, body_kind: BodyKind::Fields, versioned: None, handler }
        }
    )*};
}
verbs!(get GET, put PUT, post POST, delete DELETE);

/// The method and path of every route.
#[cfg(test)]
pub fn all() -> impl Iterator<Item = (Method, &'static str)> {
    table::all().map(|route| (route.method, route.path))
}

pub fn management(context: &Context) -> Router {
    // Metrics for each object reveal names, so they need a login on `/metrics` too.
    let guard = |route: Route| match route.path {
        "/metrics" if context.settings.per_object_metrics => {
            Route { rule: Rule::Monitoring, ..route }
        }
        _ => route,
    };
    router(table::all().map(guard), context)
}

/// Prometheus's own port asks for no login. The operator who opens it decides who can reach it.
pub fn metrics(context: &Context) -> Router {
    let routes = table::all().filter(|route| route.path.starts_with("/metrics"));
    router(routes.map(|route| Route { rule: Rule::Open, ..route }), context)
}

fn router(routes: impl Iterator<Item = Route>, context: &Context) -> Router {
    let max_message_bytes = context.node.options().limits.max_message_bytes;
    let add = |router: Router<Context>, route: Route| {
        let body_limit = match route.body_kind {
            BodyKind::Fields => BodyLimit::SMALL,
            BodyKind::Login => BodyLimit(16 * 1024),
            BodyKind::Message => BodyLimit(max_message_bytes.div_ceil(3) * 4 + BodyLimit::SMALL.0),
            BodyKind::Definitions => BodyLimit(context.settings.max_body_bytes),
        };
        let purpose = Purpose::of(route.path);
        let gate = Gate {
            node: context.node.clone(),
            rule: route.rule,
            purpose,
            body_limit,
            is_audited: route.is_audited(),
        };
        let gate = middleware::from_fn_with_state(gate, gate::pass);
        let handler = match route.versioned {
            Some(versioned) => {
                let state = (context.node.clone(), versioned);
                route.handler.route_layer(middleware::from_fn_with_state(state, conditional::pass))
            }
            None => route.handler,
        };
        router.route(route.path, handler.route_layer(gate))
    };
    routes
        .fold(Router::new(), add)
        .method_not_allowed_fallback(async || ApiError::MethodNotAllowed)
        .fallback(async || ApiError::NotFound)
        .with_state(context.clone())
}
