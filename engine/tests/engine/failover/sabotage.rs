//! Each kind of check fails, and for the right reason, when the simulator breaks a rule.

use std::panic::catch_unwind;

use lebre_simulator::sim::{Faults, Sabotage};

use super::{claims, consumers, lifetimes, publishes, run_traffic};
use crate::{dead_letter_chains, streams};

fn assert_is_caught(sabotage: Sabotage, case: fn(u64, Faults), complaint: &str) {
    let faults = Faults { steps_per_failover: 60, has_late_nodes: false, sabotage: Some(sabotage) };
    let is_caught = |seed| {
        let Err(panic) = catch_unwind(|| case(seed, faults)) else { return false };
        let text = panic.downcast_ref::<String>().map(String::as_str);
        text.or(panic.downcast_ref::<&str>().copied()).is_some_and(|text| text.contains(complaint))
    };
    assert!((0..40).any(is_caught), "{sabotage:?} never led to {complaint:?}");
}

#[test]
fn lost_and_repeated_publishes_are_caught() {
    assert_is_caught(Sabotage::CompletesBeforeCommit, publishes::refuse, "confirmed and lost");
    assert_is_caught(Sabotage::ForgetsSessions, publishes::refuse, "stored twice");
    assert_is_caught(Sabotage::ForgetsRefusals, publishes::refuse, "confirmed and lost");
    assert_is_caught(Sabotage::ForgetsRemovals, publishes::purge, "do not add up");
    assert_is_caught(Sabotage::ForgetsSources, dead_letter_chains::run_in_cluster, "is at stage");
}

#[test]
fn wrong_deliveries_are_caught() {
    assert_is_caught(Sabotage::DropsHoldings, run_traffic, "was duplicated");
    assert_is_caught(Sabotage::ForgetsDeliveryWatermarks, run_traffic, "is not flagged");
    assert_is_caught(Sabotage::DropsActiveConsumers, consumers::single_active, "a standby");
    assert_is_caught(Sabotage::DropsSubscriptions, consumers::exclusive, "two consumers");
    assert_is_caught(Sabotage::DropsOffsets, streams::run_in_cluster, "was skipped");
}

#[test]
fn hangs_leaks_and_early_deletions_are_caught() {
    assert_is_caught(Sabotage::DropsQuestions, claims::run, "never answered");
    assert_is_caught(Sabotage::DropsCredit, publishes::refuse, "left unanswered");
    assert_is_caught(Sabotage::DropsDetachments, publishes::refuse, "a session is left");
    assert_is_caught(Sabotage::AnnouncesEarly, lifetimes::last_consumer, "with a consumer is gone");
    let closure =
        |seed, faults| lifetimes::closure(seed, Faults { steps_per_failover: 0, ..faults });
    assert_is_caught(Sabotage::ForgetsClosures, closure, "a closed queue confirmed");
}
