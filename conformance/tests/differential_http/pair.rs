//! A new lebre beside an empty RabbitMQ.

use std::env;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lebre_conformance::{Http, Lebre, lebre_binary, segment};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Listings show the whole broker, so the tests take turns at the one RabbitMQ.
static REFERENCE_LOCK: Mutex<()> = Mutex::new(());

/// RabbitMQ is emptied again on drop.
pub struct Pair {
    pub reference: Side,
    pub subject: Side,
    empty_definitions: Value,
    _process: (Lebre, TempDir),
    _turn: MutexGuard<'static, ()>,
}

pub struct Side {
    pub amqp: String,
    pub http: Http,
    /// Names that each broker chooses for itself, such as `{node}`, and this one's choice.
    aliases: Vec<(String, String)>,
}

impl Pair {
    pub fn start() -> Self {
        let turn = REFERENCE_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
        let address =
            |name| env::var(name).unwrap_or_else(|_| panic!("set {name} to RabbitMQ's host:port"));
        let reference =
            Side::new(&address("LEBRE_REFERENCE_AMQP"), &address("LEBRE_REFERENCE_HTTP"));
        let empty_definitions = reference.http.read("definitions");
        let count = |section: &str| empty_definitions[section].as_array().map(Vec::len);
        assert_eq!(
            ["vhosts", "users", "queues", "exchanges", "policies", "parameters"].map(count),
            [1, 1, 0, 0, 0, 0].map(Some),
            "these tests wipe RabbitMQ, so they only take one that is empty"
        );
        let folder = TempDir::new().expect("a temporary folder is created");
        let lebre = Lebre::start(lebre_binary(), folder.path(), &[]);
        let subject = Side::new(lebre.amqp_address(), lebre.http_address());
        // A new RabbitMQ has bookkeeping of its own here, and a cluster name with its host's in it.
        let parameters = json!({"global_parameters": empty_definitions["global_parameters"]});
        assert_eq!(subject.http.post("definitions", &parameters).status, 204);
        for side in [&reference, &subject] {
            side.http.write("cluster-name", &json!({"name": "compared"}));
        }
        Self { reference, subject, empty_definitions, _process: (lebre, folder), _turn: turn }
    }

    pub fn sides(&self) -> [&Side; 2] {
        [&self.reference, &self.subject]
    }

    pub fn sides_mut(&mut self) -> [&mut Side; 2] {
        [&mut self.reference, &mut self.subject]
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        let http = &self.reference.http;
        let paths = |collection: &str| {
            let listed = http.read(collection);
            let names =
                listed.as_array().into_iter().flatten().filter_map(|item| item["name"].as_str());
            names.map(|name| format!("{collection}/{}", segment(name))).collect::<Vec<_>>()
        };
        for vhost in paths("vhosts") {
            http.delete(&format!("{vhost}/deletion/protection"));
            http.remove(&vhost);
        }
        for path in [paths("users"), paths("global-parameters")].concat() {
            if path != "users/guest" {
                http.remove(&path);
            }
        }
        assert_eq!(http.post("definitions", &self.empty_definitions).status, 204);
    }
}

impl Side {
    fn new(amqp: &str, http: &str) -> Self {
        let mut side = Self { amqp: amqp.to_owned(), http: Http::new(http), aliases: Vec::new() };
        for (alias, path, field) in
            [("node", "overview", "node"), ("guest_hash", "users/guest", "password_hash")]
        {
            let name = side.http.read(path)[field].clone();
            side.alias(alias, name.as_str().unwrap_or_else(|| panic!("{path} lacks {field}")));
        }
        side
    }

    pub fn alias(&mut self, alias: &str, name: &str) {
        self.aliases.push((format!("{{{alias}}}"), name.to_owned()));
    }

    /// Puts this broker's own names into a path.
    pub fn resolve(&self, path: &str) -> String {
        let port = self.amqp.rsplit(':').next().unwrap_or_default();
        let path = path.replace("{amqp_port}", port);
        self.aliases.iter().fold(path, |path, (alias, name)| path.replace(alias, &segment(name)))
    }

    /// Takes this broker's own names out of an answer.
    pub fn neutral(&self, answer: &Value) -> Value {
        let text = |text: &str| {
            let aliases = self.aliases.iter();
            aliases.fold(text.to_owned(), |text, (alias, name)| text.replace(name, alias))
        };
        match answer {
            Value::String(string) => text(string).into(),
            Value::Array(items) => items.iter().map(|item| self.neutral(item)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(key, value)| (text(key), self.neutral(value))).collect()
            }
            other => other.clone(),
        }
    }

    pub fn export(&self) -> Value {
        self.neutral(&self.http.read("definitions"))
    }
}
