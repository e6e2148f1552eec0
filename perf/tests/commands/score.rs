//! Scoring: the study's figures, and what users get wrong in a file of judgements.

use std::fs;

use lebre_perf::compare::{
    CLIENTS, Cell, Entry, FORMAT, Figures, Hardware, Identity, Outcome, Presence, Profile, Record,
    Sample, Settings, Task,
};
use serde_json::Value;
use tempfile::TempDir;

use crate::{error_output, folder, json, printed, run, run_in};

const BROKERS: [&str; 3] = ["rabbitmq", "qpid", "activemq"];
/// From M. M. Girardi's study, in millions, by task, number of clients and broker.
#[rustfmt::skip]
const AREAS: [[[f64; 3]; 4]; 5] = [
    [[25.545, 5.5372, 4.3202], [32.628, 6.5454, 9.3154], [34.262, 6.1735, 10.697], [30.537, 0.0, 10.665]],
    [[22.433, 4.7419, 0.0], [26.707, 5.6779, 0.0], [27.366, 5.1935, 0.0], [25.818, 0.0, 0.0]],
    [[26.132, 5.2976, 0.0], [31.946, 5.9559, 0.0], [33.595, 8.1655, 0.0], [30.104, 0.0, 0.0]],
    [[24.901, 5.1175, 0.0], [31.454, 6.3315, 0.0], [31.371, 6.3433, 0.0], [27.564, 0.0, 0.0]],
    [[2.4061, 1.0309, 9.4759], [6.6048, 2.2537, 20.858], [8.4395, 2.5693, 26.890], [11.416, 2.8302, 20.333]],
];

fn at_rate(rate: f64) -> Outcome {
    Outcome::Measured(Figures { messages: 50_000, seconds: 50_000.0 / rate, ..Figures::default() })
}

/// Rates that fall with size, each broker's at its own slope, and have the study's areas.
fn study_outcome(broker: usize, cell: Cell) -> Outcome {
    let clients = CLIENTS.iter().position(|&count| count == cell.clients).unwrap();
    let mean = AREAS[cell.task as usize][clients][broker] * 1e6 / 4032.0;
    let slope = (broker + 1) as f64 / 10_000.0;
    match (mean > 0.0, BROKERS[broker]) {
        (true, _) => at_rate(mean * (1.0 + slope * (2080.0 - cell.body_bytes as f64))),
        (false, "qpid") => Outcome::Failed { reason: "out of memory".into() },
        (false, _) => Outcome::Unsupported,
    }
}

fn record(names: &[&str], rounds: u32, outcome: impl Fn(usize, Cell, u32) -> Outcome) -> Record {
    let text = || "<i>".to_owned();
    let identity =
        Identity { version: text(), protocol: text(), settings: text(), durability: text() };
    let entry =
        |&name: &&str| Entry { name: name.into(), presence: Presence::Measured(identity.clone()) };
    let mut samples = Vec::new();
    for round in 1..=rounds {
        for (index, &name) in names.iter().enumerate() {
            let sample = |cell| Sample {
                broker: name.into(),
                round,
                cell,
                outcome: outcome(index, cell, round),
            };
            samples.extend(Cell::all().map(sample));
        }
    }
    Record {
        format: FORMAT,
        started_unix_seconds: 0,
        settings: Settings {
            profile: Profile::Study,
            messages: 50_000,
            seconds: 600.0,
            in_flight: 1000,
            warm_up_seconds: 0,
        },
        hardware: Hardware::default(),
        brokers: names.iter().map(entry).collect(),
        samples,
    }
}

fn study() -> Record {
    record(&BROKERS, 1, |broker, cell, _| study_outcome(broker, cell))
}

fn saved(record: &Record, judgements: &str) -> TempDir {
    let folder = folder();
    record.write(&folder.path().join("samples.json")).unwrap();
    fs::write(folder.path().join("own.toml"), judgements).unwrap();
    folder
}

#[track_caller]
fn evaluate(record: &Record, judgements: &str) -> Value {
    json(run_in(saved(record, judgements), "score --judgements own.toml --json"))
}

fn percent(share: &Value) -> String {
    format!("{:.2}", share.as_f64().unwrap() * 100.0)
}

fn of_each(list: &Value, pointer: &str) -> String {
    let each = list.as_array().unwrap().iter().map(|item| percent(item.pointer(pointer).unwrap()));
    each.collect::<Vec<_>>().join(" ")
}

#[test]
fn the_studys_weights_ratios_and_scores_come_out() {
    let evaluation = json(run_in(saved(&study(), ""), "score --json"));
    for (matrix, weights, ratio) in [
        ("criteria", "48.11 29.64 17.67 4.57", Some("2.15")),
        ("roles", "66.67 33.33", None),
        ("exchanges", "58.34 23.99 8.83 8.83", Some("0.76")),
        ("availability", "72.25 10.33 17.41", Some("2.52")),
    ] {
        let matrix = &evaluation["priorities"][matrix];
        assert_eq!(of_each(&matrix["weights"], ""), weights);
        let computed = Some(&matrix["consistency_ratio"]).filter(|ratio| !ratio.is_null());
        assert_eq!(computed.map(percent).as_deref(), ratio);
    }
    assert_eq!(of_each(&evaluation["standings"], "/total"), "61.12 10.36 28.52");
}

#[test]
fn five_brokers_are_judged_consistently_with_lavinmq_as_available_as_activemq() {
    let names = ["lebre", "rabbitmq", "qpid", "activemq", "lavinmq"];
    let priorities = &evaluate(&record(&names, 1, |_, _, _| at_rate(1.0)), "")["priorities"];
    let availability = &priorities["availability"]["weights"];
    assert_eq!(percent(&availability[4]), percent(&availability[3]));
    assert_eq!(priorities["documentation"][4], 0.0);
}

#[test]
fn the_table_ranks_and_says_who_failed_or_is_missing() {
    let mut record = study();
    record.set_entry("lebre", Presence::NotMeasured { reason: "no\u{1b}[2J binary".into() });
    let text = printed(run_in(saved(&record, ""), "score"));
    let first_words = text.lines().skip(1).take(3).map(|line| line.split(' ').next().unwrap());
    assert_eq!(first_words.collect::<Vec<_>>(), ["rabbitmq", "activemq", "qpid"]);
    for remark in [
        "lebre was not measured, and is left out: no [2J binary",
        "qpid failed at topic, 10 clients, and scores 0 there: out of memory",
        "activemq lacks fanout, topic, headers",
    ] {
        assert!(text.contains(remark), "{text}");
    }
}

#[test]
fn one_failed_round_costs_the_whole_curve_and_an_unfinished_round_is_left_out() {
    let mut record = record(&["lebre", "rabbitmq"], 3, |broker, cell, round| {
        let is_it = cell == Cell { task: Task::Consume, clients: 1, body_bytes: 64 };
        if is_it && (broker, round) == (0, 2) {
            Outcome::Failed { reason: String::new() }
        } else {
            at_rate(1000.0)
        }
    });
    record.samples.pop();
    let evaluation = evaluate(&record, "");
    assert_eq!(evaluation["rounds"], 2);
    assert_eq!(of_each(&evaluation["standings"], "/criteria/1"), "33.33 66.67");
    record.samples.remove(100);
    record.samples.truncate(200);
    error_output(run_in(saved(&record, ""), "score"), "rabbitmq has not finished the first round");
}

#[test]
fn a_dip_is_told_and_does_not_make_the_faster_broker_lose() {
    let record = record(&["lebre", "rabbitmq"], 2, |broker, cell, round| {
        let steep = 64e6 / cell.body_bytes as f64;
        at_rate(if broker == 0 { steep } else { 1000.0 * f64::from(round) })
    });
    let evaluation = evaluate(&record, "");
    assert!(evaluation["remarks"][0].as_str().unwrap().contains("lebre dips below zero"));
    let lebre = &evaluation["standings"][0];
    assert!(lebre["total"].as_f64() > Some(0.8) && lebre["total"] == lebre["straight_total"]);
    // The study's method leaves lebre only its half of availability.
    assert_eq!(percent(&lebre["quadratic_total"]), "8.84");
}

#[test]
fn the_ranking_changes_at_the_weight_that_the_sweep_names() {
    let evaluation = evaluate(&study(), "");
    let sweep = &evaluation["sweeps"][4];
    assert_eq!(sweep["name"], "producer");
    let swap = sweep["swaps"].as_array().unwrap().iter().find(|swap| swap["rising"] == 0).unwrap();
    let weight = swap["weight"].as_f64().unwrap();
    let judged =
        evaluate(&study(), &format!("roles.producer.consumer = {}", weight / (1.0 - weight)));
    let [first, third] = [0, 2].map(|broker| percent(&judged["standings"][broker]["total"]));
    assert_eq!(first, third);
}

#[test]
fn judgements_may_be_written_in_any_of_their_forms() {
    let expected = evaluate(&study(), "[roles]\nconsumer = { producer = 4 }");
    assert_eq!(of_each(&expected["priorities"]["roles"]["weights"], ""), "20.00 80.00");
    for form in [
        "[roles]\nproducer = { consumer = \"1/4\" }",
        "\u{feff}[roles]\r\nProducer.Consumer = 0.25 # less\r\n",
        "[roles]\nproducer = { producer = 1, consumer = ' 1 / 4' }\nconsumer = { producer = '4' }",
    ] {
        assert_eq!(evaluate(&study(), form), expected, "{form}");
    }
    assert_eq!(
        evaluate(&study(), &printed(run("score --print-judgements"))),
        evaluate(&study(), "")
    );
}

#[test]
fn a_bad_matrix_is_refused_with_the_pair_to_look_at() {
    let exchanges =
        "[exchanges]\nfanout = { topic = 3, headers = 3 }\ntopic.headers = 1\ndirect = ";
    for (judgements, expected) in [
        (
            &*format!("{exchanges}{{ fanout = 3, topic = '1/6', headers = 6 }}"),
            "may be 9%. Look at direct against topic: it is 1/6, and the others imply about 7.3",
        ),
        (
            &format!("{exchanges}{{ fanout = 3, topic = 6 }}"),
            "direct against headers is not judged",
        ),
        ("[availability]\nrabbitmq = { qpid = 6, activemq = 5 }\nqpid.activemq = 2", "may be 5%"),
        ("roles.producer.consumer = 10", "in [roles]: producer against consumer: a judgement is"),
        ("roles.producer.consumer = 0", "producer against consumer: a judgement is"),
        ("roles.producer.consumer = '1/0'", "producer against consumer: a judgement is"),
        ("roles.producer.consumer = nan", "producer against consumer: a judgement is"),
        (
            "roles.producer.consumer = 2\nroles.consumer.producer = 2",
            "consumer is 2, but must be 1/2",
        ),
        ("roles.producer = { producer = 2, consumer = 2 }", "producer against producer is 2"),
        ("roles.producer.consumers = 2", "\"consumers\" is none of producer, consumer"),
        ("[roles]\nproducer.consumer = 1/2", "line 2"),
        ("role.producer.consumer = 2", "unknown field `role`"),
        ("documentation.books = { rabbitmq = 9, qpid = 0 }", "\"books\" has no count for activemq"),
        ("documentation.books = { rabbitmq = 9.300 }", "of rabbitmq must be a whole number"),
    ] {
        error_output(run_in(saved(&study(), judgements), "score --judgements own.toml"), expected);
    }
}

#[test]
fn the_report_loads_nothing_and_keeps_names_as_text() {
    let name = "<script>&";
    let judgements = format!(
        "availability.lebre.'{name}' = 1\ndocumentation.books = {{ lebre = 0, '{name}' = 1 }}"
    );
    let folder =
        saved(&record(&["lebre", name], 2, |_, _, round| at_rate(round.into())), &judgements);
    error_output(run_in(&folder, "score"), "lebre against <script>& is not judged");
    error_output(run_in(&folder, "score --html samples.json"), "would replace samples.json");
    printed(run_in(&folder, "score --judgements own.toml --charts charts"));
    let read = |name: &str| fs::read_to_string(folder.path().join(name)).unwrap();
    let page = read("samples.html");
    assert!(page.contains(">&lt;script&gt;&amp;</td>") && page.contains("2 ± 1"));
    assert!(
        !["<script", "<i>", "src=", "href=", "url("].iter().any(|markup| page.contains(markup))
    );
    for chart in ["ranking", "sensitivity", "rates"].map(|name| read(&format!("charts/{name}.svg")))
    {
        let document = roxmltree::Document::parse(&chart).unwrap();
        assert!(document.descendants().any(|node| node.text().map(str::trim) == Some(name)));
        assert!(page.contains(&chart));
    }
}
