//! A service that is an HTTP endpoint.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER};
use hyper::{HeaderMap, Method, Request, StatusCode, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use percent_encoding::{CONTROLS, percent_decode_str, utf8_percent_encode};
use serde_json::Value;
use url::Url;

use super::command::MAX_READ_BYTES;
use super::http_client::{self, HttpClient};
use super::service::{parse_output, too_large};
use crate::{Call, Failure};

const SHOWN_BODY_BYTES: usize = 500;

pub struct Endpoint {
    uri: Uri,
    /// The headers that every call has.
    headers: HeaderMap,
    send: HttpClient,
}

impl Endpoint {
    /// A user and password in the URL become an `Authorization` header, in place of one in `given`.
    pub fn new(
        url: &str,
        given: &BTreeMap<String, String>,
        proxies: &Matcher,
    ) -> Result<Self, String> {
        let mut url = Url::parse(url)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()))
            .ok_or("its url must begin with http:// or https://")?;
        let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("*/*"))]);
        for (name, value) in given {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, value) = header.ok_or(format!("the header \"{name}\" cannot be sent"))?;
            headers.insert(name, value);
        }
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if let Some(login) = take_login(&mut url) {
            headers.insert(AUTHORIZATION, login);
        }
        let uri = url.as_str().parse().map_err(|error| format!("its url is malformed: {error}"))?;
        Ok(Self { send: http_client::for_uri(&uri, proxies)?, uri, headers })
    }
}

fn take_login(url: &mut Url) -> Option<HeaderValue> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let login: Vec<u8> = percent_decode_str(&login).collect();
    url.set_username("").and(url.set_password(None)).ok()?;
    format!("Basic {}", BASE64_STANDARD.encode(login)).try_into().ok()
}

/// The text has only the root cause. It goes into the history, so it must not quote the URL, which
/// may hold a secret.
fn failure(what: &str, error: &(dyn Error + 'static), is_sent: bool) -> Failure {
    let cause = std::iter::successors(Some(error), |cause| (*cause).source()).last();
    let text = format!("{what}: {}", cause.unwrap_or(error));
    Failure { is_outcome_unknown: is_sent, ..Failure::passing(text) }
}

/// RFC 9110 allows a number of seconds, or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until_date =
        || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

pub async fn post(endpoint: Arc<Endpoint>, call: Call) -> Result<Value, Failure> {
    let mut request = Request::new(Value::Object(call.input).to_string().into());
    *request.method_mut() = Method::POST;
    *request.uri_mut() = endpoint.uri.clone();
    let headers = request.headers_mut();
    headers.clone_from(&endpoint.headers);
    let encoded = |key| {
        let key = utf8_percent_encode(key, CONTROLS).to_string();
        HeaderValue::try_from(key).map_err(Failure::passing)
    };
    headers.insert("idempotency-key", encoded(&call.key)?);
    if let Some(undoes) = &call.undoes {
        headers.insert("lebre-undoes", encoded(&undoes.key)?);
        headers.insert("lebre-outcome", HeaderValue::from_static(undoes.outcome()));
    }
    let mut response = (endpoint.send)(request)
        .await
        .map_err(|error| failure("error sending request", &error, !error.is_connect()))?;
    let status = response.status();
    let mut body = Vec::new();
    while body.len() <= MAX_READ_BYTES
        && let Some(frame) = response.frame().await
    {
        let frame = frame.map_err(|error| failure("error decoding response body", &error, true))?;
        body.extend(frame.into_data().unwrap_or_default());
    }
    let error = format!(
        "HTTP {status}: {}",
        String::from_utf8_lossy(&body[..body.len().min(SHOWN_BODY_BYTES)]).trim()
    );
    let passing = || {
        Failure::passing(&error).retry_after(retry_after(response.headers()).unwrap_or_default())
    };
    match status {
        _ if status.is_success() && body.len() > MAX_READ_BYTES => Err(too_large()),
        _ if status.is_success() => parse_output(&body),
        StatusCode::REQUEST_TIMEOUT | StatusCode::CONFLICT | StatusCode::TOO_MANY_REQUESTS => {
            Err(passing())
        }
        // A proxy gives these statuses, and does not know what the service behind it has done.
        StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT => {
            Err(passing().with_unknown_outcome())
        }
        _ if status.is_server_error() => Err(passing()),
        _ => Err(Failure::for_good(&error)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}";

    /// Makes one call, and returns the head of the request that a server of the test's own got.
    /// `SERVER` stands for that server's address.
    async fn exchange(url: &str, proxy: &str, reply: &str) -> (String, Result<Value, Failure>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let proxies = Matcher::builder().all(proxy.replace("SERVER", &address)).build_lossy();
        let headers = [("Authorization".into(), "Bearer x".into())].into();
        let endpoint = Endpoint::new(&url.replace("SERVER", &address), &headers, &proxies).unwrap();
        let call = json!({"service": "s", "input": {}, "key": "i/t/1", "instance": "i", "task": "t", "attempt": 1});
        let serve = async {
            let (mut socket, _) = listener.accept().await.unwrap();
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") {
                head.push(socket.read_u8().await.unwrap());
            }
            socket.write_all(reply.as_bytes()).await.unwrap();
            (String::from_utf8(head).unwrap(), socket)
        };
        let ((head, _socket), output) =
            tokio::join!(serve, post(endpoint.into(), serde_json::from_value(call).unwrap()));
        (head, output)
    }

    #[tokio::test]
    async fn a_login_in_the_url_becomes_a_header() {
        let (head, output) = exchange("http://ana:p%40ss@SERVER/t?a=1", "", OK).await;
        assert!(head.starts_with("POST /t?a=1 HTTP/1.1\r\n"), "{head}");
        assert!(head.contains("\r\nauthorization: Basic YW5hOnBAc3M=\r\n"), "{head}");
        assert!(!head.contains("Bearer") && !head.contains("ana"), "{head}");
        assert_eq!(output.unwrap(), json!({}));
    }

    #[tokio::test]
    async fn a_redirect_is_not_followed() {
        let reply = "HTTP/1.1 307 X\r\nlocation: /other\r\ncontent-length: 0\r\n\r\n";
        let failure = exchange("http://SERVER/", "", reply).await.1.unwrap_err();
        assert!(failure.error.starts_with("HTTP 307"), "{failure:?}");
    }

    #[tokio::test]
    async fn a_proxy_is_given_the_whole_url_of_plain_http() {
        let (head, output) = exchange("http://127.0.0.1:1/t", "http://u:p@SERVER", OK).await;
        assert!(head.starts_with("POST http://127.0.0.1:1/t HTTP/1.1\r\n"), "{head}");
        assert!(head.contains("\r\nproxy-authorization: Basic dTpw\r\n"), "{head}");
        assert!(head.contains("\r\nauthorization: Bearer x\r\n"), "{head}");
        assert_eq!(output.unwrap(), json!({}));
    }

    #[tokio::test]
    async fn a_call_whose_tunnel_is_refused_has_had_no_effect() {
        let reply = "HTTP/1.1 407 X\r\n\r\n";
        let (head, output) = exchange("https://127.0.0.1:1/t", "http://u:p@SERVER", reply).await;
        assert!(head.starts_with("CONNECT 127.0.0.1:1 HTTP/1.1\r\n"), "{head}");
        assert!(head.contains("Basic dTpw") && !head.contains("Bearer"), "{head}");
        assert!(!output.unwrap_err().is_outcome_unknown);
    }
}
