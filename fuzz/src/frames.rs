//! The codec. What it accepts can be read in full, and is the same after being written again.

use lebre_codec::{ContentHeader, Frame, Method, Properties, Table, TableBuilder, Value};

pub fn run(input: &[u8]) {
    read_payload(input);
    let mut rest = input;
    while let Ok(Some(frame)) = Frame::parse(rest, 4096) {
        let (original, after) = rest.split_at(frame.wire_len());
        let mut written = Vec::new();
        frame.write(&mut written);
        assert_eq!(written, original);
        read_payload(frame.payload);
        rest = after;
    }
}

fn read_payload(payload: &[u8]) {
    if let Ok(method) = Method::parse(payload) {
        let mut written = Vec::new();
        method.write(&mut written, 1);
        let frame = Frame::parse(&written, usize::MAX).unwrap().unwrap();
        assert_eq!(Method::parse(frame.payload), Ok(method));
    }
    if let Ok(properties) =
        ContentHeader::parse(payload).and_then(|header| Properties::parse(header.properties))
    {
        assert_eq!(Properties::parse(&properties.to_bytes()), Ok(properties));
        read_table(properties.headers.unwrap_or_default());
    }
    if let Ok(table) = Table::parse(payload) {
        read_table(table);
    }
}

fn read_table(table: Table<'_>) {
    assert_eq!(TableBuilder::default().copy(table, |_| true).as_table(), table);
    for (_, value) in table.sorted() {
        value.write_comparable(&mut Vec::new());
        read_value(value);
    }
}

fn read_value(value: Value<'_>) {
    std::hint::black_box((
        value.as_bool(),
        value.as_integer(),
        value.as_float(),
        value.as_timestamp(),
        value.type_name(),
    ));
    value.as_table().into_iter().flat_map(Table::entries).for_each(|(_, value)| read_value(value));
    value.as_array().into_iter().flatten().for_each(read_value);
}
