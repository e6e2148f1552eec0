//! Steps that the tests of queue features share.

use lapin::options::BasicConsumeOptions;
use lapin::types::AMQPValue;
use lebre_conformance::raw::method::consume_with_arguments;
use lebre_conformance::raw::{Close, Request, Scope};
use lebre_conformance::{Broker, Product, QueueSpec, Session, queue, table};

pub const SHARES_FEATURES: &str = "accepts the features of classic and quorum queues on both";

/// Runs `test` once per type, each time in a fresh vhost, with a durable queue `q` to declare.
pub fn on_both_types(test: impl Fn(&Broker, &mut Session, QueueSpec)) {
    for kind in ["classic", "quorum"] {
        let broker = Broker::start();
        eprintln!("on a {kind} queue");
        test(&broker, &mut broker.session(), queue("q").durable().of_type(kind));
    }
}

/// As [`on_both_types`], for something that only lebre has.
pub fn on_both_types_with(addition: &str, test: impl Fn(&Broker, &mut Session, QueueSpec)) {
    if !Broker::start().lacks(addition) {
        on_both_types(test);
    }
}

/// Declares `spec` so that it dead-letters to a new queue, `dead`.
#[track_caller]
pub fn declare_with_dead(session: &mut Session, spec: QueueSpec) {
    session.call(queue("dead").durable());
    session.call(spec.dead_letters_to("dead"));
}

/// A quorum queue has priorities without being asked.
pub fn with_priorities(spec: QueueSpec) -> QueueSpec {
    if spec.is_quorum() { spec } else { spec.number("x-max-priority", 10) }
}

/// Whether `spec` is a quorum queue of RabbitMQ's, where lebre does as `lebre_instead` says.
pub fn is_rabbitmq_quorum(broker: &Broker, spec: &QueueSpec, lebre_instead: &str) -> bool {
    spec.is_quorum() && broker.deliberate_difference(lebre_instead) == Product::RabbitMq
}

pub fn consume_asking<'a>(
    queue: &str,
    arguments: impl IntoIterator<Item = (&'a str, AMQPValue)>,
) -> Request {
    consume_with_arguments(queue, "", BasicConsumeOptions::default(), &table(arguments))
}

#[track_caller]
pub fn assert_406_naming(close: &Close, argument: &str) {
    assert_eq!((close.scope, close.code), (Scope::Channel, 406), "{close:?}");
    assert!(close.text.contains(argument), "{close:?} does not name {argument}");
}

/// Asserts that the declare is refused because of `argument`, and creates nothing.
#[track_caller]
pub fn assert_bad_argument(broker: &Broker, spec: QueueSpec, argument: &str) {
    let mut raw = broker.raw();
    let name = spec.name.clone();
    assert_406_naming(&raw.refusal(spec), argument);
    assert!(!raw.finds(queue(&name).passive()), "a bad {argument} left a queue");
}

pub fn seconds_since_epoch() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()
}
