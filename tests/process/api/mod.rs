//! What the HTTP API has beyond RabbitMQ's, and Prometheus's metrics.

mod browsing;
mod drops;
mod explaining;
mod metrics;
mod moved_messages;
mod moving;
mod pausing;
mod waiting;

use lapin::protocol::AMQPClass;
use lapin::protocol::basic::AMQPMethod::Ack;
use lebre_conformance::raw::method::{confirm_select, publish};
use lebre_conformance::{Http, Lebre, Session, wait_until};
use serde_json::Value;
use tempfile::TempDir;

use crate::{connect, start};

struct Node {
    session: Session,
    http: Http,
    lebre: Lebre,
    folder: TempDir,
}

impl Node {
    fn start() -> Self {
        Self::start_in(TempDir::new().unwrap())
    }

    fn start_in(folder: TempDir) -> Self {
        let lebre = start(folder.path());
        let session = Session::new(connect(&lebre));
        let http = Http::new(lebre.http_address());
        Self { session, http, lebre, folder }
    }

    fn crash(mut self) -> Self {
        self.lebre.kill();
        Self::start_in(self.folder)
    }

    /// A POST that must succeed.
    #[track_caller]
    fn ask(&self, path: &str, body: &Value) -> Value {
        let answer = self.http.post(path, body);
        assert_eq!(answer.status, 200, "POST {path}: {}", answer.body);
        answer.json()
    }

    #[track_caller]
    fn browse(&self, queue: &str, query: &str) -> Value {
        self.http.read(&format!("queues/%2F/{queue}/messages?{query}"))
    }

    /// Waits until an object of the API has these fields.
    #[track_caller]
    fn expect(&self, path: &str, fields: &Value) {
        expect_fields(&self.http, path, fields);
    }

    /// Publishes the numbers below `count` as persistent messages of about 200 bytes, with confirms.
    fn fill_deep(&mut self, queue: &str, count: u64) {
        let mut raw = connect(&self.lebre);
        raw.call(confirm_select());
        let persistent = [0x10, 0, 2];
        for number in 0..count {
            raw.send(publish("", queue).content(&persistent, format!("{number:<200}")));
        }
        while !matches!(raw.receive().parsed(), AMQPClass::Basic(Ack(ack)) if ack.delivery_tag == count)
        {
        }
    }
}

#[track_caller]
fn expect_fields(http: &Http, path: &str, fields: &Value) {
    wait_until(&format!("{path} has {fields}"), || {
        let found = http.read(path);
        fields.as_object().unwrap().iter().all(|(name, value)| found[name] == *value)
    });
}

/// One field of each item, as text.
fn column(page: &Value, field: &str) -> Vec<String> {
    let items = page["items"].as_array().unwrap();
    items.iter().map(|item| item[field].as_str().unwrap().trim_end().to_owned()).collect()
}
