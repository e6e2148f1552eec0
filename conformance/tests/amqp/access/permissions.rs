//! What each method asks of the configure, write and read patterns.

use lapin::options::BasicConsumeOptions;
use lebre_conformance::raw::method::{
    self, bind, confirm_select, consume, consume_with, delete, exchange_bind, exchange_delete,
    exchange_unbind, get, purge, unbind,
};
use lebre_conformance::raw::{Close, Request};
use lebre_conformance::{Broker, Message, exchange, queue, string, to, via};

use super::assert_denied;

/// A kind of access, a kind of resource, and its name.
type Need = (&'static str, &'static str, &'static str);

/// Each request with what it needs, in the order in which that is checked.
fn needs() -> Vec<(Request, Vec<Need>)> {
    let [configure_q, write_q, read_q] =
        ["configure", "write", "read"].map(|to| (to, "queue", "q"));
    let [configure_x, write_x, read_x] =
        ["configure", "write", "read"].map(|to| (to, "exchange", "x"));
    let write_y = ("write", "exchange", "y");
    let write_default = ("write", "exchange", "amq.default");
    let new = |kind, then| vec![("configure", kind, "new"), ("read", kind, "new"), then];
    let with_alternate = exchange("new", "direct").argument("alternate-exchange", string("x"));
    vec![
        (queue("q").into(), vec![configure_q]),
        (queue("new").text("x-dead-letter-exchange", "x").into(), new("queue", write_x)),
        (queue("new").dead_letters_to("q").into(), new("queue", write_default)),
        (exchange("x", "direct").into(), vec![configure_x]),
        (with_alternate.into(), new("exchange", write_x)),
        (bind("q", "x", "k"), vec![write_q, read_x]),
        (unbind("q", "x", "k"), vec![write_q, read_x]),
        (exchange_bind("y", "x", "k"), vec![write_y, read_x]),
        (exchange_unbind("y", "x", "k"), vec![write_y, read_x]),
        (via("x", "k", "m").into(), vec![write_x]),
        (to("q", "m").into(), vec![write_default]),
        (get("q"), vec![read_q]),
        (purge("q"), vec![read_q]),
        (consume("q", "tag"), vec![read_q]),
        (delete("q"), vec![configure_q]),
        (exchange_delete("x"), vec![configure_x]),
    ]
}

#[test]
fn each_method_needs_exactly_these_permissions() {
    let broker = Broker::start();
    let user = broker.user("");
    let mut owner = broker.raw();
    for (request, needs) in needs() {
        owner.call(delete("new"));
        owner.call(queue("q"));
        owner.call(exchange("x", "direct"));
        owner.call(exchange("y", "direct"));
        for granted in 0..=needs.len() {
            let pattern = |access| {
                let need = needs[..granted].iter().find(|need| need.0 == access);
                need.map_or(String::new(), |need| format!("^{}$", need.2))
            };
            user.permit(&pattern("configure"), &pattern("write"), &pattern("read"));
            let mut raw = user.raw();
            raw.call(confirm_select());
            if let Some((access, kind, name)) = needs.get(granted) {
                let access = format!("{access} access to {kind} '{name}'");
                assert_denied(&mut raw, &user, request.clone(), &access);
            } else {
                raw.call(request.clone());
                raw.call(method::channel_close());
            }
        }
    }
}

#[test]
fn a_refusal_does_not_tell_whether_the_thing_exists() {
    let broker = Broker::start();
    let user = broker.user("");
    user.permit("", "", "");
    let mut raw = user.raw();
    for (request, needs) in needs() {
        let (access, kind, name) = needs[0];
        assert_denied(&mut raw, &user, request, &format!("{access} access to {kind} '{name}'"));
    }
    let mut owner = broker.raw();
    assert!(!owner.finds(queue("q").passive()) && !owner.finds(exchange("x", "direct").passive()));
}

#[test]
fn nor_does_it_tell_what_the_thing_is_like() {
    let broker = Broker::start();
    let user = broker.user("");
    let mut owner = broker.raw();
    owner.call(queue("locked").exclusive());
    owner.call(queue("durable").durable());
    owner.call(exchange("x", "direct").internal());
    user.permit("", "", "");
    let mut raw = user.raw();
    for name in ["locked", "durable"] {
        assert_denied(&mut raw, &user, queue(name), &format!("configure access to queue '{name}'"));
    }
    assert_denied(&mut raw, &user, via("x", "", "m"), "write access to exchange 'x'");
}

#[test]
fn a_vhost_admits_only_users_with_an_entry() {
    let broker = Broker::start();
    let user = broker.user("administrator");
    let text = format!("NOT_ALLOWED - access to vhost 'V' refused for user '{}'", user.name);
    assert_eq!(user.try_raw().err(), Some(Close::connection(530, method::CONNECTION_OPEN, &text)));
    user.permit("", "", "");
    assert_denied(&mut user.raw(), &user, queue("q"), "configure access to queue 'q'");
}

#[test]
fn patterns_are_unanchored_and_may_look_ahead() {
    let broker = Broker::start();
    let user = broker.user("");
    for (pattern, allowed, denied) in [
        ("job", "my-jobs", "Jobs"),
        (r"^(?!audit\.)", "audits", "audit.log"),
        ("^a|z$", "xz", "za"),
    ] {
        user.permit(pattern, "", "");
        let mut raw = user.raw();
        raw.call(queue(allowed));
        let access = format!("configure access to queue '{denied}'");
        assert_denied(&mut raw, &user, queue(denied), &access);
    }
}

#[test]
fn a_server_named_queue_is_judged_by_the_name_that_it_gets() {
    let broker = Broker::start();
    let user = broker.user("");
    user.permit("^$", "", "");
    let text = "ACCESS_REFUSED - configure access to queue 'amq.gen-";
    let expected = Close::channel(403, method::QUEUE_DECLARE, text);
    user.raw().refusal(queue("").exclusive()).assert_begins_as(&expected);
    user.permit(r"^amq\.gen-", "", "");
    user.raw().call(queue("").exclusive());
}

#[test]
fn an_empty_name_is_judged_as_the_queue_last_declared() {
    let broker = Broker::start();
    let user = broker.user("");
    user.permit(".*", "", "^$");
    let mut raw = user.raw();
    raw.call(queue("q"));
    assert_denied(&mut raw, &user, get(""), "read access to queue 'q'");
}

#[test]
fn redeclaring_needs_nothing_of_a_dead_letter_or_alternate_exchange() {
    let broker = Broker::start();
    let user = broker.user("");
    user.permit(".*", "", "");
    for mut raw in [broker.raw(), user.raw()] {
        raw.call(queue("q").text("x-dead-letter-exchange", "dead"));
        raw.call(exchange("x", "direct").argument("alternate-exchange", string("rest")));
    }
}

#[test]
fn a_passive_declare_needs_any_one_permission() {
    let broker = Broker::start();
    let user = broker.user("");
    let mut owner = broker.raw();
    owner.call(queue("it"));
    owner.call(exchange("it", "direct"));
    let looks =
        || [Request::from(queue("it").passive()), exchange("it", "direct").passive().into()];
    for (configure, write, read) in [("it", "", ""), ("", "it", ""), ("", "", "it")] {
        user.permit(configure, write, read);
        assert!(looks().into_iter().all(|look| user.raw().finds(look)));
    }
    if broker.lacks("a check of passive declares") {
        return;
    }
    user.permit("other", "other", "other");
    for look in looks() {
        assert_eq!(user.raw().refusal(look).code, 403);
    }
}

#[test]
fn a_direct_reply_needs_only_write_on_the_default_exchange() {
    let broker = Broker::start();
    let caller = broker.user("");
    let stranger = broker.user("");
    caller.permit("", r"^amq\.default$", "");
    stranger.permit(".*", "", ".*");
    let mut client = caller.session();
    let mut server = broker.session();
    server.call(queue("q"));
    let flags = BasicConsumeOptions { no_ack: true, ..BasicConsumeOptions::default() };
    client.call(consume_with("amq.rabbitmq.reply-to", "", flags));
    client.publish(
        to("q", "?").with(|properties| properties.with_reply_to("amq.rabbitmq.reply-to".into())),
    );
    let address = server.take("q").properties.reply_to().clone().expect("an address").to_string();

    let access = "write access to exchange 'amq.default'";
    assert_denied(&mut stranger.raw(), &stranger, to(&address, "forged"), access);
    caller.session().publish(to(&address, "answer"));
    client.expect(&["answer"]);
}

#[test]
fn a_transaction_refuses_the_publish_and_not_the_commit() {
    let broker = Broker::start();
    let user = broker.user("");
    user.permit("", "", "");
    let mut raw = user.raw();
    raw.call(Request::new(method::TX_SELECT));
    assert_denied(&mut raw, &user, to("q", "m"), "write access to exchange 'amq.default'");
}

#[test]
fn only_an_impersonator_may_sign_as_another() {
    let broker = Broker::start();
    let signed =
        || -> Message { to("q", "m").with(|properties| properties.with_user_id("bob".into())) };
    let administrator = broker.user("administrator").permitted_everything();
    let text = format!(
        "PRECONDITION_FAILED - user_id property set to 'bob' but authenticated user was '{}'",
        administrator.name
    );
    administrator.raw().assert_channel_error(signed(), 406, &text);

    let impersonator = broker.user("impersonator").permitted_everything();
    let mut session = impersonator.session();
    session.call(queue("q"));
    session.publish(signed());
    assert_eq!(session.take("q").properties.user_id(), &Some("bob".into()));
}
