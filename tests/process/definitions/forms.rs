//! Every sample in `forms/`, with the result that the samples' README gives.

use std::collections::BTreeSet;
use std::fs;

use lebre_conformance::samples::{sample, sample_path};
use serde_json::{Value, json};

use super::{Fresh, assert_holds, names, notice};

/// A file, and what its refusal must say.
const REFUSED: [(&str, &[&str]); 7] = [
    ("plain-password-in-hash-field", &["user 'app'", "not_base64"]),
    ("user-without-tags", &["user 'app'", "tags_not_present"]),
    ("binding-to-missing-queue", &["binding from 'work'", "no queue 'absent'"]),
    ("number-as-string", &["queue 'jobs' in vhost 'forms'", "x-message-ttl"]),
    ("undeclared-vhost", &["queue 'jobs'", "no vhost 'forms'"]),
    ("permission-for-unknown-user", &["permissions of user 'nobody'", "no user 'nobody'"]),
    ("single-vhost-export", &["policy 'cap'", "'vhost' is missing"]),
];

/// A file, the algorithm of its user's hash, and whether that user can log in.
const WITH_USERS: [(&str, &str, bool); 7] = [
    ("v3.0-md5-hash", "md5", true),
    ("v3.7-hash-without-algorithm", "sha256", true),
    ("no-version-hash-without-algorithm", "sha256", true),
    ("tags-as-comma-string", "sha256", true),
    ("plain-password", "sha256", true),
    ("v3.11-cluster-identity", "sha512", true),
    ("empty-password-hash", "sha256", false),
];

/// For each file, what is at some places in the export afterwards. Null stands for nothing.
fn results() -> Value {
    let classic = json!({"x-queue-type": "classic"});
    json!({
        "tags-as-comma-string": {"/users/0/tags": ["management", "policymaker", "tenant-a"]},
        "v3.11-cluster-identity": {
            "/original_cluster_name": "rabbit@old-box",
            "/global_parameters/1/value": "rabbitmq-cluster-id-AAAAAAAAAAAAAAAAAAAAAA",
            "/topic_permissions/0/exchange": "",
        },
        "v4.0-vhost-metadata": {
            "/vhosts/1/description": "inner",
            "/vhosts/1/tags": ["inner"],
            "/queues/0/arguments/x-queue-type": "quorum",
        },
        "vhost-default-queue-type-undefined": {
            "/vhosts/1/metadata/default_queue_type": "classic",
            "/queues/0/arguments": classic,
        },
        "ha-mode-policy": {
            "/policies/0/definition": {"ha-mode": "all", "ha-sync-mode": "automatic"},
            "/bindings/0/destination": "jobs",
        },
        "ha-mode-mixed-policy": {
            "/policies/0/definition/message-ttl": 60000,
            "/queues/0/name": "jobs",
        },
        "federation-policy": {"/policies/0/definition": {"federation-upstream-set": "all"}},
        "policy-without-optional-keys": {
            "/policies/0/apply-to": "all",
            "/policies/0/priority": 0,
            "/policies/0/definition/queue-master-locator": "min-masters",
        },
        "legacy-queue-arguments": {
            "/queues/0/arguments/x-queue-mode": "lazy",
            "/queues/1/arguments/x-queue-master-locator": "min-masters",
            "/queues/2/arguments/x-ha-policy": "all",
            "/queues/3/arguments/x-queue-version": 1,
        },
        "queues-only": {"/queues/0/vhost": "/", "/queues/0/arguments/x-dead-letter-exchange": ""},
        "queue-without-optional-keys": {"/queues/0/auto_delete": false, "/queues/0/arguments": classic},
        "queue-name-only": {"/queues/0/durable": true},
        "exchange-without-optional-keys": {
            "/exchanges/0/name": "bare",
            "/exchanges/0/auto_delete": false,
            "/exchanges/0/internal": false,
        },
        "binding-without-arguments": {"/bindings/0/routing_key": "#", "/bindings/0/arguments": {}},
        "binding-without-routing-key": {"/bindings/0/routing_key": ""},
        "unknown-keys": {"/queues/0/arguments": classic, "/bindings/0/source": "work"},
        "builtin-exchanges-listed": {
            "/exchanges": [],
            "/queues/0/name": "jobs",
            "/queues/1": null,
            "/bindings/0/source": "amq.topic",
        },
        "delayed-message-exchange": {
            "/exchanges/0/type": "x-delayed-message",
            "/queues/1": null,
            "/bindings/0/source": "later",
        },
        "stream-and-quorum": {
            "/queues/0/arguments/x-queue-type": "quorum",
            "/queues/1/arguments/x-queue-type": "stream",
        },
        "utf8-bom": {"/queues/0/name": "jobs"},
    })
}

fn form(name: &str) -> Vec<u8> {
    sample(&format!("forms/{name}.json"))
}

/// Empties the broker, which is quicker than starting a process for each file.
fn clear(broker: &Fresh) {
    for path in ["vhosts/forms", "users/app", "queues/%2F/jobs"] {
        assert!(matches!(broker.http.delete(path).status, 204 | 404), "{path}");
    }
}

#[test]
fn every_sample_has_an_expected_result() {
    let results = results();
    let mut covered: BTreeSet<_> =
        results.as_object().unwrap().keys().map(|name| &**name).collect();
    covered.extend(REFUSED.map(|case| case.0).into_iter().chain(WITH_USERS.map(|case| case.0)));
    let files = fs::read_dir(sample_path("forms")).unwrap();
    let files = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let expected: BTreeSet<_> = covered.into_iter().map(|name| format!("{name}.json")).collect();
    assert_eq!(files.collect::<BTreeSet<_>>(), expected);
}

#[test]
fn faulty_files_are_refused_whole_and_the_cause_is_named() {
    let broker = Fresh::new();
    for (name, parts) in REFUSED {
        let reason = broker.refusal(form(name));
        assert_holds(&reason, parts);
        assert!(!reason.contains("app-pass"), "{reason}");
    }
}

#[test]
fn users_log_in_with_their_old_passwords() {
    let broker = Fresh::new();
    for (name, hashing, may_log_in) in WITH_USERS {
        assert_eq!(notice(&broker.import(form(name))), "", "{name}");
        let algorithm = &broker.http.read("users/app")["hashing_algorithm"];
        assert_eq!(*algorithm, format!("rabbit_password_hashing_{hashing}"), "{name}");
        assert_eq!(broker.admits("forms", "app", "app-pass"), may_log_in, "{name}");
        assert!(!broker.admits("forms", "app", ""), "{name}");
        clear(&broker);
    }
}

#[test]
fn sound_files_give_what_they_give_in_rabbitmq() {
    let broker = Fresh::new();
    for (name, places) in results().as_object().unwrap() {
        broker.import(form(name));
        let export = broker.export();
        for (place, expected) in places.as_object().unwrap() {
            assert_eq!(export.pointer(place).unwrap_or(&Value::Null), expected, "{name} {place}");
        }
        clear(&broker);
    }
}

#[test]
fn the_export_of_one_vhost_needs_its_vhost() {
    let broker = Fresh::new();
    let post = || broker.http.request("POST", "definitions/forms", form("single-vhost-export"));
    assert_eq!(post().status, 404);
    broker.http.put_vhost("forms");
    assert_eq!(post().status, 204);
    let export = broker.http.read("definitions/forms");
    let found = ["policies", "queues", "exchanges"].map(|section| names(&export[section]));
    assert_eq!(found, [["cap"], ["jobs"], ["work"]]);
}

#[test]
fn keys_that_are_not_acted_on_are_named_in_the_answer_and_the_log() {
    let broker = Fresh::new();
    for (name, said) in [
        ("ha-mode-policy", "ha-* keys are kept but not needed: policy 'mirror' in vhost 'forms'"),
        (
            "federation-policy",
            "federation settings are kept but not run: policy 'federate' in vhost 'forms'",
        ),
    ] {
        assert_eq!(notice(&broker.import(form(name))), said);
        broker.lebre.logged(said);
    }
}
