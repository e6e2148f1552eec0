//! A booking that fails at its last step.

use std::fs;
use std::process::Command;

use lebre_conformance::{Run, wait_until};
use serde_json::json;

use super::executors::{Deployment, demo, example};
use super::start_peer;

const LEDGER: &str = "booked flight for Ana\nbooked hotel for Ana\nbooked car for Ana
cancelled car for Ana\ncancelled hotel for Ana\ncancelled flight for Ana\n";

#[test]
fn each_compensation_takes_effect_once_though_a_peer_is_killed() {
    let mut deployment = Deployment::new();
    let folder = deployment.folder.path().to_owned();
    fs::copy(example("booking/agency.py"), folder.join("agency.py")).unwrap();
    // The second compensation has its effect, and then keeps its peer waiting.
    let stall = r#"["sh", "-c", '"$@" && echo $LEBRE_IDEMPOTENCY_KEY >>calls && while [ $(wc -l <calls) = 5 ]; do sleep 0.02; done || exit 65', "sh", "python3""#;
    let services =
        fs::read_to_string(example("booking/agency.toml")).unwrap().replace(r#"["python3""#, stall);
    // This peer replaces the host, so it also supervises the instance.
    deployment.host = start_peer(&folder, &deployment.url(), "first", &services);
    let process = fs::read_to_string(example("booking/booking.toml")).unwrap();
    deployment.begin(&process, &json!({"traveller": "Ana", "card": "expired"}));
    let calls = || fs::read_to_string(folder.join("calls")).unwrap_or_default();
    wait_until("the hotel is cancelled", || calls().lines().count() == 5);
    deployment.flow(&["status", "i"]).says("it is being undone");
    let _second = start_peer(&folder, &deployment.url(), "second", &services);
    deployment.host.send_kill();

    let ending = deployment.ending();
    assert_eq!(ending["outcome"], "failed");
    assert_eq!(ending["reason"], r#"task "pay" failed: exit status: 65: the card has expired"#);
    assert!(calls().ends_with("i/cancel/1\ni/cancel/2\ni/cancel/2\ni/cancel/3\n"), "{}", calls());
    let ledger =
        Run::of(Command::new("python3").args(["agency.py", "ledger"]).current_dir(&folder));
    assert_eq!(ledger.stdout, LEDGER);
}

#[test]
fn its_demo_runs() {
    demo("booking").says(LEDGER);
}
