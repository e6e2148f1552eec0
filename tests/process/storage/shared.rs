//! A message that many queues share on disk, through a restart, a check and a salvage.

use lebre_conformance::raw::method::{bind, purge};
use lebre_conformance::{Session, queue, via};
use tempfile::TempDir;

use crate::{connect, start};

#[test]
fn shared_messages_outlive_their_first_queue_and_stay_shared_in_a_salvage() {
    let [folder, salvaged] = [(); 2].map(|()| TempDir::new().unwrap());
    let names: Vec<_> = (0..160).map(|number| format!("q{number}")).collect();
    let bodies = ["a", "b"].map(|filler| filler.repeat(200_000));
    let mut lebre = start(folder.path());
    let mut session = Session::new(connect(&lebre));
    for name in &names {
        session.call(queue(name).durable());
        session.call(bind(name, "amq.fanout", ""));
    }
    for body in &bodies {
        session.publish(via("amq.fanout", "", body).with(|message| message.with_delivery_mode(2)));
    }
    let (purged, kept) = names.split_at(80);
    for name in purged {
        session.call(purge(name));
    }
    lebre.kill();

    let (is_done, words) = super::check(folder.path(), Some(salvaged.path()));
    assert!(is_done, "{words}");
    for folder in [folder.path(), salvaged.path()] {
        let files = std::fs::read_dir(folder.join("rocksdb")).unwrap();
        let bytes: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
        assert!(bytes < 16 * 500_000, "the messages take {bytes} bytes");
        let lebre = start(folder);
        let mut session = Session::new(connect(&lebre));
        for name in kept {
            assert!(session.drain(name) == bodies, "{name} has other messages");
        }
        assert_eq!(session.ready(&purged[0]), 0);
    }
}
