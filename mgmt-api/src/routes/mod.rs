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
    carries: Carries,
    versioned: Option<Versioned>,
    handler: MethodRouter<Context>,
}

/// What a request's body holds, which sets its limit.
#[derive(Clone, Copy)]
enum Carries {
    Fields,
    /// From anyone at all.
    Login,
    Message,
    Definitions,
}

impl Route {
    fn carrying(self, carries: Carries) -> Self {
        Self { carries, ..self }
    }

    /// It gives or takes an `ETag`.
    fn of(self, versioned: Versioned) -> Self {
        Self { versioned: Some(versioned), ..self }
    }

    /// What changes the broker or takes data out of it, but for publishes, which can be many.
    fn is_audited(&self) -> bool {
        let exports =
            ["/api/backup", "/api/definitions"].iter().any(|it| self.path.starts_with(it));
        exports
            || !(self.method.is_safe()
                || matches!(self.carries, Carries::Message)
                || self.path.starts_with("/api/previews"))
    }
}

macro_rules! verbs {
    ($($verb:ident $method:ident),*) => {$(
        fn $verb<T: 'static>(path: &'static str, rule: Rule, handler: impl Handler<T, Context>) -> Route {
            let handler = routing::$verb(handler);
            Route { method: Method::$method, path, rule, carries: Carries::Fields, versioned: None, handler }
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
    // Metrics for each object give names away, whichever path they are on.
    let guard = |route: Route| match route.path {
        "/metrics" if context.settings.per_object_metrics => {
            Route { rule: Rule::Monitoring, ..route }
        }
        _ => route,
    };
    router(table::all().map(guard), context)
}

/// Whoever opens Prometheus's own port decides who can reach it.
pub fn metrics(context: &Context) -> Router {
    let routes = table::all().filter(|route| route.path.starts_with("/metrics"));
    router(routes.map(|route| Route { rule: Rule::Open, ..route }), context)
}

fn router(routes: impl Iterator<Item = Route>, context: &Context) -> Router {
    let max_message_bytes = context.node.options().limits.max_message_bytes;
    let add = |router: Router<Context>, route: Route| {
        let body_limit = match route.carries {
            Carries::Fields => BodyLimit::SMALL,
            Carries::Login => BodyLimit(16 * 1024),
            Carries::Message => BodyLimit(max_message_bytes.div_ceil(3) * 4 + BodyLimit::SMALL.0),
            Carries::Definitions => BodyLimit(context.settings.max_body_bytes),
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
