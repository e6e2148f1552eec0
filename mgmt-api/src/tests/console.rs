//! The routes that were made for the console.

use lebre_engine::options::Options;
use serde_json::{Value, json};

use super::rig::{NEAR, PASSWORD, Rig, login, request, user};
use crate::Settings;

fn define(rig: &Rig, definitions: &Value) {
    let reply = rig.call("POST /api/definitions/%2F", &definitions.to_string());
    assert_eq!(reply.status, 204, "{reply:?}");
}

fn binding(source: &str, queue: &str, key: &str) -> Value {
    json!({ "source": source, "destination": queue, "destination_type": "queue", "routing_key": key })
}

fn publish(rig: &Rig, queue: &str, headers: &Value) {
    let body = json!({
        "routing_key": queue, "properties": { "headers": headers }, "payload": "", "payload_encoding": "string",
    });
    let reply = rig.call("POST /api/exchanges/%2F/amq.default/publish", &body.to_string());
    assert_eq!(reply.json()["routed"], true);
}

#[test]
fn the_page_is_served_under_the_prefix_with_a_strict_policy() {
    let settings = Settings { path_prefix: "mq".into(), ..Settings::default() };
    let rig = Rig::with(Options::default(), &settings);
    let get = |path: &str| rig.exchange(NEAR, &request(&format!("GET {path}"), "", ""));
    assert!(get("/mq").head.contains("location: /mq/\r\n"));
    let page = get("/mq/");
    assert!(page.body.contains("console/main.js"));
    assert!(
        page.head.contains("default-src 'none'; script-src 'self';")
            && !page.head.contains("unsafe")
    );
    assert_eq!(
        ["/mq/console/main.js", "/mq/console/absent", "/"].map(|path| get(path).status),
        [200, 404, 404]
    );
}

#[test]
fn each_setting_names_its_source_and_what_it_overrides() {
    let rig = Rig::start();
    let arguments = json!({
        "x-queue-type": "quorum", "x-max-length": 100, "x-message-ttl": 1000, "x-overflow": "drop-head",
        "x-consumer-timeout": 0,
    });
    rig.create("queues/%2F/q", &json!({ "durable": true, "arguments": arguments }).to_string());
    let policy = |definition| {
        json!({ "pattern": "q", "apply-to": "queues", "definition": definition }).to_string()
    };
    let own = json!({ "max-length": 50, "message-ttl": 5000, "overflow": "reject-publish", "dead-letter-exchange": "x" });
    rig.create("policies/%2F/own", &policy(own));
    rig.create("operator-policies/%2F/cap", &policy(json!({ "max-length": 10 })));

    let claim = |claim: &Value| {
        format!(
            "{} by {}",
            claim["value"],
            claim["policy"].as_str().or(claim["source"].as_str()).unwrap()
        )
    };
    let line = |setting: &Value| {
        let claims: Vec<_> = [setting]
            .into_iter()
            .chain(setting["overridden"].as_array().unwrap())
            .map(claim)
            .collect();
        format!("{}: {}", setting["name"].as_str().unwrap(), claims.join(", "))
    };
    let lines: Vec<_> =
        rig.get("queues/%2F/q/settings").as_array().unwrap().iter().map(line).collect();
    let expected = [
        "x-consumer-timeout: 1800000 by default, 0 by argument",
        r#"x-dead-letter-exchange: "x" by own"#,
        r#"x-dead-letter-strategy: "at-most-once" by default"#,
        "x-delivery-limit: 20 by default",
        "x-max-length: 10 by cap, 100 by argument, 50 by own",
        "x-max-priority: 31 by default",
        "x-message-ttl: 1000 by argument, 5000 by own",
        r#"x-overflow: "reject-publish" by own, "drop-head" by argument"#,
        r#"x-queue-type: "quorum" by argument"#,
    ];
    assert_eq!(lines, expected);
}

#[test]
fn the_topology_follows_bindings_fallbacks_and_dead_letters_both_ways() {
    let rig = Rig::start();
    define(
        &rig,
        &json!({
            "exchanges": [
                { "name": "shop", "type": "topic", "arguments": { "alternate-exchange": "rest" } },
                { "name": "rest", "type": "fanout" },
            ],
            "queues": [
                { "name": "orders", "arguments": { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" } },
                { "name": "dead" }, { "name": "alone" },
            ],
            "bindings": [binding("shop", "orders", "a"), binding("shop", "orders", "b")],
        }),
    );
    let links = |query: &str| {
        let topology = rig.get(&format!("topology/%2F?{query}"));
        let name = |index: &Value| {
            topology["places"][usize::try_from(index.as_u64().unwrap()).unwrap()]["name"].clone()
        };
        let link = |entry: &Value| {
            format!(
                "{} {} {} {}",
                name(&entry["from"]),
                entry["via"],
                entry["binding_count"],
                name(&entry["to"])
            )
        };
        let mut links: Vec<_> = topology["links"]
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| link(entry).replace('"', ""))
            .collect();
        links.sort();
        (links, topology["places"].as_array().unwrap().len())
    };
    let all =
        ["orders dead-letter 0 dead", "shop alternate-exchange 0 rest", "shop binding 2 orders"]
            .map(String::from);
    assert_eq!(links(""), (all.to_vec(), 5));
    assert_eq!(links("queue=dead"), (vec![all[0].clone(), all[2].clone()], 3));
    assert_eq!(links("exchange=rest"), (vec![all[1].clone()], 2));
}

#[test]
fn answers_stay_small_however_many_queues_there_are() {
    let rig = Rig::start();
    let names = || (0..300).map(|number| format!("q{number}"));
    let queues: Vec<_> = names().map(|name| json!({ "name": name })).collect();
    let bindings: Vec<_> = names().map(|name| binding("amq.fanout", &name, "")).collect();
    define(&rig, &json!({ "queues": queues, "bindings": bindings }));

    let topology = rig.get("topology/%2F");
    assert_eq!(topology["places"].as_array().unwrap().len(), 26);
    assert_eq!(topology["places"][0]["hidden_links"], 275);

    let page =
        rig.get("exchanges/%2F/amq.fanout/bindings/source?paged=true&page=1&page_size=2&name=Q29");
    assert_eq!(
        (&page["filtered_count"], &page["items"][1]["destination"]),
        (&json!(11), &json!("q290"))
    );

    for (count, name) in names().take(8).enumerate() {
        (0..count).for_each(|_| publish(&rig, &name, &json!({})));
    }
    let unserved = &rig.get("attention")["no_consumer"];
    let worst: Vec<_> =
        unserved["items"].as_array().unwrap().iter().map(|item| &item["name"]).collect();
    assert_eq!(json!([unserved["count"], worst]), json!([7, ["q7", "q6", "q5", "q4", "q3"]]));

    rig.commit([user("outsider", "monitoring")]);
    assert_eq!(rig.get_with(&login("outsider", PASSWORD), "attention")["no_consumer"]["count"], 0);
    assert_eq!(rig.get_with(&login("outsider", PASSWORD), "vhosts?permitted=true"), json!([]));
}

#[test]
fn messages_are_found_by_a_header_of_any_type() {
    let rig = Rig::start();
    rig.create("queues/%2F/q", "");
    for headers in
        [json!({ "id": 7 }), json!({ "id": "7" }), json!({ "id": 77 }), json!({ "other": 7 })]
    {
        publish(&rig, "q", &headers);
    }
    let found = |query: &str| {
        rig.get(&format!("queues/%2F/q/messages?{query}"))["items"].as_array().unwrap().len()
    };
    assert_eq!(
        ["header=id", "header=id&header_value=7", "header=id&header_value=x"].map(found),
        [3, 2, 0]
    );
    rig.call("GET /api/queues/%2F/q/messages?header_value=7", "").assert_refused(400, "name");
}
