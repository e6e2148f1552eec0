//! Exclusive and auto-delete queues.

use lebre_conformance::raw::Raw;
use lebre_conformance::raw::method::{
    self, bind, cancel, channel_close, channel_open, confirm_select, connection_close, consume,
    delete, get, publish, publish_mandatory, purge, unbind,
};
use lebre_conformance::{Broker, queue, wait_until};

const LOCKED: &str = "RESOURCE_LOCKED - cannot obtain exclusive access to locked queue 'q' in \
    vhost 'V'. It could be originally declared on another connection or the exclusive property \
    value does not match that of the original declaration.";

/// The queue can briefly outlive its connection, and answers 405 until it goes.
fn wait_until_unlocked_and_gone(raw: &mut Raw) {
    wait_until("the queue is gone", || raw.refusal(queue("q").passive()).code == 404);
}

#[test]
fn an_exclusive_queue_is_locked_against_everything_but_publishing() {
    let broker = Broker::start();
    let mut owner = broker.raw();
    let mut stranger = broker.raw();
    owner.call(queue("q").exclusive());
    owner.call(bind("q", "amq.direct", "key"));
    for request in [
        queue("q").exclusive().into(),
        queue("q").auto_delete().into(),
        queue("q").passive().into(),
        bind("q", "amq.direct", "other"),
        unbind("q", "amq.direct", "key"),
        consume("q", ""),
        get("q"),
        purge("q"),
        delete("q"),
    ] {
        stranger.assert_channel_error(request, 405, LOCKED);
    }
    stranger.call(confirm_select());
    stranger.call(publish("", "q").body("let in")).ack();
    assert_eq!(owner.call(get("q")).content.body, b"let in");
}

#[test]
fn exclusivity_cannot_change_on_redeclare() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q"));
    raw.assert_channel_error(queue("q").exclusive(), 405, LOCKED);
    raw.call(delete("q"));
    raw.call(queue("q").exclusive());
    raw.assert_channel_error(queue("q"), 405, LOCKED);
}

#[test]
fn durability_is_ignored_on_an_exclusive_queue() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q").exclusive());
    assert!(raw.finds(queue("q").exclusive().durable()));
}

#[test]
fn an_exclusive_queue_belongs_to_the_connection_and_not_the_channel() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q").exclusive());
    raw.call(channel_close());
    raw.call(channel_open(2));
    assert_eq!(raw.call(get("q").on_channel(2)).id, method::BASIC_GET_EMPTY);
}

#[test]
fn an_exclusive_queue_and_its_bindings_go_with_the_connection() {
    let broker = Broker::start();
    let mut observer = broker.raw();
    for closes_politely in [true, false] {
        let mut owner = broker.raw();
        owner.call(queue("q").exclusive().durable());
        owner.call(bind("q", "amq.fanout", ""));
        if closes_politely {
            owner.call(connection_close());
        }
        drop(owner);
        wait_until_unlocked_and_gone(&mut observer);
        let reply = observer.call(publish_mandatory("amq.fanout", "").body("m"));
        assert_eq!(reply.id, method::BASIC_RETURN);
    }
}

#[test]
fn shared_queues_outlive_their_connection() {
    let broker = Broker::start();
    let mut declarer = broker.raw();
    let mut observer = broker.raw();
    declarer.call(queue("transient"));
    declarer.call(queue("never consumed").auto_delete());
    declarer.call(queue("q").exclusive());
    declarer.call(connection_close());
    drop(declarer);
    wait_until_unlocked_and_gone(&mut observer);
    assert!(observer.finds(queue("transient").passive()));
    assert!(observer.finds(queue("never consumed").passive()));
}

#[test]
fn an_auto_delete_queue_goes_with_its_last_consumer() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q").auto_delete());
    raw.send(publish("", "q").body("a get is no consumer"));
    raw.call(method::get_no_ack("q")).get_ok();
    raw.call(consume("q", "first"));
    raw.call(consume("q", "second"));
    raw.call(cancel("first"));
    assert_eq!(raw.call(queue("q").passive()).declare_ok().consumer_count, 1);
    raw.call(cancel("second"));
    wait_until("the queue is gone", || !raw.finds(queue("q").passive()));
}

#[test]
fn an_auto_delete_queue_goes_when_its_consumer_is_cut_off() {
    let broker = Broker::start();
    let mut consumer = broker.raw();
    let mut observer = broker.raw();
    let mut wait_until_gone =
        || wait_until("the queue is gone", || !observer.finds(queue("q").passive()));

    consumer.call(queue("q").auto_delete());
    consumer.call(consume("q", ""));
    consumer.call(channel_close());
    wait_until_gone();

    consumer.call(channel_open(1));
    consumer.call(queue("q").auto_delete().durable());
    consumer.call(consume("q", ""));
    drop(consumer);
    wait_until_gone();
}
