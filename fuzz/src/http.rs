//! Requests to the API of a real node, over a pipe: paths, queries, JSON and definitions. The input
//! is a method and a path, and after a space the body. No answer may be 500.

use std::cell::RefCell;

use lebre_broker::Broker;
use lebre_engine::options::Options;
use lebre_mgmt_api::{Api, CallerAddress};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::{Builder, Runtime};

/// A node is replaced after this many requests, before it gets slow or loses the objects that the
/// seeds name.
const REQUESTS_PER_NODE: usize = 2000;
const DEFINITIONS: &str =
    include_str!("../../conformance/samples/definitions/rabbitmq-4.2-export.json");

struct Node {
    api: Api,
    requests: usize,
    _broker: Broker,
    runtime: Runtime,
    _folder: TempDir,
}

impl Node {
    fn start() -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let folder = TempDir::new().unwrap();
        let broker = runtime.block_on(Broker::open(folder.path(), Options::default())).unwrap();
        runtime
            .block_on(lebre_mgmt_api::load_definitions(broker.node(), DEFINITIONS.into()))
            .unwrap();
        let api = runtime.block_on(async { Api::new(broker.node().clone()) });
        Self { api, requests: 0, _broker: broker, runtime, _folder: folder }
    }

    fn request(&mut self, request: &[u8]) -> Vec<u8> {
        self.requests += 1;
        let (mut near, far) = tokio::io::duplex(request.len());
        let mut answer = Vec::new();
        self.runtime.spawn(self.api.serve(far, CallerAddress::Local));
        self.runtime.block_on(async {
            near.write_all(request).await.unwrap();
            let mut start = (&mut near).take(1 << 16);
            start.read_to_end(&mut answer).await.unwrap();
        });
        answer
    }
}

pub fn run(input: &[u8]) {
    thread_local!(static NODE: RefCell<Option<Node>> = const { RefCell::new(None) });
    let mut parts = input.splitn(3, |byte| *byte == b' ');
    let [method, path, body] = [(); 3].map(|()| parts.next().unwrap_or_default());
    // A line break would let the input add headers, which could leave the server waiting for more
    // of the request.
    if [method, path].concat().contains(&b'\n') {
        return;
    }
    let rest = format!(" HTTP/1.0\r\ncontent-length: {}\r\n\r\n", body.len());
    let request = [method, b" /api/", path, rest.as_bytes(), body].concat();
    let mut node =
        NODE.take().filter(|node| node.requests < REQUESTS_PER_NODE).unwrap_or_else(Node::start);
    let answer = node.request(&request);
    assert_ne!(answer.get(9..12), Some(&b"500"[..]), "{}", answer.escape_ascii());
    NODE.set(Some(node));
}

/// The requests by which the API is compared with RabbitMQ's, and the forms of definitions.
pub fn seeds() -> Vec<Vec<u8>> {
    let scripts = [
        include_str!("../../conformance/tests/differential_http/reads.txt"),
        include_str!("../../conformance/tests/differential_http/writes.txt"),
    ];
    let request = |line: &str| {
        Some(
            line[["GET ", "PUT ", "POST ", "DELETE "]
                .iter()
                .find_map(|method| line.find(method))?..]
                .into(),
        )
    };
    let forms = std::fs::read_dir(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../conformance/samples/definitions/forms"
    ))
    .unwrap();
    let mut forms: Vec<_> = forms
        .map(|file| [b"POST definitions ", &*std::fs::read(file.unwrap().path()).unwrap()].concat())
        .collect();
    forms.sort();
    scripts.iter().flat_map(|script| script.lines()).filter_map(request).chain(forms).collect()
}
