//! Field tables, with the type letters that RabbitMQ uses.

pub use crate::wire::MAX_DEPTH;
use crate::wire::{Parsed, Reader, SyntaxError, Writer};

/// The entries of a table, in wire order and without the length that precedes them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Table<'a>(&'a [u8]);

/// One value: its type letter and its bytes, without any length that precedes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value<'a> {
    pub kind: u8,
    pub bytes: &'a [u8],
}

impl<'a> Table<'a> {
    #[inline]
    pub fn parse(entries: &'a [u8]) -> Result<Self, SyntaxError> {
        validate(entries, true, 1)?;
        Ok(Self(entries))
    }

    /// A view of bytes that [`Table::parse`] accepted earlier. Iteration ends at any fault.
    pub fn trusted(entries: &'a [u8]) -> Self {
        Self(entries)
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn entries(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || Some((reader.shortstr().ok()?, Value::read(&mut reader).ok()?)))
    }

    /// The first value under `key`.
    pub fn get(self, key: &str) -> Option<Value<'a>> {
        self.entries().find(|(name, _)| *name == key.as_bytes()).map(|(_, value)| value)
    }

    /// The entries in order of their keys, the first of any duplicates winning.
    pub fn sorted(self) -> Vec<(&'a [u8], Value<'a>)> {
        let mut entries: Vec<_> = self.entries().collect();
        entries.sort_by_key(|(key, _)| *key);
        entries.dedup_by_key(|(key, _)| *key);
        entries
    }
}

fn validate(items: &[u8], keyed: bool, depth: usize) -> Parsed<()> {
    if depth > MAX_DEPTH {
        return Err(SyntaxError::TooDeep);
    }
    let mut reader = Reader::new(items);
    while !reader.rest().is_empty() {
        if keyed {
            reader.shortstr()?;
        }
        let value = Value::read(&mut reader)?;
        if matches!(value.kind, b'F' | b'A') {
            validate(value.bytes, value.kind == b'F', depth + 1)?;
        }
    }
    Ok(())
}

/// Whether values of this type carry their length.
fn is_sized(kind: u8) -> bool {
    matches!(kind, b'S' | b'x' | b'F' | b'A')
}

impl<'a> Value<'a> {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Parsed<Self> {
        let kind = reader.octet()?;
        let bytes = match kind {
            _ if is_sized(kind) => reader.longstr()?,
            b'V' => &[],
            b't' | b'b' | b'B' => reader.take(1)?,
            b's' | b'u' | b'U' => reader.take(2)?,
            b'I' | b'i' | b'f' => reader.take(4)?,
            b'D' => reader.take(5)?,
            b'l' | b'L' | b'd' | b'T' => reader.take(8)?,
            _ => return Err(SyntaxError::UnknownFieldType(kind)),
        };
        Ok(Self { kind, bytes })
    }

    pub fn is_void(self) -> bool {
        self.kind == b'V'
    }

    pub fn as_bool(self) -> Option<bool> {
        (self.kind == b't').then(|| self.bytes != [0])
    }

    pub fn as_string(self) -> Option<&'a [u8]> {
        (self.kind == b'S').then_some(self.bytes)
    }

    pub fn as_table(self) -> Option<Table<'a>> {
        (self.kind == b'F').then_some(Table(self.bytes))
    }

    /// The items of an array.
    pub fn as_array(self) -> Option<impl Iterator<Item = Value<'a>>> {
        let mut reader = Reader::new(self.bytes);
        (self.kind == b'A').then(|| std::iter::from_fn(move || Value::read(&mut reader).ok()))
    }

    /// Seconds since the Unix epoch.
    pub fn as_timestamp(self) -> Option<u64> {
        self.bytes.try_into().ok().filter(|_| self.kind == b'T').map(u64::from_be_bytes)
    }

    fn write(self, out: &mut Vec<u8>) {
        out.push(self.kind);
        if is_sized(self.kind) {
            Writer::new(out).longstr(self.bytes);
        } else {
            out.extend_from_slice(self.bytes);
        }
    }

    /// An integer of any width.
    pub fn as_integer(self) -> Option<i64> {
        let bytes = self.bytes;
        Some(match self.kind {
            b'b' => i8::from_be_bytes(bytes.try_into().ok()?).into(),
            b'B' => u8::from_be_bytes(bytes.try_into().ok()?).into(),
            b's' | b'U' => i16::from_be_bytes(bytes.try_into().ok()?).into(),
            b'u' => u16::from_be_bytes(bytes.try_into().ok()?).into(),
            b'I' => i32::from_be_bytes(bytes.try_into().ok()?).into(),
            b'i' => u32::from_be_bytes(bytes.try_into().ok()?).into(),
            b'l' | b'L' => i64::from_be_bytes(bytes.try_into().ok()?),
            _ => return None,
        })
    }

    /// A float of either width.
    pub fn as_float(self) -> Option<f64> {
        match self.kind {
            b'f' => Some(f32::from_be_bytes(self.bytes.try_into().ok()?).into()),
            b'd' => Some(f64::from_be_bytes(self.bytes.try_into().ok()?)),
            _ => None,
        }
    }

    /// Appends bytes that are the same for values that RabbitMQ takes as equal: integers and
    /// timestamps of any width, floats of either width, and strings and byte arrays.
    pub fn write_comparable(self, out: &mut Vec<u8>) {
        let mut write = |class: u8, bytes: &[u8]| {
            out.push(class);
            out.extend_from_slice(bytes);
        };
        if let Some(integer) = self.as_integer() {
            write(b'l', &integer.to_be_bytes());
        } else if let Some(float) = self.as_float() {
            write(b'd', &float.to_be_bytes());
        } else if let Some(flag) = self.as_bool() {
            write(b't', &[flag.into()]);
        } else {
            match self.kind {
                b'T' => write(b'l', self.bytes),
                b'x' => write(b'S', self.bytes),
                kind => write(kind, self.bytes),
            }
        }
    }

    /// The name of the type in RabbitMQ's error texts.
    pub fn type_name(self) -> &'static str {
        match self.kind {
            b't' => "bool",
            b'b' => "byte",
            b'B' => "unsignedbyte",
            b's' | b'U' => "short",
            b'u' => "unsignedshort",
            b'I' => "signedint",
            b'i' => "unsignedint",
            b'l' | b'L' => "long",
            b'f' => "float",
            b'd' => "double",
            b'D' => "decimal",
            b'S' => "longstr",
            b'x' => "binary",
            b'A' => "array",
            b'T' => "timestamp",
            b'F' => "table",
            _ => "void",
        }
    }
}

#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TableBuilder(Vec<u8>);

impl TableBuilder {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    pub fn value(mut self, key: impl AsRef<[u8]>, value: Value<'_>) -> Self {
        Writer::new(&mut self.0).shortstr(key.as_ref());
        value.write(&mut self.0);
        self
    }

    pub fn string(self, key: &str, value: impl AsRef<[u8]>) -> Self {
        self.value(key, Value { kind: b'S', bytes: value.as_ref() })
    }

    pub fn bool(self, key: &str, value: bool) -> Self {
        self.value(key, Value { kind: b't', bytes: &[value.into()] })
    }

    pub fn integer(self, key: &str, value: i64) -> Self {
        self.value(key, Value { kind: b'l', bytes: &value.to_be_bytes() })
    }

    pub fn table(self, key: &str, value: Table<'_>) -> Self {
        self.value(key, Value { kind: b'F', bytes: value.0 })
    }

    pub fn timestamp(self, key: &str, seconds: u64) -> Self {
        self.value(key, Value { kind: b'T', bytes: &seconds.to_be_bytes() })
    }

    pub fn array<'a>(self, key: &str, items: impl IntoIterator<Item = Value<'a>>) -> Self {
        let mut bytes = Vec::new();
        items.into_iter().for_each(|item| item.write(&mut bytes));
        self.value(key, Value { kind: b'A', bytes: &bytes })
    }

    /// Adds the entries of `table` whose keys `keep` accepts.
    pub fn copy(self, table: Table<'_>, keep: impl Fn(&[u8]) -> bool) -> Self {
        let kept = table.entries().filter(|(key, _)| keep(key));
        kept.fold(self, |builder, (key, value)| builder.value(key, value))
    }

    /// Empties it, and keeps its allocation.
    pub fn clear(mut self) -> Self {
        self.0.clear();
        self
    }

    pub fn as_table(&self) -> Table<'_> {
        Table(&self.0)
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn table(&mut self) -> Parsed<Table<'a>> {
        Table::parse(self.longstr()?)
    }
}

impl Writer<'_> {
    #[inline]
    pub fn table(&mut self, value: Table<'_>) {
        self.longstr(value.as_bytes());
    }
}
