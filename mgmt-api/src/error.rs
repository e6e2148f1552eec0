use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use lebre_broker::Fault;
use serde_json::json;

pub enum ApiError {
    BadRequest(Fault),
    BadCredentials,
    NotAdministrator,
    NotFound,
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let body = |error: &str, reason: &str| Json(json!({ "error": error, "reason": reason }));
        let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="lebre""#)];
        // RabbitMQ spells the two refusals differently, and clients tell them apart by that.
        match self {
            Self::BadRequest(fault) => {
                (StatusCode::BAD_REQUEST, body("bad_request", &fault.detail)).into_response()
            }
            Self::BadCredentials => {
                let body = body("not_authorized", "Not_Authorized");
                (StatusCode::UNAUTHORIZED, challenge, body).into_response()
            }
            Self::NotAdministrator => {
                let body = body("not_authorised", "Not administrator user");
                (StatusCode::UNAUTHORIZED, body).into_response()
            }
            Self::NotFound => {
                (StatusCode::NOT_FOUND, body("Object Not Found", "Not Found")).into_response()
            }
        }
    }
}
