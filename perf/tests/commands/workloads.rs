//! Every workload against a sound broker.

use std::sync::mpsc;

use lebre_codec::method::BasicConsumeOk;
use lebre_perf::load::WORKLOADS;

use crate::{assert_fails, report, rewrite, start, url};

#[test]
fn every_workload_delivers_every_message() {
    // Uneven shares for ten publishers and a hundred queues, and over a prefetch of 100.
    const MESSAGES: u64 = 203;
    let (_broker, url) = start();
    for workload in WORKLOADS {
        let name = workload.name;
        let report =
            report(&format!("{name} --messages {MESSAGES} --broker {url} --consumer-broker {url}"));
        let round = &report[0]["brokers"][0]["rounds"][0];
        assert_eq!(report[0]["workload"], name);
        assert_eq!(round["published"], MESSAGES, "{name}");
        assert_eq!(
            round["delivered"],
            MESSAGES * if name.ends_with("fanout") { 10 } else { 1 },
            "{name}"
        );
        assert_eq!(
            round["p99_us"].is_number(),
            name.ends_with("ping") || name == "steady",
            "{name}"
        );
        assert!(round["cpu_us_per_message"].is_null(), "{name}");
    }
}

#[test]
fn there_may_be_fewer_messages_than_publishers_or_more_than_the_window() {
    let (_broker, url) = start();
    for (name, messages) in [("crowd", 3), ("steady", 3), ("spread", 3), ("safe", 2500)] {
        let report = report(&format!("{name} --messages {messages} --broker {url}"));
        assert_eq!(report[0]["brokers"][0]["rounds"][0]["delivered"], messages);
    }
}

#[test]
fn timed_rounds_compare_brokers() {
    let (_broker, url) = start();
    let report =
        report(&format!("large ping --seconds 0.02 --rounds 2 --broker a={url} --broker b={url}"));
    for brokers in [&report[0]["brokers"], &report[1]["brokers"]] {
        assert_eq!([&brokers[0]["broker"], &brokers[1]["broker"]], ["a", "b"]);
        assert_eq!(brokers[1]["ratio"], 1.0);
        let round = &brokers[0]["rounds"][1];
        assert!(round["published"].as_u64() > Some(0));
        assert_eq!(round["delivered"], round["published"]);
    }
}

#[test]
fn a_timed_run_ends_for_every_publisher_and_consumer() {
    let (_broker, url) = start();
    let report = report(&format!("steady spread many-lockstep fill --seconds 0.01 --broker {url}"));
    let round = |index: usize| &report[index]["brokers"][0]["rounds"][0];
    for index in 0..4 {
        assert!(round(index)["published"].as_u64() > Some(0));
        assert_eq!(round(index)["delivered"], round(index)["published"]);
    }
    assert_eq!(round(0)["published"], 100);
    // The last of these is due after 99 intervals, and none is sent early.
    assert!(round(0)["seconds"].as_f64() >= Some(0.0099));
}

#[test]
fn only_an_ordinary_client_has_a_connection_for_each_consumer() {
    let (broker, _) = start();
    let (sender, channels) = mpsc::channel();
    let proxy = rewrite::proxy(broker.amqp_address(), move |frame, out| {
        if BasicConsumeOk::parse(frame.payload).is_some() {
            sender.send(frame.channel).unwrap();
        }
        frame.write(out);
    });
    for (name, expected) in [("spread", vec![1; 100]), ("batched-spread", (1..=100).collect())] {
        report(&format!("{name} --messages 1 --broker {}", url(&proxy, &broker)));
        let mut channels: Vec<u16> = channels.try_iter().collect();
        channels.sort_unstable();
        assert_eq!(channels, expected, "{name}");
    }
}

#[test]
fn cpu_time_is_that_of_the_named_processes() {
    let (broker, _) = start();
    // The proxy makes this process work for every message, as a broker does.
    let url = url(&rewrite::proxy(broker.amqp_address(), |frame, out| frame.write(out)), &broker);
    let brokers = format!("--broker a={url} --broker b={url} --pid b={}", std::process::id());
    let report = report(&format!("steady fill ping --messages 20 {brokers}"));
    for workload in report.as_array().unwrap() {
        let [unnamed, named] = [0, 1].map(|index| &workload["brokers"][index]);
        assert!(unnamed["cpu_us_per_message"].is_null(), "{workload}");
        assert!(named["cpu_us_per_message"].as_f64() > Some(0.0), "{workload}");
        assert!(named["client_cpu_us_per_message"].as_f64() > Some(0.0), "{workload}");
    }
    let ended = format!("ping --broker a={url} --pid a={}", i32::MAX >> 4);
    assert_fails(&ended, "cannot measure process");
}

#[test]
fn a_neighbour_runs_meanwhile_and_leaves_nothing() {
    let (broker, url) = start();
    let report = report(&format!("ping --beside lockstep --messages 20 --broker {url}"));
    let round = &report[0]["brokers"][0]["rounds"][0];
    assert_eq!(round["delivered"], 20);
    assert!(round["neighbours_publishes_per_second"].as_f64() > Some(0.0));
    assert_eq!(broker.http().read(&format!("queues/{}", broker.vhost())), serde_json::json!([]));
}

#[test]
fn a_ceiling_carries_the_workloads_messages() {
    let (_broker, url) = start();
    let report = report(&format!(
        "lockstep fanout ping safe-fanout unbatched steady --seconds 0.001 --ceiling . --broker {url}"
    ));
    for (index, copies) in [1, 10, 1, 10, 1].into_iter().enumerate() {
        let round = &report[index]["ceiling"]["rounds"][0];
        let published = round["published"].as_u64().unwrap();
        assert!(published > 0 && round["delivered"] == published * copies, "{round}");
        assert_eq!(round["median_us"].is_number(), index == 2);
    }
    assert!(report[5]["ceiling"].is_null());
    assert_fails("safe --ceiling /dev/shm", "a sync costs nothing");
}

#[test]
fn one_process_drains_what_another_filled() {
    let (_broker, url) = start();
    let backlog = format!("backlog --queue deep --messages 1500 --broker {url}");
    let filled = report(&format!("{backlog} --fill"));
    assert_eq!(filled[0]["brokers"][0]["rounds"][0]["published"], 1500);
    assert_fails(&format!("{backlog} --fill"), "already holds 1500 messages");
    let drained = report(&format!("{backlog} --drain"));
    assert_eq!(drained[0]["brokers"][0]["rounds"][0]["delivered"], 1500);
    assert_fails(&format!("{backlog} --drain"), "404 NOT_FOUND");
}

#[test]
fn a_drain_notices_more_messages_than_it_expected() {
    let (_broker, url) = start();
    report(&format!("backlog --queue deep --fill --messages 10 --broker {url}"));
    assert_fails(&format!("backlog --queue deep --drain --messages 9 --broker {url}"), "surplus");
}

#[test]
fn a_refused_login_gives_the_brokers_words() {
    let (_broker, url) = start();
    let url = url.replace(":guest@", ":wrong@");
    assert_fails(&format!("small --broker {url}"), "403 ACCESS_REFUSED");
}
