//! What outlives a reopening, and the order in which writes complete.

use std::sync::mpsc;

use bytes::Bytes;
use lebre_engine::data::records::{
    ApplyTo, BindingRecord, CatalogWrite, Destination, ExchangeKind, ExchangeRecord, Hashing,
    Limit, Parameter, Password, Permission, Policy, PolicyKind, QueueKind, QueueRecord, Record,
    TopicPermission, UserRecord, VhostId, VhostRecord,
};
use lebre_engine::data::{Batch, Chunk, Lane, LaneState, Message, QueueKey, State, Tier, Write};
use tempfile::tempdir;

use crate::fixture::{Fixture, QUEUE, TIMEOUT, batch, mark, marks, plain, put};

const OTHER: QueueKey = QueueKey { id: QUEUE.id + 1, ..QUEUE };

/// Two of each kind of which a queue can have several, in the order in which they load.
fn states() -> [State; 7] {
    let lane = |head| {
        let tail = head + 40;
        let delivery_watermark = head + 2..head + 7;
        State::Lane(LaneState {
            head,
            tail,
            delivery_watermark,
            count: 16,
            body_bytes: 9,
            has_expiring: true,
        })
    };
    [
        lane(0),
        lane(Lane(512).start()),
        State::Schedule { next_serial: 3 },
        State::Source { source: QUEUE, floor: 4, since: vec![5..6, 8..9] },
        State::Source { source: OTHER, floor: 5, since: Vec::new() },
        State::Cursor { name: Bytes::from_static(b"a"), offset: 6 },
        State::Cursor { name: Bytes::from_static(b"a\xff"), offset: 7 },
    ]
}

#[test]
fn durable_writes_outlive_a_reopening_and_scratch_does_not() {
    let folder = tempdir().unwrap();
    let store = Fixture::open(folder.path()).unwrap();
    store.write(OTHER, states().map(Write::PutState));
    store.write(QUEUE, [0, 20, 30].map(|first| put(Tier::Durable, first)));
    store.write(QUEUE, [put(Tier::Scratch, 10)]);
    store.write(QUEUE, [0, 20].map(|first| mark(Tier::Durable, first)));
    store.write(OTHER, states().map(Write::DeleteState));
    assert_eq!(store.firsts().unwrap(), [0, 10, 20, 30]);
    // Neither synced nor awaited: dropping the store must see to both.
    let last = [
        Write::DeleteChunk { tier: Tier::Durable, first: 20 },
        Write::DeleteMarks { tier: Tier::Durable, first: 20 },
    ];
    let last = last.into_iter().chain(states().map(Write::PutState));
    store.store.write(batch(QUEUE, last, false), || ());
    drop(store);

    // First from the log, and then from table files.
    for _ in 0..2 {
        let store = Fixture::open(folder.path()).unwrap();
        assert_eq!(store.contents.queues, states().map(|state| (QUEUE, state)));
        assert_eq!(store.firsts().unwrap(), [0, 30]);
        let chunks = store.chunks(0..40).unwrap();
        assert_eq!((&chunks[0].marks, &chunks[1].marks), (&Some(marks()), &None));
        store.write(QUEUE, [put(Tier::Scratch, 10)]);
    }
}

/// One of each kind, in the order in which they must load.
fn records() -> Vec<Record> {
    [administrative_records(), topology_records()].concat()
}

fn administrative_records() -> Vec<Record> {
    let id = VhostId(300);
    let limits = [(Limit::Connections, -1)];
    let password = Password { hashing: Hashing::Md5, hash: Bytes::from_static(b"\0\xff") };
    let topic = |user: &str, exchange: &str| {
        let [user, exchange, write, read] = [user, exchange, "w", "r"].map(Into::into);
        Record::TopicPermission(id, TopicPermission { user, exchange, write, read })
    };
    let parameter = Parameter { component: "".into(), name: "p".into(), json: "{}".into() };
    let policy = |kind| {
        let name = "p".into();
        let pattern = "^a".into();
        let definition = Bytes::new();
        Record::Policy(
            id,
            Policy { kind, name, pattern, apply_to: ApplyTo::Streams, priority: -2, definition },
        )
    };
    let [user, configure, write, read] = ["u", "c", "w", "r"].map(Into::into);
    vec![
        Record::NextId(301),
        Record::User(UserRecord {
            name: "u".into(),
            password,
            tags: vec!["tag".into()],
            limits: limits.into(),
        }),
        Record::Vhost(VhostRecord {
            id,
            name: "/".into(),
            description: "root".into(),
            tags: Vec::new(),
            default_queue_kind: Some(QueueKind::Quorum),
            is_protected: true,
            limits: limits.into(),
        }),
        Record::Permission(id, Permission { user, configure, write, read }),
        topic("ab", "c"),
        topic("a", "bc"),
        Record::Parameter(None, parameter.clone()),
        Record::Parameter(Some(id), parameter),
        policy(PolicyKind::User),
        policy(PolicyKind::Operator),
    ]
}

fn topology_records() -> Vec<Record> {
    let vhost = VhostId(300);
    let arguments = Bytes::from_static(b"\x01kt\x01");
    vec![
        Record::Exchange(ExchangeRecord {
            vhost,
            name: "é".into(),
            kind: ExchangeKind::Headers,
            delay_queue: Some(OTHER),
            durable: true,
            auto_delete: true,
            internal: false,
            arguments: arguments.clone(),
        }),
        Record::Queue(QueueRecord {
            owner: None,
            key: QUEUE,
            vhost,
            name: "q".into(),
            kind: QueueKind::Quorum,
            durable: true,
            auto_delete: false,
            arguments: arguments.clone(),
            is_paused: true,
        }),
        Record::Binding {
            id: 1,
            binding: BindingRecord {
                vhost,
                source: "é".into(),
                destination: Destination::Queue(QUEUE),
                routing_key: Bytes::from_static(b"a.#"),
                arguments,
            },
        },
    ]
}

#[test]
fn catalog_records_come_back_after_those_that_they_refer_to() {
    let folder = tempdir().unwrap();
    let reopen_after = |catalog| {
        let batch = Batch { catalog, sync: true, ..Batch::default() };
        Fixture::open(folder.path()).unwrap().commit(batch);
        Fixture::open(folder.path()).unwrap().contents.catalog
    };
    let puts = records().into_iter().chain([Record::NextId(7)]).rev().map(CatalogWrite::Put);
    assert_eq!(reopen_after(puts.collect()), records());
    let deletes = records().into_iter().skip(3).map(CatalogWrite::Delete);
    assert_eq!(reopen_after(deletes.collect()), records()[..3]);
}

#[test]
fn batches_complete_in_order_whether_or_not_they_sync() {
    const BATCHES: u64 = 2_000;
    let folder = tempdir().unwrap();
    let store = Fixture::open(folder.path()).unwrap();
    let large = Chunk::of(&Message { body: &vec![0; 1 << 21], ..plain() });
    let (sender, completed) = mpsc::channel();
    for index in 0..BATCHES {
        let batch = match index % 500 {
            // Large enough to cut a group short.
            250 => {
                let chunk = large.clone();
                batch(
                    OTHER,
                    [Write::PutChunk { tier: Tier::Scratch, first: index, enqueued_at: 0, chunk }],
                    false,
                )
            }
            499 => Batch::default(),
            _ => batch(QUEUE, [put(Tier::Durable, index * 10)], index % 37 == 0),
        };
        let sender = sender.clone();
        store.store.write(batch, move || sender.send(index).unwrap());
        if index % 5 == 0 {
            // Lets the writer catch up, so that groups without a sync follow those with one.
            std::thread::yield_now();
        }
    }
    for index in 0..BATCHES {
        assert_eq!(completed.recv_timeout(TIMEOUT), Ok(index));
    }
    assert_eq!(store.firsts().unwrap().len() as u64, BATCHES - 8);
}
