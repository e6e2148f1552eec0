//! What is read from a data folder, a backup or another node.

use lebre_engine::data::{Chunk, Message};

pub fn run(input: &[u8]) {
    lebre_store::fuzzing::read(input);
    lebre_cluster::fuzzing::read(input);
}

pub fn seeds() -> Vec<Vec<u8>> {
    let chunk = Chunk::of(&Message {
        address: b"\0\x01q",
        properties: b"\0\0",
        body: b"m",
        ..Message::default()
    });
    let mut seeds = vec![chunk.bytes().to_vec(), vec![0; 64], vec![1; 64]];
    let (_, effects) = lebre_engine::options::Options::default().initial_catalog().unwrap();
    for write in effects.writes {
        if let lebre_engine::data::records::CatalogWrite::Put(record) = write {
            let mut bytes = Vec::new();
            ciborium::into_writer(&record, &mut bytes).unwrap();
            seeds.push(bytes);
        }
    }
    seeds
}
