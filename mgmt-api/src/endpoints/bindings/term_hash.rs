//! Erlang's `phash2` of a table, as RabbitMQ holds one: a list of `{Key, Type, Value}`.
//!
//! That hash is the same on every machine and in every release. It walks the term, and stirs each
//! part into 32 bits of state with Bob Jenkins's `lookup2`.

use lebre_codec::{Table, Value};

const GOLDEN_RATIO: u32 = 0x9e37_79b9;

/// Each kind of term is salted with its own multiple of the golden ratio.
#[derive(Clone, Copy)]
enum Kind {
    SmallInteger = 1,
    EndOfList = 2,
    Atom = 3,
    Tuple = 9,
    NegativeInteger = 10,
    PositiveInteger = 11,
    Float = 12,
    Binary = 13,
}

impl Kind {
    fn salt(self) -> u32 {
        GOLDEN_RATIO.wrapping_mul(self as u32)
    }
}

pub fn of(table: Table<'_>) -> u32 {
    let mut hash = Hash(0);
    hash.entries(table.sorted());
    hash.0
}

struct Hash(u32);

impl Hash {
    fn entries<'a>(&mut self, entries: impl IntoIterator<Item = (&'a [u8], Value<'a>)>) {
        for (key, value) in entries {
            self.stir(Kind::Tuple, 3);
            self.binary(key);
            self.typed(value);
        }
        self.end_of_list();
    }

    fn typed(&mut self, value: Value<'_>) {
        self.atom(value.type_name());
        if let Some(table) = value.as_table() {
            self.entries(table.entries());
        } else if let Some(items) = value.as_array() {
            for item in items {
                self.stir(Kind::Tuple, 2);
                self.typed(item);
            }
            self.end_of_list();
        } else if let Some(integer) = value.as_integer() {
            self.integer(integer);
        } else if let Some(seconds) = value.as_timestamp() {
            self.integer(seconds.cast_signed());
        } else if let Some(float) = value.as_float() {
            self.stir(Kind::Float, float.to_bits().rotate_left(32));
        } else if let Some(flag) = value.as_bool() {
            self.atom(if flag { "true" } else { "false" });
        } else if value.is_void() {
            self.atom("undefined");
        } else {
            self.binary(value.bytes);
        }
    }

    fn end_of_list(&mut self) {
        self.stir(Kind::EndOfList, 2);
    }

    fn integer(&mut self, integer: i64) {
        if !(-(1 << 27)..1 << 27).contains(&integer) {
            let kind = if integer < 0 { Kind::NegativeInteger } else { Kind::PositiveInteger };
            return self.stir(kind, integer.unsigned_abs());
        }
        if integer < 0 {
            self.stir(Kind::SmallInteger, integer.unsigned_abs());
        }
        self.stir(Kind::SmallInteger, integer.cast_unsigned() & u64::from(u32::MAX));
    }

    /// An atom stands for the PJW hash of its name.
    fn atom(&mut self, name: &str) {
        let add = |hash: u32, byte: u8| {
            let hash = (hash << 4) + u32::from(byte);
            let top = hash & 0xf000_0000;
            hash ^ top ^ (top >> 24)
        };
        self.stir(Kind::Atom, name.bytes().fold(0, add).into());
    }

    fn binary(&mut self, bytes: &[u8]) {
        self.0 = self.0.wrapping_add(Kind::Binary.salt());
        if bytes.is_empty() {
            return;
        }
        let (blocks, rest) = bytes.as_chunks::<12>();
        let start = [GOLDEN_RATIO, GOLDEN_RATIO, self.0];
        let mut state = blocks.iter().fold(start, absorb);
        // The last block leaves its ninth byte for the length.
        let mut last = [0; 12];
        for (index, byte) in rest.iter().enumerate() {
            last[index + usize::from(index >= 8)] = *byte;
        }
        state[2] = state[2].wrapping_add(u32::try_from(bytes.len()).unwrap_or_default());
        self.0 = absorb(state, &last)[2];
    }

    fn stir(&mut self, kind: Kind, words: u64) {
        let mut block = [0; 12];
        block[..8].copy_from_slice(&words.to_le_bytes());
        self.0 = absorb([kind.salt(), kind.salt(), self.0], &block)[2];
    }
}

/// One round of `lookup2`.
fn absorb(mut state: [u32; 3], block: &[u8; 12]) -> [u32; 3] {
    for (word, bytes) in state.iter_mut().zip(block.as_chunks().0) {
        *word = word.wrapping_add(u32::from_le_bytes(*bytes));
    }
    let [mut a, mut b, mut c] = state;
    for [first, second, third] in [[13, 8, 13], [12, 16, 5], [3, 10, 15]] {
        a = a.wrapping_sub(b).wrapping_sub(c) ^ (c >> first);
        b = b.wrapping_sub(c).wrapping_sub(a) ^ (a << second);
        c = c.wrapping_sub(a).wrapping_sub(b) ^ (b >> third);
    }
    [a, b, c]
}
