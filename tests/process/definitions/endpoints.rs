//! The endpoints for users, vhosts and their rules, above all where they part from RabbitMQ's.

use serde_json::{Value, json};

use super::{Fresh, assert_holds, names, notice};

/// Each line is a method, a path, the status to expect, and perhaps a body.
#[track_caller]
fn assert_statuses(broker: &Fresh, script: &str) {
    for line in script.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let mut words = line.splitn(4, ' ');
        let [method, path, status, body] = [(); 4].map(|()| words.next().unwrap_or_default());
        let answer = broker.http.request(method, path, body);
        assert_eq!(answer.status.to_string(), status, "{line}: {}", answer.body);
    }
}

fn shovel() -> Value {
    json!({"value": {"src-uri": "amqp://u:hunter2@a", "src-queue": "q", "dest-uri": "amqp://b"}})
}

#[test]
fn a_password_changes_only_when_it_is_mentioned() {
    let broker = Fresh::new();
    let everything = json!({"/": {"configure": ".*", "write": ".*", "read": ".*"}});
    let put = |body: Value| broker.http.put("users/u", &body).status;
    assert_eq!(put(json!({"password": "one", "tags": "", "permissions": everything})), 201);
    assert_eq!(put(json!({"tags": "management, team"})), 204);
    let whoami = broker.http.clone().with_credentials(Some("u:one")).read("whoami");
    assert_eq!((&whoami["name"], &whoami["tags"]), (&json!("u"), &json!(["management", "team"])));

    let hash = broker.http.read("auth/hash_password/two%2Fwords")["ok"].take();
    let (start, end) = hash.as_str().unwrap().split_at(20);
    assert_eq!(put(json!({"password_hash": format!("{start}\n{end}\n"), "tags": ""})), 204);
    assert!(broker.admits("/", "u", "two/words") && !broker.admits("/", "u", "one"));
    assert_eq!(put(json!({"password_hash": "", "tags": ""})), 204);
    assert!(!broker.admits("/", "u", "two/words"));
}

#[test]
fn a_refused_put_stores_nothing() {
    let broker = Fresh::new();
    let before = broker.export_text();
    assert_statuses(
        &broker,
        r#"
        PUT users/u 400 {"password": "p"}
        PUT users/u 400 {"tags": 5}
        PUT users/guest 400 {"tags": "", "password_hash": null}
        PUT users/u 400 {"tags": "", "password": "p", "password_hash": ""}
        PUT users/u 400 {"tags": "", "password_hash": "AQID", "hashing_algorithm": "rot13"}
        PUT users/u 400 {"tags": "", "limits": {"max-queues": 1}}
        PUT users/u 400 {"tags": "", "permissions": {"/": {"configure": "(", "write": "", "read": ""}}}
        POST users/bulk-delete 400 {"users": ["guest", 5]}
        PUT vhosts/v 400 {"default_queue_type": "quorom"}
        PUT permissions/%2F/nobody 400 {"configure": "", "write": "", "read": ""}
        PUT permissions/%2F/guest 400 {"configure": ""}
        PUT topic-permissions/%2F/guest 400 {"write": "", "read": ""}
        PUT policies/v/p 404 {"pattern": "", "definition": {"max-length": 1}}
        PUT policies/%2F/p 400 {"pattern": "", "definition": {"max-length": 1}, "priority": "1"}
        PUT policies/%2F/p 400 {"pattern": "", "definition": {"max-length": 1}, "apply-to": "x"}
        PUT operator-policies/%2F/p 400 {"pattern": "", "definition": {"alternate-exchange": "x"}}
        PUT vhost-limits/%2F/max-channels 400 {"value": 1}
        PUT user-limits/guest/max-channels 400 {"value": 1.5}
        PUT user-limits/nobody/max-channels 400 {"value": 1}
        PUT parameters/other/%2F/p 400 {"value": {}}
        PUT parameters/policy/%2F/p 400 {"value": {"pattern": "", "definition": {"max-length": 1}}}
        PUT parameters/vhost-limits/%2F/other 400 {"value": {"max-queues": 1}}
        PUT parameters/shovel/%2F/s 400 {"value": 5}
        PUT parameters/federation-upstream-set/%2F/s 400 {"value": [{}]}
        PUT global-parameters/g 400 {}
        "#,
    );
    assert_eq!(broker.export_text(), before);
}

#[test]
fn objects_are_created_then_updated_then_gone() {
    let broker = Fresh::new();
    let before = broker.export_text();
    let policy = json!({"pattern": "", "definition": {"max-length": 1}, "priority": 1.0});
    for (path, body) in [
        ("users/u", json!({"password": "p", "tags": "", "limits": {"max-channels": 1}})),
        ("vhosts/v", json!({})),
        ("topic-permissions/%2F/guest", json!({"exchange": "x", "write": "", "read": ""})),
        ("policies/%2F/p", policy.clone()),
        ("operator-policies/%2F/p", policy.clone()),
        ("parameters/operator_policy/%2F/p", json!({"value": policy})),
        ("parameters/vhost-limits/%2F/limits", json!({"value": {"max-queues": 1}})),
        ("parameters/shovel/%2F/s", shovel()),
        ("global-parameters/g", json!({"value": null})),
    ] {
        let script = format!(
            "GET {path} 404\nPUT {path} 201 {body}\nPUT {path} 204 {body}\nGET {path} 200
             DELETE {path} 204\nDELETE {path} 404"
        );
        assert_statuses(&broker, &script);
    }
    assert_eq!(broker.export_text(), before);
}

#[test]
fn a_protected_vhost_stays_so_through_an_update() {
    assert_statuses(
        &Fresh::new(),
        r#"
        POST vhosts/v/deletion/protection 404
        PUT vhosts/v 201
        POST vhosts/v/deletion/protection 204
        PUT vhosts/v 204 {"description": "new"}
        POST definitions 204 {"vhosts": [{"name": "v"}]}
        DELETE vhosts/v 412
        DELETE vhosts/v/deletion/protection 204
        DELETE vhosts/v 204
        "#,
    );
}

#[test]
fn users_without_permissions_are_listed_and_deleted_in_bulk() {
    let broker = Fresh::new();
    for user in ["users/b", "users/a"] {
        broker.http.write(user, &json!({"password": "p", "tags": ""}));
    }
    assert_eq!(names(&broker.http.read("users/without-permissions")), ["a", "b"]);
    let answer = broker.http.post("users/bulk-delete", &json!({"users": ["a", "nobody"]}));
    assert_eq!(answer.status, 204);
    assert_eq!(names(&broker.http.read("users")), ["b", "guest"]);
}

#[test]
fn a_new_shovel_is_answered_with_a_notice_in_the_body_too() {
    let broker = Fresh::new();
    let said = "shovels are kept but not run: shovel 's' in vhost '/'";
    let answer = broker.http.put("parameters/shovel/%2F/s", &shovel());
    assert_eq!((answer.status, notice(&answer)), (201, said));
    assert_eq!(answer.json(), json!({"notices": [said]}));
    assert_statuses(
        &broker,
        "DELETE shovels/vhost/%2F/s/restart 400\nDELETE shovels/vhost/%2F/s 204
         GET shovels/vhost/%2F/s 404",
    );
}

#[test]
fn tags_bound_what_parameters_show_and_change() {
    let broker = Fresh::new();
    broker.http.put_vhost("hidden");
    let [policymaker, monitor] = ["policymaker", "monitoring"].map(|tag| {
        let permissions = json!({"/": {"configure": "", "write": "", "read": ""}});
        let user = json!({"password": "p", "tags": tag, "permissions": permissions});
        broker.http.write(&format!("users/{tag}"), &user);
        broker.http.clone().with_credentials(Some(&format!("{tag}:p")))
    });
    let ceiling = json!({"pattern": "", "definition": {"max-length": 1}});
    for vhost in ["%2F", "hidden"] {
        broker.http.write(&format!("operator-policies/{vhost}/ceiling"), &ceiling);
        broker.http.write(&format!("vhost-limits/{vhost}/max-queues"), &json!({"value": 1}));
    }
    policymaker.write("parameters/shovel/%2F/s", &shovel());
    assert_eq!(names(&policymaker.read("parameters")), ["ceiling", "s", "limits"]);
    for list in ["operator-policies", "vhost-limits"] {
        assert_eq!(policymaker.read(&format!("{list}?columns=vhost")), json!([{"vhost": "/"}]));
    }
    for path in ["parameters/operator_policy/%2F/ceiling", "parameters/vhost-limits/%2F/limits"] {
        let same = policymaker.read(path);
        assert_eq!(
            [policymaker.put(path, &same).status, policymaker.delete(path).status],
            [401; 2]
        );
    }
    assert_holds(&policymaker.get("parameters/shovel/%2F/s").body, &["hunter2"]);
    assert_eq!(monitor.read("shovels/vhost/%2F/s")["value"], json!({"src-queue": "q"}));
}
