//! Definitions at start-up.

use lebre_conformance::{Http, Lebre};
use serde_json::json;

use crate::support::work_dir::WorkDir;

pub const ADMINISTRATOR: &str = r#"{
    "users": [{"name": "admin", "password": "secret", "tags": ["administrator"]}],
    "vhosts": [{"name": "/"}],
    "permissions": [{"user": "admin", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}]
}"#;

fn http(lebre: &Lebre) -> Http {
    Http::new(lebre.http_address()).with_credentials(Some("admin:secret"))
}

pub fn queues(lebre: &Lebre) -> Vec<String> {
    let listing = http(lebre).read("queues");
    listing.as_array().unwrap().iter().map(|queue| queue["name"].as_str().unwrap().into()).collect()
}

fn declaring(queue: &str, vhost: &str) -> String {
    json!({"queues": [{"name": queue, "vhost": vhost}]}).to_string()
}

#[test]
fn a_folder_is_imported_in_order_and_again_only_when_it_changes() {
    let work_dir = WorkDir::new("load_definitions = parts\ndefinitions.skip_if_unchanged = true");
    work_dir.write("parts/2.json", declaring("a", "/"));
    work_dir.write("parts/1.json", ADMINISTRATOR);
    work_dir.write("parts/.2.json.swp", "not JSON");
    let mut lebre = work_dir.start();
    http(&lebre).remove("queues/%2F/a");
    lebre.kill();

    assert_eq!(queues(&work_dir.start()), [""; 0]);
    work_dir.write("parts/3.json", declaring("b", "/"));
    assert_eq!(queues(&work_dir.start()), ["a", "b"]);
}

#[test]
fn a_bad_file_stops_the_start_and_leaves_no_default_user() {
    let work_dir = WorkDir::new("load_definitions = a.json");
    work_dir.write("a.json", declaring("lost", "nowhere"));
    let message = work_dir.refusal();
    assert!(message.contains("cannot import a.json") && message.contains("nowhere"), "{message}");

    work_dir.write("a.json", ADMINISTRATOR);
    let lebre = work_dir.start();
    assert_eq!(http(&lebre).read("users?columns=name"), json!([{"name": "admin"}]));
}
