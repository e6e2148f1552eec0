//! Refusals, with RabbitMQ's status codes and names.

use std::fmt::Display;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use lebre_engine::catalog::CommandOutcome;
use lebre_engine::{Error, ErrorKind};
use serde_json::{Value, json};

pub const VALIDATION_FAILED: &str = "Validation failed\n\n";

pub type Answer<T = Response> = Result<T, ApiError>;

#[derive(Debug, PartialEq, Eq)]
pub enum ApiError {
    BadRequest(String),
    BadPage {
        error: &'static str,
        reason: String,
    },
    BadCredentials,
    /// Like `BadCredentials`, but without the challenge that makes a browser ask for a password
    /// itself.
    NoSession(&'static str),
    NotAuthorised(String),
    /// The object that the path names does not exist.
    NotFound,
    /// An object that a write refers to does not exist.
    MissingTarget(String),
    MethodNotAllowed,
    BodyStalled,
    PreconditionFailed(String),
    TooLarge {
        limit_bytes: usize,
    },
    Unavailable(String),
}

impl ApiError {
    pub(crate) fn bad(reason: impl Display) -> Self {
        Self::BadRequest(reason.to_string())
    }

    pub(crate) fn into_reason(self) -> String {
        self.into_parts().2
    }

    /// Returns the status of the response, and its fields `error` and `reason`.
    fn into_parts(self) -> (StatusCode, &'static str, String) {
        use StatusCode as Code;
        match self {
            Self::BadRequest(reason) => (Code::BAD_REQUEST, "bad_request", reason),
            Self::BadPage { error, reason } => (Code::BAD_REQUEST, error, reason),
            // RabbitMQ spells the two refusals differently, and clients tell them apart by that.
            Self::BadCredentials => (Code::UNAUTHORIZED, "not_authorized", "Not_Authorized".into()),
            Self::NoSession(reason) => (Code::UNAUTHORIZED, "not_authorized", reason.into()),
            Self::NotAuthorised(reason) => (Code::UNAUTHORIZED, "not_authorised", reason),
            Self::NotFound => (Code::NOT_FOUND, "Object Not Found", "Not Found".into()),
            Self::MissingTarget(reason) => (Code::NOT_FOUND, "not_found", reason),
            Self::MethodNotAllowed => {
                (Code::METHOD_NOT_ALLOWED, "method_not_allowed", "Method Not Allowed".into())
            }
            Self::BodyStalled => {
                (Code::REQUEST_TIMEOUT, "request_timeout", "the body stopped arriving".into())
            }
            Self::PreconditionFailed(reason) => {
                (Code::PRECONDITION_FAILED, "precondition_failed", reason)
            }
            Self::TooLarge { limit_bytes } => {
                let reason =
                    format!("Exceeded HTTP request body size limit of {limit_bytes} bytes");
                (Code::BAD_REQUEST, "bad_request", reason)
            }
            Self::Unavailable(reason) => (Code::SERVICE_UNAVAILABLE, "service_unavailable", reason),
        }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        match error.kind {
            ErrorKind::AccessRefused => Self::NotAuthorised(error.detail),
            ErrorKind::NotFound => Self::MissingTarget(error.detail),
            ErrorKind::Unavailable => Self::Unavailable(error.detail),
            _ => Self::BadRequest(error.detail),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let asks_for_login = self == Self::BadCredentials;
        let (status, error, reason) = self.into_parts();
        let body = Json(json!({ "error": error, "reason": reason }));
        let mut response = (status, body).into_response();
        if asks_for_login {
            let challenge = HeaderValue::from_static(r#"Basic realm="lebre""#);
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

/// A refusal in the form that RabbitMQ gives to a policy, a parameter or a limit.
pub fn invalid(reason: impl Display) -> ApiError {
    ApiError::bad(format_args!("{VALIDATION_FAILED}{reason}\n"))
}

/// The answer to a PUT.
pub fn put_status(outcome: CommandOutcome) -> StatusCode {
    match outcome {
        CommandOutcome::Created | CommandOutcome::Queue { is_new: true, .. } => StatusCode::CREATED,
        _ => StatusCode::NO_CONTENT,
    }
}

/// The answer to a DELETE.
pub fn delete_status(outcome: CommandOutcome) -> Answer<StatusCode> {
    match outcome {
        CommandOutcome::Unchanged => Err(ApiError::NotFound),
        _ => Ok(StatusCode::NO_CONTENT),
    }
}

/// The answer of a health check that fails. `details` must be an object.
pub fn failed_check(reason: &str, mut details: Value) -> (StatusCode, Json<Value>) {
    details["status"] = "failed".into();
    details["reason"] = reason.into();
    (StatusCode::SERVICE_UNAVAILABLE, Json(details))
}
