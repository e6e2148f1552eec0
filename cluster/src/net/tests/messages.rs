//! Relayed messages, casts and calls.

use std::future::pending;
use std::sync::Arc;

use bytes::Bytes;
use lebre_conformance::NetworkFault;
use tokio::sync::Notify;

use super::{Node, linked_pair, soon};
use crate::encoding::{decode, encode};
use crate::net::{CallError, Service};

/// Sizes on both sides of those at which frames are copied, split and acknowledged.
fn numbered(number: usize) -> Bytes {
    let length = [0, 10, 2040, 2050, 17_000, 300_000, 5][number % 7];
    encode(&(number, Bytes::from(vec![number.to_le_bytes()[0]; length])))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn relayed_messages_come_once_and_in_order_across_resets() {
    const COUNT: usize = 2000;
    let (a, b, proxy) = linked_pair().await;
    let mut inboxes = [a.inbox(), b.inbox()];
    for number in 0..COUNT + 100 {
        if number < COUNT {
            a.mesh.relay(b.name(), numbered(number));
            b.mesh.relay(a.name(), numbered(number));
        }
        if number % 150 == 0 {
            proxy.reset_connections();
        }
        let Some(due) = number.checked_sub(100) else { continue };
        for inbox in &mut inboxes {
            let message = soon(inbox.recv()).await.unwrap();
            assert_eq!(decode::<usize>(&message).unwrap(), due);
            assert!(message == numbered(due));
        }
    }
}

#[tokio::test]
async fn a_relayed_message_is_let_go_once_it_has_arrived() {
    let (a, b, _proxy) = linked_pair().await;
    let message = Bytes::from(vec![0; 10_000]);
    a.mesh.relay(b.name(), message.clone());
    super::eventually(|| message.is_unique()).await;
}

#[tokio::test]
async fn relayed_messages_wait_for_the_link_and_the_handler() {
    let a = Node::start("a").await;
    let b = Node::start("b").await;
    a.knows("b", &b.address);
    a.mesh.cast(b.name(), "dropped".into());
    a.mesh.relay(b.name(), "early".into());
    b.knows("a", &a.address);
    a.hears("b").await;
    // A large call follows the relayed message on the bulk connection.
    let large = a.mesh.call(b.name(), Service::Control, vec![0; 1 << 20].into());
    assert_eq!(soon(large).await, Err(CallError::NotServed));
    let mut inbox = b.inbox();
    assert_eq!(inbox.try_recv().unwrap(), "early");
    a.mesh.cast(b.name(), "cast".into());
    assert_eq!(soon(inbox.recv()).await.unwrap(), "cast");
}

#[tokio::test]
async fn a_restarted_peer_gets_nothing_that_was_meant_for_the_old_process() {
    let (a, b, proxy) = linked_pair().await;
    let mut inbox_of_a = a.inbox();
    b.mesh.relay(a.name(), "from the old".into());
    assert_eq!(soon(inbox_of_a.recv()).await.unwrap(), "from the old");
    let new = Node::start("b").await;
    proxy.point_at(&new.address);
    drop(b);
    a.loses("b").await;
    a.mesh.relay(new.name(), "for the old".into());

    let mut inbox_of_b = new.inbox();
    new.knows("a", &a.address);
    new.mesh.relay(a.name(), "from the new".into());
    assert_eq!(soon(inbox_of_a.recv()).await.unwrap(), "from the new");
    a.mesh.relay(new.name(), "for the new".into());
    assert_eq!(soon(inbox_of_b.recv()).await.unwrap(), "for the new");
}

#[tokio::test]
async fn a_peer_that_leaves_loses_what_was_queued() {
    let (a, b, proxy) = linked_pair().await;
    let mut inbox = b.inbox();
    proxy.fail(NetworkFault::Reset);
    a.loses("b").await;
    a.mesh.relay(b.name(), "before".into());
    a.mesh.set_peers([].into());
    a.mesh.relay(b.name(), "between".into());
    a.knows("b", &b.address);
    a.mesh.relay(b.name(), "after".into());
    assert_eq!(soon(inbox.recv()).await.unwrap(), "after");
}

#[tokio::test]
async fn calls_are_answered_or_fail() {
    let (a, b, proxy) = linked_pair().await;
    let call = |service, request| soon(a.mesh.call(b.name(), service, request));
    assert_eq!(call(Service::Control, Bytes::new()).await, Err(CallError::NotServed));
    b.mesh.serve(Service::Control, |from, request| async move { encode(&(from, request)) });
    for request in (0..7).map(numbered) {
        assert!(call(Service::Control, request.clone()).await.unwrap() == encode(&("a", request)));
    }

    let entered = Arc::new(Notify::new());
    let signal = entered.clone();
    b.mesh.serve(Service::Admin, move |_, _| {
        signal.notify_one();
        pending()
    });
    tokio::select! {
        _ = call(Service::Admin, Bytes::new()) => panic!("it was answered"),
        () = entered.notified() => {}
    }
    call(Service::Control, Bytes::new()).await.unwrap();
    let cut = async {
        entered.notified().await;
        proxy.fail(NetworkFault::Reset);
    };
    assert_eq!(tokio::join!(call(Service::Admin, Bytes::new()), cut).0, Err(CallError::LinkLost));
    assert_eq!(call(Service::Control, Bytes::new()).await, Err(CallError::NoLink));
}

#[tokio::test]
async fn shutting_down_sends_what_is_queued_and_drops_the_handlers() {
    let (a, b, _proxy) = linked_pair().await;
    let mut inbox_of_a = a.inbox();
    let inbox_of_b = b.inbox();
    let handle = Arc::new(());
    let held = (handle.clone(), a.mesh.clone());
    a.mesh.serve(Service::Control, move |_, request| {
        let _held = &held;
        async { request }
    });
    for number in 0..20 {
        a.mesh.relay(b.name(), numbered(number));
    }
    soon(a.mesh.shut_down()).await;
    b.loses("a").await;
    assert_eq!(inbox_of_b.len(), 20);
    assert_eq!(inbox_of_a.recv().await, None);
    assert_eq!(Arc::strong_count(&handle), 1);
}
