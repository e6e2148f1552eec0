//! The protocol's primitive types.

/// How deep tables and arrays may nest. Validation recurses, so the sender must not choose.
pub const MAX_DEPTH: usize = 64;

/// Why the payload of a frame could not be parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxError {
    #[error("a field runs past the end")]
    Truncated,
    #[error("bytes follow the last field")]
    TrailingBytes,
    #[error("unknown method {0}.{1}")]
    UnknownMethod(u16, u16),
    #[error("unknown field type {0:#04x}")]
    UnknownFieldType(u8),
    #[error("unknown property flags")]
    UnknownProperties,
    #[error("tables are nested more than {MAX_DEPTH} deep")]
    TooDeep,
}

pub(crate) type Parsed<T> = Result<T, SyntaxError>;

pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    bits: u8,
    /// Selects the next flag in `bits`. No method has other fields between its flags.
    mask: u8,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, bits: 0, mask: 0 }
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline]
    pub fn finish(&self) -> Parsed<()> {
        if self.rest.is_empty() { Ok(()) } else { Err(SyntaxError::TrailingBytes) }
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Parsed<&'a [u8]> {
        self.rest.split_off(..len).ok_or(SyntaxError::Truncated)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Parsed<[u8; N]> {
        let (head, rest) = self.rest.split_first_chunk().ok_or(SyntaxError::Truncated)?;
        self.rest = rest;
        Ok(*head)
    }

    #[inline]
    pub fn octet(&mut self) -> Parsed<u8> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn short(&mut self) -> Parsed<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn long(&mut self) -> Parsed<u32> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn longlong(&mut self) -> Parsed<u64> {
        self.array().map(u64::from_be_bytes)
    }

    #[inline]
    pub fn bit(&mut self) -> Parsed<bool> {
        if self.mask == 0 {
            self.bits = self.octet()?;
            self.mask = 1;
        }
        let set = self.bits & self.mask != 0;
        self.mask <<= 1;
        Ok(set)
    }

    #[inline]
    pub fn shortstr(&mut self) -> Parsed<&'a [u8]> {
        let len = self.octet()?;
        self.take(len.into())
    }

    #[inline]
    pub fn longstr(&mut self) -> Parsed<&'a [u8]> {
        let len = self.long()?;
        self.take(len as usize)
    }
}

pub(crate) struct Writer<'a> {
    out: &'a mut Vec<u8>,
    mask: u8,
}

impl<'a> Writer<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, mask: 0 }
    }

    #[inline]
    pub fn octet(&mut self, value: u8) {
        self.out.push(value);
    }

    #[inline]
    pub fn short(&mut self, value: u16) {
        self.out.extend_from_slice(&value.to_be_bytes());
    }

    #[inline]
    pub fn long(&mut self, value: u32) {
        self.out.extend_from_slice(&value.to_be_bytes());
    }

    #[inline]
    pub fn longlong(&mut self, value: u64) {
        self.out.extend_from_slice(&value.to_be_bytes());
    }

    #[inline]
    pub fn bit(&mut self, set: bool) {
        if self.mask == 0 {
            self.out.push(0);
            self.mask = 1;
        }
        if let (true, Some(bits)) = (set, self.out.last_mut()) {
            *bits |= self.mask;
        }
        self.mask <<= 1;
    }

    /// Writes the first 255 bytes of `value`, which is all that a short string holds.
    #[inline]
    pub fn shortstr(&mut self, value: &[u8]) {
        let len = u8::try_from(value.len()).unwrap_or(u8::MAX);
        self.out.push(len);
        self.out.extend_from_slice(&value[..len.into()]);
    }

    #[inline]
    pub fn longstr(&mut self, value: &[u8]) {
        self.out.extend_from_slice(&length(value.len()));
        self.out.extend_from_slice(value);
    }
}

#[inline]
pub(crate) fn length(len: usize) -> [u8; 4] {
    u32::try_from(len).expect("what is written fits in a frame").to_be_bytes()
}
