//! Reads commands from whatever bytes have come, and writes them.

use std::io::Write;

use bytes::{Buf, Bytes, BytesMut};

const MAX_LINE_BYTES: usize = 64 * 1024;
const MAX_NUMBER_BYTES: usize = 24;
/// The fewest bytes that a word takes in a command.
const WORD_BYTES: usize = 6;

#[derive(Debug, PartialEq, Eq)]
pub enum Parsed {
    Incomplete,
    /// A command has at least one word.
    Command(Vec<Bytes>),
    /// The command has been read to its end, and dropped.
    TooLarge,
    Malformed(&'static str),
}

#[derive(Default)]
pub struct Parser {
    words: Vec<Bytes>,
    words_left: usize,
    /// The bytes still to come of the word whose head has been read, with its line end.
    bytes_left: usize,
    size: usize,
    /// How many bytes of an inline command have been searched for a line end in vain.
    searched: usize,
}

impl Parser {
    pub fn next(&mut self, input: &mut BytesMut, max_bytes: usize) -> Parsed {
        self.advance(input, max_bytes).unwrap_or_else(|stop| stop)
    }

    fn advance(&mut self, input: &mut BytesMut, max_bytes: usize) -> Result<Parsed, Parsed> {
        while self.words_left == 0 {
            if *input.first().ok_or(Parsed::Incomplete)? == b'*' {
                self.words_left = number(input, b'*')?;
                self.size = 0;
            } else if let words @ [_, ..] = &self.inline(input)?[..] {
                return Ok(Parsed::Command(words.into()));
            }
        }
        while self.words_left > 0 {
            if self.bytes_left == 0 {
                let length = number(input, b'$')?;
                self.bytes_left = length.saturating_add(2);
                self.size = self.size.saturating_add(length).saturating_add(WORD_BYTES);
            }
            if self.size > max_bytes {
                self.words = Vec::new();
                let dropped = self.bytes_left.min(input.len());
                input.advance(dropped);
                self.bytes_left -= dropped;
            } else if input.len() >= self.bytes_left {
                let mut word = input.split_to(std::mem::take(&mut self.bytes_left)).freeze();
                if !word.ends_with(b"\r\n") {
                    return Err(Parsed::Malformed("a word is longer than its length"));
                }
                word.truncate(word.len() - 2);
                self.words.push(word);
            }
            if self.bytes_left > 0 {
                return Err(Parsed::Incomplete);
            }
            self.words_left -= 1;
        }
        Ok(if self.size > max_bytes {
            Parsed::TooLarge
        } else {
            Parsed::Command(std::mem::take(&mut self.words))
        })
    }

    /// Parses an inline command, such as one typed into telnet.
    fn inline(&mut self, input: &mut BytesMut) -> Result<Vec<Bytes>, Parsed> {
        let window = &input[..input.len().min(MAX_LINE_BYTES)];
        let Some(end) = window.iter().skip(self.searched).position(|byte| *byte == b'\n') else {
            self.searched = window.len();
            let is_long = window.len() == MAX_LINE_BYTES;
            return Err(if is_long {
                Parsed::Malformed("too big inline request")
            } else {
                Parsed::Incomplete
            });
        };
        let line = input.split_to(std::mem::take(&mut self.searched) + end + 1).freeze();
        if line.iter().any(|byte| b"\"'".contains(byte)) {
            return Err(Parsed::Malformed("an inline command may have no quotes here"));
        }
        let words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        Ok(words.map(|word| line.slice_ref(word)).collect())
    }
}

fn number(input: &mut BytesMut, mark: u8) -> Result<usize, Parsed> {
    let wrong = Parsed::Malformed("expected a length");
    let Some(end) = input.iter().take(MAX_NUMBER_BYTES).position(|byte| *byte == b'\n') else {
        return Err(if input.len() < MAX_NUMBER_BYTES { Parsed::Incomplete } else { wrong });
    };
    let number = input[..=end].strip_prefix(&[mark]).and_then(length).ok_or(wrong)?;
    input.advance(end + 1);
    Ok(number)
}

/// Parses the digits and line end that follow a type's mark. Returns `None` for a negative length.
pub fn length(line: &[u8]) -> Option<usize> {
    str::from_utf8(line.strip_suffix(b"\r\n")?).ok()?.parse().ok()
}

/// Returns `None` unless the bytes are whole commands.
pub fn commands(bytes: &[u8]) -> Option<Vec<Vec<Bytes>>> {
    let mut input = BytesMut::from(bytes);
    let mut parser = Parser::default();
    let mut all = Vec::new();
    while !input.is_empty() {
        let Parsed::Command(words) = parser.next(&mut input, usize::MAX) else { return None };
        all.push(words);
    }
    Some(all)
}

/// Returns the strings of a reply that is a list, a set or a map of strings.
pub fn strings(reply: &[u8]) -> impl Iterator<Item = &[u8]> {
    let line_of = |bytes: &[u8]| bytes.iter().position(|byte| *byte == b'\n').map(|end| end + 1);
    let mut rest = &reply[line_of(reply).unwrap_or(0)..];
    std::iter::from_fn(move || {
        let (head, tail) = rest.split_at(line_of(rest)?);
        let string;
        (string, rest) =
            tail.split_at_checked(length(head.strip_prefix(b"$")?)?.checked_add(2)?)?;
        Some(string)
    })
}

pub fn write_head(out: &mut Vec<u8>, mark: char, length: usize) {
    let _ = write!(out, "{mark}{length}\r\n");
}

pub fn write_word(out: &mut Vec<u8>, word: &[u8]) {
    write_head(out, '$', word.len());
    out.extend_from_slice(word);
    out.extend_from_slice(b"\r\n");
}

pub fn write_command(out: &mut Vec<u8>, words: &[impl AsRef<[u8]>]) {
    out.reserve(words.iter().map(|word| word.as_ref().len() + 2 * WORD_BYTES).sum());
    write_head(out, '*', words.len());
    for word in words {
        write_word(out, word.as_ref());
    }
}

pub fn string(bytes: &[u8]) -> Bytes {
    let mut reply = Vec::new();
    write_word(&mut reply, bytes);
    reply.into()
}

/// Control characters are replaced, so that a client's words in the text cannot begin another
/// reply.
pub fn error(code: &str, text: &str) -> Bytes {
    format!("-{code} {}\r\n", text.replace(char::is_control, " ")).into()
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn parse(pieces: std::slice::Chunks<'_, u8>) -> Vec<Parsed> {
        let mut parser = Parser::default();
        let mut input = BytesMut::new();
        let mut all = Vec::new();
        for piece in pieces {
            input.extend_from_slice(piece);
            loop {
                match parser.next(&mut input, 40) {
                    Parsed::Incomplete => break,
                    last @ Parsed::Malformed(_) => return all.into_iter().chain([last]).collect(),
                    parsed => all.push(parsed),
                }
            }
        }
        all
    }

    #[test]
    fn any_bytes_in_any_pieces_give_the_same_commands() {
        let mut rng = StdRng::seed_from_u64(1);
        let junk = ["*", "$", "\r\n", "\n", "1", "0", "-1", "99999999999999999999", "a", " ", "'"];
        for _ in 0..2000 {
            let mut bytes = b"ping  a\r\n\n".to_vec();
            let mut expected = vec![Parsed::Command(vec!["ping".into(), "a".into()])];
            for _ in 0..3 {
                let word = |_| Bytes::from(junk.choose(&mut rng).unwrap().repeat(2));
                let words: Vec<_> = (0..3).map(word).collect();
                write_command(&mut bytes, &words);
                let is_large = words.iter().map(|word| word.len() + WORD_BYTES).sum::<usize>() > 40;
                expected.push(if is_large { Parsed::TooLarge } else { Parsed::Command(words) });
            }
            (0..12).for_each(|_| bytes.extend(junk.choose(&mut rng).unwrap().bytes()));
            let whole = parse(bytes.chunks(bytes.len()));
            assert!(whole.starts_with(&expected));
            assert_eq!(parse(bytes.chunks(rng.random_range(1..9))), whole);
        }
    }
}
