use std::collections::{BTreeMap, HashSet};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::*;
use crate::{Address, Process, Rule};

fn instance(settings: &str) -> Instance {
    let text = format!(
        "name = 'p'\nstart = 't'\ntasks.undo.role = 'r'\n[tasks.t]\nrole = 'r'\nretries = 1\ncompensation = 'undo'\nwait = '1h'\noutputs.n = 'integer?'\n{settings}"
    );
    let process = Process::from_toml(&text).unwrap();
    let assignment =
        Assignment { agent: Address { peer: String::new(), inbox: String::new() }, worker: None };
    let assignments = vec![assignment; process.nodes.len()];
    let plan = Plan {
        id: "i".into(),
        process,
        input: Object::new(),
        rule: Rule::default(),
        rankings: BTreeMap::new(),
        assignments,
    };
    let start = Event::Fired {
        node: "start".into(),
        round: 1,
        output: None,
        edges: vec![0],
        is_default: false,
    };
    Instance::replay([Event::Started { plan: plan.into() }.by(""), start.by("")]).unwrap()
}

fn any_event(rng: &mut StdRng) -> Value {
    let mut pick = |from: &[&str]| json!(from.choose(rng));
    let users = ["a", "b", "c", "d"];
    let mut event = json!({
        "at": 0, "by": pick(&users), "role": "r", "id": "x", "instance": "i", "node": "t", "round": 1,
        "action": pick(&["take", "take", "take", "done", "done", "renew", "release", "delegate", "fail"]),
        "user": pick(&users), "to": [pick(&users), pick(&users)], "conflict": pick(&["first", "majority"]),
        "until": 3_600_000, "error": "", "outcome": "cancelled",
    });
    let holder = if rng.random_bool(0.9) { "by" } else { "user" };
    event["lease"] =
        format!("{}{}", event[holder].as_str().unwrap(), rng.random_range(0..2)).into();
    event["output"] = json!({"n": rng.random_range(0..2)});
    let rare = ["lapsed", "lapsed", "revoked", "revoked", "overdue", "stopped"];
    event["event"] = json!(rare.get(rng.random_range(0..150)).unwrap_or(&"asked"));
    event
}

#[test]
fn no_order_of_requests_gives_out_more_than_there_is() {
    let mut settled = 0;
    let mut by_delegates = 0;
    for seed in 0..1500 {
        let mut rng = StdRng::seed_from_u64(seed);
        let (replicas, is_joint) = *[(1, false), (2, false), (3, true)].choose(&mut rng).unwrap();
        let mut instance = instance(&format!("replicas = {replicas}\njoint = {is_joint}"));
        let id = (instance.graph.indices["t"], 1);
        for _ in 0..80 {
            let event = any_event(&mut rng);
            let before = instance.leases(id).unwrap().all.clone();
            let was_open = instance.is_open(id);
            let refusal = instance.apply(serde_json::from_value(event.clone()).unwrap(), 0);
            let leases = instance.leases(id).unwrap();
            assert!(leases.held().count() + leases.results.len() <= replicas, "seed {seed}");
            assert!(leases.all == before || (refusal.is_none() && was_open), "seed {seed}");
            if event["event"] == "asked" && event["action"] == "done" && refusal.is_none() {
                let is_own = |lease: &TaskLease| {
                    lease.user == event["by"] && lease.is_named(event["lease"].as_str().unwrap())
                };
                assert!(before.iter().any(|lease| is_own(lease) && !lease.is_done), "seed {seed}");
            }
            let users: HashSet<_> = leases.all.iter().map(|lease| &lease.user).collect();
            assert!(!is_joint || users.len() == leases.all.len(), "seed {seed}");
            let has_head = |head: &String| leases.all.iter().any(|lease| lease.is_named(head));
            assert!(
                leases.all.iter().filter_map(|lease| lease.under.as_ref()).all(has_head),
                "seed {seed}"
            );
        }
        if let Some(Run { stage: Stage::Settled { output, .. }, .. }) = instance.run(id) {
            assert!(instance.leases(id).unwrap().results.contains(output), "seed {seed}");
            settled += 1;
            by_delegates += usize::from(
                instance.leases(id).unwrap().all.iter().any(|lease| lease.under.is_some()),
            );
        }
    }
    assert!(settled > 100 && by_delegates > 5, "{settled} {by_delegates}");
}

/// Makes a request under a lease that is named after its user, and returns the refusal.
fn ask(instance: &mut Instance, user: &str, action: &str, n: u8) -> Option<String> {
    let event = json!({
        "at": 0, "by": user, "event": "asked", "role": "r", "id": "x", "instance": "i", "node": "t",
        "round": 1, "lease": user, "action": action, "output": {"n": n}, "error": "broken",
    });
    instance.apply(serde_json::from_value(event).unwrap(), 1 << 20)
}

fn stages(instance: &Instance) -> String {
    instance
        .runs()
        .map(|(id, run)| format!("{} {:?};", instance.node(id.0).name, run.stage))
        .collect::<Vec<_>>()
        .concat()
}

#[test]
fn a_broken_executor_uses_up_only_its_own_replica() {
    for settings in ["replicas = 2", "replicas = 3\njoint = true"] {
        let mut instance = instance(settings);
        for action in ["take", "fail", "take", "fail"] {
            assert_eq!(ask(&mut instance, "bad", action, 0), None);
        }
        assert_eq!(instance.runs().next().unwrap().1.due, 0);
        for _ in 0..100 {
            assert!(ask(&mut instance, "bad", "take", 0).unwrap().contains("too often"));
        }
        for (user, action) in [("a", "take"), ("a", "done"), ("b", "take"), ("b", "done")] {
            ask(&mut instance, user, action, 1);
        }
        assert!(stages(&instance).starts_with("t Settled"), "{}", stages(&instance));
    }
}

#[test]
fn a_cancel_awaits_each_joint_replica_and_undoes_each() {
    let mut instance = instance("replicas = 3\njoint = true");
    for (user, action) in [("a", "take"), ("b", "take"), ("a", "done")] {
        ask(&mut instance, user, action, 1);
    }
    instance.apply(Event::Stopped(Ending::failed(String::new())).by(""), 0);
    assert!(ask(&mut instance, "c", "take", 0).is_some());
    assert_eq!(ask(&mut instance, "b", "done", 2), None);
    for (round, n) in [(1, 2), (2, 1)] {
        let (_, run) = instance.runs().next().unwrap();
        assert_eq!(run.scope.latest("n"), Some(&json!(n)));
        let fired = Event::Fired {
            node: "undo".into(),
            round,
            output: None,
            edges: vec![],
            is_default: false,
        };
        instance.apply(fired.by(""), 0);
    }
    assert!(instance.is_over());
}

#[test]
fn the_longest_wait_holds_through_a_conflict() {
    let mut instance = instance(
        "replicas = 2\njoint = true\ndefault = {}\nconflict = 'edit'\n[tasks.edit]\nrole = 'r'",
    );
    for (user, action, n) in
        [("a", "take", 0), ("b", "take", 0), ("a", "done", 1), ("b", "done", 2)]
    {
        ask(&mut instance, user, action, n);
    }
    assert_eq!(stages(&instance), "edit Posted;t InConflict;");
    instance
        .apply(Event::Overdue { node: "t".into(), round: 1, is_outcome_unknown: false }.by(""), 0);
    assert_eq!(stages(&instance), "t Settled { output: {}, is_default: true };");
}
