use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::http::query::Query;
use crate::json::fields::Columns;

const START: Tick = 360_000;

fn channel(number: u16) -> Subject {
    Subject::Channel(SessionId(1), number)
}

fn round(history: &History, tick: Tick, readings: impl IntoIterator<Item = (Subject, Reading)>) {
    readings.into_iter().for_each(|(subject, reading)| history.record(tick, subject, [reading]));
    history.finish_round(tick);
}

/// The node's history, with a value for each tick from the start.
fn history_of(metric: Metric, values: &[u64]) -> Arc<History> {
    let history = History::new(MAX_CHANGES);
    for (tick, value) in (START..).zip(values) {
        round(&history, tick, [(Subject::Broker, (metric, *value))]);
    }
    history.into()
}

fn details(history: Arc<History>, metric: Metric, query: &str) -> Value {
    let trends = Trends::new(history, &Query::parse(query)).unwrap();
    let object = Columns::default().build(|out| trends.put(out, &[Subject::Broker], [(metric, 0)]));
    object[metric.names().1].clone()
}

fn changes(history: &History) -> usize {
    history.read().series.values().map(|(series, _)| series.len()).sum()
}

#[test]
fn a_rate_is_that_of_the_last_period() {
    let rate = |metric, values| details(history_of(metric, values), metric, "");
    assert_eq!(rate(Metric::Publish, &[0, 100, 110]), json!({ "rate": 2.0 }));
    assert_eq!(rate(Metric::Publish, &[0, 100, 100]), json!({ "rate": 0.0 }));
    assert_eq!(rate(Metric::Ready, &[100, 50]), json!({ "rate": -10.0 }));
    assert_eq!(
        rate(Metric::Publish, &[100, 50]),
        json!({ "rate": 0.0 }),
        "a counter that restarts"
    );
    assert_eq!(rate(Metric::Ready, &[1000]), json!({ "rate": 0.0 }), "a backlog at start-up");
    assert_eq!(rate(Metric::Ready, &[]), json!({ "rate": 0.0 }));
}

#[test]
fn a_missed_round_does_not_inflate_the_rate() {
    let history = history_of(Metric::Publish, &[0]);
    round(&history, START + 4, [(Subject::Broker, (Metric::Publish, 100))]);
    assert_eq!(details(history, Metric::Publish, "")["rate"], 5.0);
}

#[test]
fn what_comes_into_sight_with_a_count_has_not_just_risen_to_it() {
    let history = history_of(Metric::Publish, &[0]);
    history.begin_anew(START + 1, Subject::Broker);
    round(&history, START + 1, [(Subject::Broker, (Metric::Publish, 1_000_000))]);
    let shown = || details(history.clone(), Metric::Publish, "msg_rates_age=60&msg_rates_incr=5");
    assert_eq!(shown()["rate"], 0.0);
    round(&history, START + 2, [(Subject::Broker, (Metric::Publish, 1_000_010))]);
    assert_eq!((&shown()["rate"], &shown()["avg_rate"]), (&json!(2.0), &json!(2.0)));
}

#[test]
fn samples_are_newest_first_and_end_where_the_node_started() {
    let history = history_of(Metric::Ready, &[10, 0, 20, 0, 60]);
    let expected = json!({
        "rate": 12.0, "avg": 30.0, "avg_rate": 2.5,
        "samples": [
            { "sample": 60, "timestamp": 1_800_020_000 },
            { "sample": 20, "timestamp": 1_800_010_000 },
            { "sample": 10, "timestamp": 1_800_000_000 },
        ],
    });
    assert_eq!(details(history.clone(), Metric::Ready, "lengths_age=60&lengths_incr=10"), expected);
    let other_family =
        details(history.clone(), Metric::Ready, "msg_rates_age=60&msg_rates_incr=10");
    assert_eq!(other_family, json!({ "rate": 12.0 }));
    assert!(Trends::new(history, &Query::parse("lengths_age=86400&lengths_incr=5")).is_err());
}

#[test]
fn the_unused_and_the_deleted_cost_nothing_and_the_idle_one_value() {
    let history = History::new(MAX_CHANGES);
    for age in 0..2 * HOUR {
        let unused = (channel(1), (Metric::Publish, 0));
        let emptied = (channel(2), (Metric::Ready, u64::from(age < 10)));
        let idle = (channel(3), (Metric::Publish, age.min(10).into()));
        round(&history, START + age, [unused, emptied, idle]);
    }
    assert_eq!((history.read().series.len(), changes(&history)), (1, 1));
    round(&history, START + 2 * HOUR, []);
    assert!(history.read().series.is_empty());
}

#[test]
fn too_many_busy_objects_shorten_history_and_keep_their_rates() {
    let history = History::new(1000);
    for age in 0..200 {
        let busy = (0..50).map(|number| (channel(number), (Metric::Publish, u64::from(age) * 5)));
        round(&history, START + age, busy);
        assert!(changes(&history) < 1300, "{} at {age}", changes(&history));
        let archive = history.read();
        let value = |ago| archive.value_at(&[channel(7)], Metric::Publish, START + age - ago);
        assert!(
            (0..=age.min(100))
                .all(|ago| value(ago).is_none_or(|value| value == u64::from(age - ago) * 5))
        );
        assert_eq!(json!(archive.rate(&[channel(7)], Metric::Publish)), f64::from(age.min(1)));
    }
}

proptest! {
    #![proptest_config(Config { cases: 8, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn thinning_keeps_ten_minutes_of_ticks_and_an_hour_of_minutes(
        values in prop::collection::vec(0_u64..3, 700..1500),
    ) {
        let history = history_of(Metric::Ready, &values);
        for (ago, (index, value)) in values.iter().enumerate().rev().enumerate() {
            if ago <= 120 || (ago <= 720 && index % 12 == 0) || index % 120 == 0 {
                let tick = START + Tick::try_from(index).unwrap();
                let kept = history.read().value_at(&[Subject::Broker], Metric::Ready, tick);
                prop_assert_eq!(kept, Some(*value));
            }
        }
        prop_assert!(changes(&history) < 200);
    }
}
