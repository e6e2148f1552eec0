//! What is read from a data folder, a backup or another node.

use lebre_store::{Chunk, Message};

pub fn run(input: &[u8]) {
    lebre_store::fuzzing::read(input);
    lebre_cluster::fuzzing::read(input);
}

pub fn seeds() -> Vec<Vec<u8>> {
    let chunk =
        Chunk::of(&Message { address: b"\0\x01q", notes: b"", properties: b"\0\0", body: b"m" });
    let mut seeds = vec![chunk.bytes().to_vec(), vec![0; 64], vec![1; 64]];
    let (_, effects) =
        lebre_broker::catalog::Catalog::initial(&lebre_broker::Options::default()).unwrap();
    for write in effects.writes {
        if let lebre_store::catalog::CatalogWrite::Put(record) = write {
            let mut bytes = Vec::new();
            ciborium::into_writer(&record, &mut bytes).unwrap();
            seeds.push(bytes);
        }
    }
    seeds
}
