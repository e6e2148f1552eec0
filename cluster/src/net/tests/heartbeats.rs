//! When a peer counts as heard.

use std::time::{Duration, Instant};

use bytes::Bytes;
use lebre_conformance::NetworkFault;

use super::{Node, eventually, linked_pair, soon};
use crate::net::Service;

async fn passes(from: &Node, to: &Node, heartbeat: &'static str) {
    from.mesh.set_heartbeat(heartbeat.into());
    to.until(|| to.heartbeat(from.name()).is_some_and(|heard| heard == heartbeat)).await;
}

#[tokio::test]
async fn the_latest_heartbeat_arrives() {
    let (a, b, _proxy) = linked_pair().await;
    for count in 0..1000 {
        a.mesh.set_heartbeat(count.to_string().into());
    }
    passes(&a, &b, "last").await;
    passes(&b, &a, "other").await;
}

#[tokio::test]
async fn a_closed_socket_loses_the_heartbeat_without_a_wait() {
    let (a, b, _proxy) = linked_pair().await;
    let start = Instant::now();
    drop(b);
    a.loses("b").await;
    assert!(start.elapsed() < Duration::from_millis(800));
}

#[tokio::test]
async fn a_one_way_partition_is_a_loss_on_both_sides() {
    let (a, b, proxy) = linked_pair().await;
    for error in [NetworkFault::HoldToTarget, NetworkFault::HoldFromTarget, NetworkFault::Reset] {
        proxy.fail(error);
        a.loses("b").await;
        b.loses("a").await;
        proxy.heal();
        a.hears("b").await;
        b.hears("a").await;
    }
}

#[tokio::test]
async fn a_node_that_cannot_be_dialled_says_so() {
    let (_a, b, proxy) = linked_pair().await;
    proxy.fail(NetworkFault::Reset);
    b.reports("a", "cannot reach this node").await;
}

#[tokio::test]
async fn a_paused_process_blames_nobody() {
    let (a, b, _proxy) = linked_pair().await;
    b.mesh.serve(Service::Control, |_, request| async { request });
    let changes = [a.mesh.changes(), b.mesh.changes()];
    // Both nodes run on this thread.
    std::thread::sleep(Duration::from_millis(1500));
    for _ in 0..3 {
        soon(a.mesh.call(b.name(), Service::Control, Bytes::new())).await.unwrap();
    }
    assert!(changes.iter().all(|changes| !changes.has_changed().unwrap()));
}

#[tokio::test]
async fn heartbeats_and_small_calls_do_not_wait_behind_data() {
    let (a, b, proxy) = linked_pair().await;
    b.mesh.serve(Service::Control, |_, request| async { request });
    let mut inbox = b.inbox();
    // The second connection of a link carries its bulk data.
    proxy.fail(NetworkFault::HoldConnection(2));
    a.mesh.relay(b.name(), vec![0; 64 << 20].into());
    a.mesh.cast(b.name(), "backed up".into());
    passes(&a, &b, "alive").await;
    soon(a.mesh.call(b.name(), Service::Control, "small".into())).await.unwrap();
    assert!(inbox.is_empty());

    // A bulk connection that stays silent is replaced, together with its link.
    a.mesh.relay(b.name(), "next".into());
    eventually(|| inbox.len() == 2).await;
    assert_eq!(inbox.try_recv().unwrap().len(), 64 << 20);
    assert_eq!(inbox.try_recv().unwrap(), "next");
}
