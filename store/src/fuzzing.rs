//! An entry point for the fuzzer, to the parsers of stored bytes.

use bytes::Bytes;
use lebre_engine::data::Chunk;
use lebre_engine::data::records::Record;

use crate::format;

pub fn read(input: &[u8]) {
    if let Ok(chunk) = Chunk::try_from(Bytes::copy_from_slice(input)) {
        for message in chunk.messages() {
            lebre_engine::message::properties(&message);
        }
        let index = chunk.index();
        let count = chunk.count();
        let half = chunk.part(&index, index.fit(count / 2..count, 100));
        assert!(
            half.messages().zip(chunk.messages().skip(count as usize / 2)).all(|(a, b)| a == b)
        );
    }
    if let Some(marks) = format::parse_marks(input, 1000) {
        let mut written = Vec::new();
        format::write_marks(&mut written, &marks);
        assert_eq!(format::parse_marks(&written, 1000), Some(marks));
    }
    let _ = (
        format::parse_chunk_key(input),
        format::parse_chunk_value(0, input),
        format::parse_references(0, input),
        format::parse_due_key(input),
    );
    let _ = (
        format::parse_delayed_value(input),
        format::parse_id_value(input),
        format::parse_queue(input),
    );
    let _ = input.split_at_checked(12).map(|(key, value)| format::parse_state(key, value));
    let _ = format::parse_cbor::<Record>(input).map(|record| record.key());
    let _ = crate::entry::parse(&Bytes::copy_from_slice(input));
    let _ = crate::verify(input);
    crate::log::read_record(input);
}
