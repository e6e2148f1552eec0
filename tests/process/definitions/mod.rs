//! Definitions, and the endpoints for what they hold.

mod endpoints;
mod files;
mod forms;
mod imports;
mod real_export;
mod startup;

use lebre_conformance::raw::Raw;
use lebre_conformance::{Http, Lebre, Response};
use serde_json::Value;
use tempfile::TempDir;

use crate::start;

/// A broker that holds only `/` and `guest`.
struct Fresh {
    lebre: Lebre,
    http: Http,
    folder: TempDir,
}

impl Fresh {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let lebre = start(folder.path());
        Self { http: Http::new(lebre.http_address()), lebre, folder }
    }

    fn crash_and_restart(&mut self) {
        self.lebre.kill();
        self.lebre = start(self.folder.path());
        self.http = Http::new(self.lebre.http_address());
    }

    fn post(&self, file: impl Into<Vec<u8>>) -> Response {
        self.http.request("POST", "definitions", file)
    }

    #[track_caller]
    fn import(&self, file: impl Into<Vec<u8>>) -> Response {
        let answer = self.post(file);
        assert_eq!(answer.status, 204, "{}", answer.body);
        answer
    }

    /// The reason why the file is refused, which must leave everything as it was.
    #[track_caller]
    fn refusal(&self, file: impl Into<Vec<u8>>) -> String {
        let before = self.export_text();
        let answer = self.post(file);
        assert_eq!((answer.status, answer.json()["error"].as_str()), (400, Some("bad_request")));
        assert_eq!(self.export_text(), before);
        answer.json()["reason"].as_str().unwrap().to_owned()
    }

    fn export(&self) -> Value {
        self.http.read("definitions")
    }

    fn export_text(&self) -> String {
        let answer = self.http.get("definitions");
        assert_eq!(answer.status, 200, "{}", answer.body);
        answer.body
    }

    fn admits(&self, vhost: &str, user: &str, password: &str) -> bool {
        Raw::open_as(self.lebre.amqp_address(), vhost, user, password).is_ok()
    }
}

fn notice(answer: &Response) -> &str {
    answer.headers.get("lebre-notice").map_or("", String::as_str)
}

/// The `name` of each object in a list.
fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|object| object["name"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{text:?} lacks {part:?}");
    }
}
