//! Replies that go straight to a consumer, through `amq.rabbitmq.reply-to`.

use lapin::options::BasicConsumeOptions;
use lebre_conformance::Outcome::Returned;
use lebre_conformance::raw::Request;
use lebre_conformance::raw::method::{self, ack, cancel, consume, consume_with, delete, get};
use lebre_conformance::{Broker, Message, Session, queue, to, wait_until};

use crate::support::{declare_with_dead, on_both_types};

const REPLY_TO: &str = "amq.rabbitmq.reply-to";

fn listen(tag: &str) -> Request {
    let flags = BasicConsumeOptions { no_ack: true, ..BasicConsumeOptions::default() };
    consume_with(REPLY_TO, tag, flags)
}

fn request(reply_to: &str) -> Message {
    to("q", "request").with(|properties| properties.with_reply_to(reply_to.into()))
}

fn address_in(server: &mut Session, queue: &str) -> String {
    server.take(queue).properties.reply_to().as_ref().expect("a reply address").to_string()
}

/// A listening client, and its address as `server` learns it.
fn caller(broker: &Broker, server: &mut Session) -> (Session, String) {
    let mut client = broker.session();
    client.call(queue("q"));
    client.call(listen("replies"));
    client.publish(request(REPLY_TO));
    (client, address_in(server, "q"))
}

#[test]
fn the_address_is_rewritten_and_reusable() {
    let broker = Broker::start();
    let mut server = broker.session();
    let (mut client, address) = caller(&broker, &mut server);
    assert!(address.starts_with("amq.rabbitmq.reply-to."), "{address}");
    client.publish(request(REPLY_TO));
    assert_eq!(address_in(&mut server, "q"), address);
    for body in ["first", "second"] {
        let reply = to(&address, body).mandatory();
        server.publish(reply.with(|properties| properties.with_correlation_id("7".into())));
        let got = client.delivery();
        assert_eq!((&*got.body, &*got.consumer), (body, "replies"));
        assert_eq!((&*got.exchange, &got.key), ("", &address));
        assert_eq!(got.properties.correlation_id(), &Some("7".into()));
    }
}

#[test]
fn each_caller_gets_only_its_own_replies() {
    let broker = Broker::start();
    let mut server = broker.session();
    let mut callers = [caller(&broker, &mut server), caller(&broker, &mut server)];
    for (_, address) in &callers {
        server.fill(address, &[address]);
    }
    for (client, address) in &mut callers {
        client.expect(&[address]);
        client.assert_no_delivery();
    }
}

#[test]
fn the_address_survives_dead_lettering() {
    on_both_types(|broker, server, q| {
        declare_with_dead(server, q);
        let mut client = broker.session();
        client.call(listen(""));
        client.publish(request(REPLY_TO));
        server.discard_next("q");
        let address = address_in(server, "dead");
        server.fill(&address, &["reply"]);
        client.expect(&["reply"]);
    });
}

#[test]
fn a_channel_has_one_reply_consumer_and_it_does_not_ack() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    let text = "PRECONDITION_FAILED - reply consumer cannot acknowledge";
    raw.assert_channel_error(consume(REPLY_TO, ""), 406, text);
    raw.call(listen("first"));
    raw.call(cancel("first"));
    raw.call(listen("second"));
    let text = "PRECONDITION_FAILED - reply consumer already set";
    raw.assert_channel_error(listen("third"), 406, text);
}

#[test]
fn the_consumer_must_be_on_the_publishing_channel() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(method::channel_open(2));
    raw.call(listen("").on_channel(2));
    let text = "PRECONDITION_FAILED - fast reply consumer does not exist";
    raw.assert_channel_error(request(REPLY_TO), 406, text);
}

#[test]
fn other_reply_addresses_are_left_alone() {
    let broker = Broker::start();
    let mut server = broker.session();
    let (mut client, _) = caller(&broker, &mut server);
    for address in ["mine", "amq.rabbitmq.reply-to.forwarded"] {
        client.publish(request(address));
        assert_eq!(address_in(&mut server, "q"), address);
    }
}

#[test]
fn a_reply_cannot_be_acked() {
    let broker = Broker::start();
    let mut server = broker.session();
    let (mut client, address) = caller(&broker, &mut server);
    server.fill(&address, &["reply"]);
    let tag = client.delivery().tag;
    let text = format!("PRECONDITION_FAILED - unknown delivery tag {tag}");
    client.into_raw().assert_channel_error(ack(tag), 406, &text);
}

#[test]
fn declaring_the_address_tells_whether_the_caller_still_listens() {
    let leaves: [fn(&mut Session); 2] =
        [Session::reopen, |client| drop(client.call(cancel("replies")))];
    for leave in leaves {
        let broker = Broker::start();
        let mut server = broker.session();
        let (mut client, address) = caller(&broker, &mut server);
        for spec in [queue(&address), queue(&address).passive()] {
            let found = server.call(spec).declare_ok();
            assert_eq!((found.message_count, found.consumer_count), (0, 1));
        }
        leave(&mut client);
        let mut raw = broker.raw();
        wait_until("the address is gone", || !raw.finds(queue(&address).passive()));
        assert!(!raw.finds(queue(&address)));
        server.publish(to(&address, "too late"));
        client.assert_no_delivery();
    }
}

#[test]
fn the_pseudo_queue_can_be_declared_and_deleted_but_holds_nothing() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(delete(REPLY_TO));
    for spec in [queue(REPLY_TO), queue(REPLY_TO).passive()] {
        let found = session.call(spec).declare_ok();
        assert_eq!((found.message_count, found.consumer_count), (0, 1));
    }
    for address in [REPLY_TO, "amq.rabbitmq.reply-to.nonsense"] {
        assert_eq!(session.try_publish(to(address, "m").mandatory()), Returned);
    }
    assert!(!broker.raw().finds(get(REPLY_TO)));
}

#[test]
fn a_reply_in_a_transaction_waits_for_the_commit() {
    let broker = Broker::start();
    let (mut client, address) = caller(&broker, &mut broker.session());
    let mut server = broker.raw();
    server.call(Request::new(method::TX_SELECT));
    server.send(to(&address, "reply"));
    client.assert_no_delivery();
    server.call(Request::new(method::TX_COMMIT));
    client.expect(&["reply"]);
}

#[test]
fn a_full_global_prefetch_does_not_hold_back_replies() {
    let broker = Broker::start();
    let mut server = broker.session();
    let (mut client, address) = caller(&broker, &mut server);
    client.call(method::prefetch_global(1));
    client.call(consume("q", "work"));
    server.fill("q", &["held"]);
    client.expect(&["held"]);
    server.fill(&address, &["reply"]);
    client.expect(&["reply"]);
}
