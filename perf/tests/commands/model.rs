//! The queue model: against the study, against queueing theory, and against a broker.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use crate::{error_output, folder, json, printed, run, run_in, start};

fn cases(arguments: &str) -> Vec<Value> {
    serde_json::from_value(json(run(&format!("model {arguments} --json")))["cases"].take()).unwrap()
}

fn mean(figures: &Value, name: &str) -> f64 {
    figures[name]["mean"].as_f64().unwrap()
}

fn fates(figures: &Value) -> String {
    ["served", "timed_out", "refused"].map(|name| mean(figures, name).to_string()).join("/")
}

#[test]
fn the_studys_eighteen_cells_come_out() {
    let study = [
        (30.0, "76/0/24 87/12/1 87/13/0 73/24/3 74/26/0 74/26/0"),
        (60.0, "76/0/24 96/0/4 100/0/0 76/9/15 80/20/0 80/20/0"),
        (90.0, "76/0/24 96/0/4 100/0/0 73/6/21 86/13/1 87/13/0"),
    ];
    let cases = cases("");
    for (wait, expected) in study {
        let row = cases.iter().filter(|case| case["wait_seconds"] == wait);
        let row: Vec<_> = row.map(|case| fates(&case["predicted"])).collect();
        assert_eq!(row.join(" "), expected, "a wait of {wait} s");
    }
}

#[test]
fn the_answer_is_the_cheapest_case_that_serves_most() {
    let text = printed(run("model --consumers 4,3,2 --length 50,1"));
    assert!(text.contains("--consumers 2 on a queue with\nx-max-length=50 "), "{text}");
    assert!(text.contains("x-message-ttl=60000 x-queue-discipline=fifo"), "{text}");
}

/// M/M/1 with room for 4 at a load of 0.8. Neither figure depends on the discipline.
#[test]
fn random_times_agree_with_the_closed_form() {
    let weights: Vec<f64> = (0..=4).map(|present| 0.8_f64.powi(present)).collect();
    let sum: f64 = weights.iter().sum();
    let refusal = weights[4] / sum;
    let waiting = (weights[2] + 2.0 * weights[3] + 3.0 * weights[4]) / sum;
    let cases = cases(
        "--requests 10000 --runs 4 --random-arrivals --random-service --service 0.8 \
         --consumers 1 --length 3 --wait 1000 --discipline fifo,lifo,random",
    );
    for case in &cases {
        let predicted = &case["predicted"];
        assert!((mean(predicted, "refused") / 1e4 - refusal).abs() < 0.01, "{case}");
        let by_littles_law = waiting / (1.0 - refusal);
        assert!((mean(predicted, "mean_wait_seconds") - by_littles_law).abs() < 0.04, "{case}");
    }
}

#[test]
fn random_service_order_lies_between_the_others_and_repeats_with_its_seed() {
    let served = |seed| {
        let line = format!("--length 50 --wait 60 --discipline fifo,random,lifo --seed {seed}");
        cases(&line).iter().map(|case| mean(&case["predicted"], "served")).collect::<Vec<_>>()
    };
    let first = served(1);
    assert!(first[0] > first[1] && first[1] > first[2], "{first:?}");
    assert_eq!(first, served(1));
    assert_ne!(first, served(100));
}

#[test]
fn the_net_is_exported_whole() {
    let folder = folder();
    error_output(run_in(&folder, "model --pnml net.pnml"), "--pnml writes one net");
    printed(run_in(&folder, "model --pnml net.pnml --length 7 --wait 4 --discipline lifo"));
    let text = fs::read_to_string(folder.path().join("net.pnml")).unwrap();
    let document = roxmltree::Document::parse(&text).unwrap();
    let all = |name| document.descendants().filter(move |node| node.has_tag_name(name));
    let ids = |name| all(name).map(|node| node.attribute("id").unwrap()).collect::<BTreeSet<_>>();
    let places = ids("place");
    let transitions = ids("transition");
    assert_eq!((places.len(), transitions.len()), (9 + 5, 5 + 4 + 5));
    assert_eq!(ids("arc").len(), 4 + 3 + 2 + 3 + 3 + 4 * 2 + 5 * 4);
    for arc in all("arc") {
        let [from, to] = ["source", "target"].map(|end| arc.attribute(end).unwrap());
        let joins = |a, b| places.contains(a) && transitions.contains(b);
        assert!(joins(from, to) || joins(to, from), "{from} to {to}");
    }
    let inside = |id, name| {
        let node = document.descendants().find(|node| node.attribute("id") == Some(id)).unwrap();
        node.descendants().find(|node| node.has_tag_name(name)).unwrap()
    };
    assert_eq!(inside("free_slots", "initialMarking").first_child().unwrap().text(), Some("7"));
    assert_eq!(inside("finish", "timed").attribute("seconds"), Some("3"));
    assert!(
        inside("serve_0", "immediate").attribute("priority")
            > inside("serve_4", "immediate").attribute("priority")
    );
}

/// Every request has come long before the first is done, and the wait ends midway through the
/// second, so that a slow machine changes no fate. FIFO would make the mean wait 11 s.
#[test]
fn a_broker_does_as_predicted() {
    let (broker, url) = start();
    if broker.lacks("disciplines") {
        return;
    }
    let cases = cases(&format!(
        "--requests 7 --interval 2 --service 24 --consumers 1 --length 4 --wait 30 \
         --discipline lifo --speed 10 --broker {url}"
    ));
    assert_eq!([fates(&cases[0]["predicted"]), fates(&cases[0]["live"])], ["2/3/2"; 2]);
    let waits = ["predicted", "live"].map(|source| mean(&cases[0][source], "mean_wait_seconds"));
    assert!((waits[0] - 8.0).abs() < 1e-9 && (waits[1] - 8.0).abs() < 2.5, "{waits:?}");
    assert_eq!(broker.http().read(&format!("queues/{}", broker.vhost())), serde_json::json!([]));
}
