//! Routes beyond a key's own bindings: alternate exchanges, `CC` and `BCC`.

use lapin::types::AMQPValue::{FieldArray, LongInt, Void};
use lebre_conformance::Outcome::{Acked, Returned};
use lebre_conformance::raw::method::{self, bind, bind_headers, exchange_bind};
use lebre_conformance::{
    Broker, ExchangeSpec, Session, exchange, queue, string, strings, table, to, via,
};

use crate::support::assert_406_naming;

fn falling_back(name: &str, alternate: &str) -> ExchangeSpec {
    exchange(name, "direct").argument("alternate-exchange", string(alternate))
}

/// Queues bound to `exchange` by their own names.
fn bound_queues(session: &mut Session, exchange: &str, names: &[&str]) {
    for name in names {
        session.call(queue(name));
        session.call(bind(name, exchange, name));
    }
}

#[test]
fn the_alternate_exchange_gets_only_what_matches_nothing() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(falling_back("x", "spare"));
    session.call(exchange("spare", "fanout").internal());
    bound_queues(&mut session, "x", &["main"]);
    bound_queues(&mut session, "spare", &["rest"]);
    session.publish(via("x", "main", "matched"));
    session.publish(via("x", "odd", "unmatched").mandatory());
    session.expect_queued("main", &["matched"]);
    let stray = session.take("rest");
    assert_eq!((&*stray.body, &*stray.exchange, &*stray.key), ("unmatched", "x", "odd"));
}

#[test]
fn a_binding_to_a_dead_end_skips_the_alternate_exchange() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(falling_back("x", "amq.fanout"));
    session.call(exchange("dead end", "fanout"));
    session.call(exchange_bind("dead end", "x", "key"));
    bound_queues(&mut session, "amq.fanout", &["rest"]);
    assert_eq!(session.try_publish(via("x", "key", "m").mandatory()), Returned);
    session.expect_queued("rest", &[]);
}

#[test]
fn the_alternate_exchange_need_not_exist_yet() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(falling_back("x", "late"));
    assert_eq!(session.try_publish(via("x", "", "early").mandatory()), Returned);
    session.call(exchange("late", "fanout"));
    bound_queues(&mut session, "late", &["rest"]);
    assert_eq!(session.try_publish(via("x", "", "in time").mandatory()), Acked);
    session.expect_queued("rest", &["in time"]);
}

#[test]
fn alternates_chain_and_a_cycle_of_them_ends() {
    let broker = Broker::start();
    let mut session = broker.session();
    for (name, alternate) in [("a", "b"), ("b", "c"), ("c", "a")] {
        session.call(falling_back(name, alternate));
    }
    bound_queues(&mut session, "c", &["q"]);
    session.call(exchange_bind("a", "amq.fanout", ""));
    session.publish(via("amq.fanout", "q", "m"));
    session.expect_queued("q", &["m"]);
    assert_eq!(session.try_publish(via("a", "odd", "m").mandatory()), Returned);
}

#[test]
fn the_alternate_exchange_is_checked_and_compared() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    let numbered = exchange("x", "direct").argument("alternate-exchange", LongInt(1));
    let text = "PRECONDITION_FAILED - invalid type 'signedint' for arg 'alternate-exchange' in \
                exchange 'x' in vhost 'V'";
    raw.assert_channel_error(numbered, 406, text);
    raw.call(falling_back("x", "a"));
    raw.call(falling_back("x", "a").argument("unknown", LongInt(1)));
    for spec in [falling_back("x", "b"), exchange("x", "direct")] {
        assert_406_naming(&raw.refusal(spec), "inequivalent arg 'alternate-exchange'");
    }
}

#[test]
fn cc_and_bcc_add_keys_and_only_cc_shows() {
    let broker = Broker::start();
    let mut session = broker.session();
    let names = ["main", "copy", "blind"];
    for exchange in ["amq.direct", "amq.topic"] {
        bound_queues(&mut session, exchange, &names);
    }
    for exchange in ["", "amq.direct", "amq.topic"] {
        let copies = strings(&["copy", "main", "copy"]);
        let message = via(exchange, "main", "m").header("CC", copies.clone());
        session.publish(message.header("BCC", strings(&["blind", "copy"])));
        for name in names {
            let got = session.take(name);
            assert_eq!((&*got.exchange, &*got.key), (exchange, "main"));
            assert_eq!((got.header("CC"), got.header("BCC")), (Some(&copies), None));
            session.expect_queued(name, &[]);
        }
    }
}

#[test]
fn a_cc_match_counts_as_routed_and_follows_exchange_bindings() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(falling_back("x", "amq.fanout"));
    session.call(exchange_bind("amq.direct", "x", "copy"));
    bound_queues(&mut session, "amq.direct", &["copy"]);
    bound_queues(&mut session, "amq.fanout", &["rest"]);
    session.publish(via("x", "odd", "m").mandatory().header("CC", strings(&["copy"])));
    session.expect_queued("copy", &["m"]);
    session.expect_queued("rest", &[]);
}

#[test]
fn only_strings_under_the_exact_name_are_keys() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(queue("q"));
    let mixed = FieldArray(vec![LongInt(1), Void, string("q")].into());
    session.publish(to("odd", "mixed").header("CC", mixed));
    session.publish(to("odd", "nested").header("CC", FieldArray(vec![strings(&["q"])].into())));
    session.publish(to("odd", "lower case").header("cc", strings(&["q"])));
    session.expect_queued("q", &["mixed"]);
}

#[test]
fn cc_and_bcc_must_be_arrays() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    for (key, value, kind) in [("CC", string("q"), "longstr"), ("BCC", Void, "void")] {
        let text = format!(
            "PRECONDITION_FAILED - invalid message: \
             {{unacceptable_type_in_header,\"{key}\",{kind}}}"
        );
        raw.assert_channel_error(to("q", "m").header(key, value), 406, &text);
    }
}

#[test]
fn a_bad_exchange_or_expiration_is_reported_before_a_bad_cc() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(exchange("internal", "direct").internal());
    let bad = |exchange| via(exchange, "q", "m").header("CC", string("q"));
    assert_eq!(raw.refusal(bad("missing")).code, 404);
    assert_eq!(raw.refusal(bad("internal")).code, 403);
    assert_406_naming(&raw.refusal(bad("").expiration(-1)), "invalid expiration");
}

#[test]
fn bcc_is_hidden_from_header_bindings_and_from_returns() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("spy"));
    raw.call(bind_headers("spy", "amq.headers", &table([("BCC", Void)])));
    let returned = raw.call(via("amq.headers", "", "m").mandatory().header("BCC", strings(&["a"])));
    assert_eq!(returned.id, method::BASIC_RETURN);
    let headers = returned.content.parsed_properties().headers().clone();
    assert!(!headers.unwrap_or_default().contains_key("BCC"));
}
