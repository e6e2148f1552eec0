//! Prints text that others wrote, without letting it control the terminal.

use std::borrow::Cow;
use std::fmt::{Display, Write as _};
use std::io::{self, Write as _};

/// Prints a line of the command's result on standard output.
pub fn say(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(&text.to_string()))
}

/// Prints a line that is no part of the result on standard error.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}

/// Whether the character would move the cursor, split a row, or reorder what is around it.
fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes the characters that a terminal would act on.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape(text, |character, out| out.extend(character.escape_default()))
}

/// Escapes compact JSON in a way that keeps its value.
pub fn printable_json(text: &str) -> Cow<'_, str> {
    escape(text, |character, out| {
        let _ = write!(out, "\\u{:04x}", u32::from(character));
    })
}

fn escape(text: &str, write: impl Fn(char, &mut String)) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return text.into();
    }
    let mut escaped = String::new();
    for character in text.chars() {
        if is_active(character) { write(character, &mut escaped) } else { escaped.push(character) }
    }
    escaped.into()
}
