//! Prints results in the chosen format. All text is escaped first, because a broker's users choose
//! the names in it.

use std::fmt::Display;
use std::io::{self, Write as _};

use lebre_client_common::terminal::{printable_json, say};
use serde_json::{Value, json};

use crate::failure::{Code, Failure, Outcome};

/// The heading under which the help lists the options that all verbs take.
pub const EVERY_VERB: &str = "Options of every command";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Formatter {
    Table,
    PrettyTable,
    Json,
}

#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Output {
    /// Leave out the line that says what is being done.
    #[arg(short, long, global = true)]
    quiet: bool,
    /// Leave out that line and the table's header.
    #[arg(short, long, global = true)]
    silent: bool,
    /// Leave out the table's header.
    #[arg(long, global = true)]
    no_table_headers: bool,
    #[arg(long, global = true, hide = true, overrides_with = "no_table_headers")]
    table_headers: bool,
    /// How to print the result.
    #[arg(long, global = true, default_value = "table", ignore_case = true)]
    pub formatter: Formatter,
}

impl Output {
    pub fn is_json(&self) -> bool {
        self.formatter == Formatter::Json
    }

    pub fn is_quiet(&self) -> bool {
        self.quiet || self.silent
    }

    pub fn shows_headers(&self) -> bool {
        !self.silent && !self.no_table_headers
    }

    /// Says what is about to be done. A failure to print is ignored, so that it does not stop the
    /// work.
    pub fn announce(&self, text: impl Display) {
        if !self.is_quiet() && !self.is_json() {
            let _ = line(text);
        }
    }

    /// Prints a result that is a sentence.
    pub fn message(&self, text: impl Display) -> Outcome {
        if self.is_json() { json(&json!({ "message": text.to_string() })) } else { line(text) }
    }

    pub fn report(&self, failure: &Failure) {
        let _ = match failure.code {
            Code::BrokenPipe => Ok(()),
            _ if self.is_json() => {
                let report = json!({ "result": "error", "message": failure.to_string() });
                writeln!(io::stderr(), "{report}")
            }
            _ => writeln!(io::stderr(), "Error:\n{failure}"),
        };
    }
}

pub fn line(text: impl Display) -> Outcome {
    Ok(say(text)?)
}

pub fn json(value: &Value) -> Outcome {
    Ok(writeln!(io::stdout(), "{}", printable_json(&value.to_string()))?)
}
