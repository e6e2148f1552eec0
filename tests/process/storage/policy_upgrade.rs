//! What the first start after an upgrade says about policies.

use std::sync::mpsc;

use lebre_conformance::{Http, Lebre};
use lebre_engine::data::Batch;
use lebre_engine::data::records::{CatalogWrite, Record};
use lebre_store::Store;
use serde_json::json;

use crate::support::work_dir::WorkDir;

/// Stops the broker, and returns the lines of its log that are about the upgrade.
fn remarks(mut lebre: Lebre) -> Vec<String> {
    lebre.terminate();
    lebre.logged("stopping");
    lebre.wait();
    lebre.log().into_iter().filter(|line| line.contains("the upgrade has changed")).collect()
}

#[test]
fn each_queue_whose_policy_changes_is_logged_once() {
    let work_dir = WorkDir::new("");
    let lebre = work_dir.start();
    let http = Http::new(lebre.http_address());
    for kind in ["classic", "quorum", "stream"] {
        http.write(
            &format!("queues/%2F/{kind}"),
            &json!({"durable": true, "arguments": {"x-queue-type": kind}}),
        );
    }
    http.write(
        "policies/%2F/retries",
        &json!({"pattern": "", "priority": 5, "definition": {"delivery-limit": 2}}),
    );
    http.write(
        "policies/%2F/parking",
        &json!({"pattern": "", "definition": {"dead-letter-exchange": "x"}}),
    );
    assert_eq!(remarks(lebre), [""; 0]);
    assert_eq!(remarks(work_dir.start()), [""; 0]);

    // The first release did not store this record.
    let (store, contents) =
        Store::open(&work_dir.path("lebre-data"), |error| panic!("{error}")).unwrap();
    let (done, written) = mpsc::channel();
    let is_marker = |record: &Record| matches!(record, Record::Parameter(None, parameter) if &*parameter.component == "policy_rules");
    let catalog =
        contents.catalog.into_iter().filter(is_marker).map(CatalogWrite::Delete).collect();
    store.write(Batch { catalog, sync: true, ..Batch::default() }, move || done.send(()).unwrap());
    written.recv().unwrap();
    drop(store);

    let [remark] = &remarks(work_dir.start())[..] else { panic!("exactly one queue changes") };
    for part in
        ["queue=classic", "before=retries", "now=parking", "unless apply-to is classic_queues"]
    {
        assert!(remark.replace('"', "").contains(part), "{remark}");
    }
    assert_eq!(remarks(work_dir.start()), [""; 0]);
}
