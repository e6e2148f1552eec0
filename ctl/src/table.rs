//! Rows, printed as they come.

use std::io::{self, BufWriter, StdoutLock, Write as _};

use console::{Alignment, measure_text_width, pad_str};
use lebre_client_common::terminal::{printable, printable_json};
use serde_json::Value;

use crate::failure::Outcome;
use crate::output::{Formatter, Output};
use crate::terms::Form;

#[derive(Clone, Copy)]
pub struct Column {
    pub name: &'static str,
    /// The API's field, as a dotted path.
    pub field: &'static str,
    pub form: Form,
}

impl Column {
    pub const fn new(name: &'static str, field: &'static str, form: Form) -> Self {
        Self { name, field, form }
    }

    /// A column that has the same name and form as its field in the API.
    pub const fn plain(name: &'static str) -> Self {
        Self::new(name, name, Form::Plain)
    }

    fn of<'a>(&self, row: &'a Value) -> &'a Value {
        self.field.split('.').fold(row, |value, key| &value[key])
    }
}

pub struct Table<'a> {
    output: &'a Output,
    columns: &'a [Column],
    out: BufWriter<StdoutLock<'static>>,
    is_empty: bool,
    /// A pretty table's rows wait until its widths are known.
    held: Vec<Vec<String>>,
}

impl<'a> Table<'a> {
    pub fn new(output: &'a Output, columns: &'a [Column]) -> Self {
        let out = BufWriter::new(io::stdout().lock());
        Self { output, columns, out, is_empty: true, held: Vec::new() }
    }

    pub fn push(&mut self, row: &Value) -> Outcome {
        let is_first = std::mem::take(&mut self.is_empty);
        let columns = self.columns.iter();
        if self.output.is_json() {
            let fields = columns
                .map(|column| format!("\"{}\":{}", column.name, column.form.json(column.of(row))));
            let fields = fields.collect::<Vec<_>>().join(",");
            let before = if is_first { "[\n" } else { "," };
            return Ok(writeln!(self.out, "{before}{{{}}}", printable_json(&fields))?);
        }
        if is_first && self.output.shows_headers() {
            self.push_cells(columns.clone().map(|column| column.name.to_owned()).collect())?;
        }
        self.push_cells(
            columns.map(|column| printable(&column.form.text(column.of(row))).into()).collect(),
        )
    }

    fn push_cells(&mut self, cells: Vec<String>) -> Outcome {
        if self.output.formatter == Formatter::PrettyTable {
            self.held.push(cells);
            return Ok(());
        }
        Ok(writeln!(self.out, "{}", cells.join("\t"))?)
    }

    pub fn flush(&mut self) -> Outcome {
        Ok(self.out.flush()?)
    }

    pub fn finish(mut self) -> Outcome {
        if self.output.is_json() {
            writeln!(self.out, "{}]", if self.is_empty { "[\n" } else { "" })?;
        } else if !self.held.is_empty() {
            self.draw()?;
        }
        self.flush()
    }

    fn draw(&mut self) -> io::Result<()> {
        let width =
            |index: usize| self.held.iter().map(|row| measure_text_width(&row[index])).max();
        let widths: Vec<_> = (0..self.columns.len()).filter_map(width).collect();
        let rules: Vec<_> = widths.iter().map(|width| "─".repeat(width + 2)).collect();
        writeln!(self.out, "┌{}┐", rules.join("┬"))?;
        for (index, row) in self.held.iter().enumerate() {
            if index == 1 && self.output.shows_headers() {
                writeln!(self.out, "├{}┤", rules.join("┼"))?;
            }
            let cells = row.iter().zip(&widths);
            let cells = cells.map(|(cell, width)| pad_str(cell, *width, Alignment::Left, None));
            writeln!(self.out, "│ {} │", cells.collect::<Vec<_>>().join(" │ "))?;
        }
        writeln!(self.out, "└{}┘", rules.join("┴"))
    }
}
