//! The console's files, from the binary.

use axum::extract::Path;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use lebre_console::{ASSETS, File, PAGE};

use crate::http::error::{Answer, ApiError};

/// The page may load only its own files, has nothing inline, and cannot turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

fn answer(file: &File) -> Response {
    let headers = [
        (header::CONTENT_TYPE, file.media_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    (headers, file.bytes).into_response()
}

pub async fn page() -> Response {
    answer(&PAGE)
}

pub async fn asset(Path(name): Path<String>) -> Answer {
    ASSETS.iter().find(|file| file.name == name).map(answer).ok_or(ApiError::NotFound)
}
