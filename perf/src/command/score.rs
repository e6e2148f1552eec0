//! `lebre-perf score`: its arguments and its output.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use lebre_perf::compare::Record;
use lebre_perf::score::{DEFAULT_JUDGEMENTS, Evaluation, Judgements, Results, report};

use super::common::{print_json, write_file};

#[derive(clap::Args)]
pub struct Arguments {
    /// What `compare` wrote
    #[arg(default_value = "samples.json")]
    samples: PathBuf,

    /// Your own judgements. What they leave out is the study's
    #[arg(long, value_name = "FILE")]
    judgements: Option<PathBuf>,

    /// Print the study's judgements, to start your own from
    #[arg(long, exclusive = true)]
    print_judgements: bool,

    /// Where the report goes [default: the samples' name, with .html]
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Also write the report's charts to this folder, as SVG files
    #[arg(long, value_name = "DIR")]
    charts: Option<PathBuf>,

    /// Print the evaluation as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut out = io::stdout();
    if arguments.print_judgements {
        return Ok(write!(out, "{DEFAULT_JUDGEMENTS}")?);
    }
    let samples = &arguments.samples;
    let html = arguments.html.clone().unwrap_or_else(|| samples.with_extension("html"));
    let record = Record::read(samples)?;
    for input in [samples].into_iter().chain(&arguments.judgements) {
        let is_same = html.canonicalize().is_ok_and(|path| input.canonicalize().ok() == Some(path));
        ensure!(!is_same, "the report would replace {}: give another --html", input.display());
    }
    let results = Results::new(&record).with_context(|| samples.display().to_string())?;
    let evaluation = match &arguments.judgements {
        Some(path) => Judgements::read(path)
            .and_then(|judgements| Evaluation::new(&results, &judgements))
            .with_context(|| path.display().to_string()),
        None => Evaluation::new(&results, &Judgements::default())
            .context("the study's judgements do not cover these brokers, so give --judgements"),
    }?;
    let charts = report::charts(&results, &evaluation)?;
    write_file(&html, &report::page(&results, &evaluation, &charts))?;
    if let Some(folder) = &arguments.charts {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        write_file(&folder.join("ranking.svg"), &charts.ranking)?;
        write_file(&folder.join("sensitivity.svg"), &charts.sensitivity)?;
        write_file(&folder.join("rates.svg"), &charts.rates)?;
    }
    if arguments.json {
        return print_json(&evaluation);
    }
    let tables = [
        report::ranking(&evaluation),
        report::weights(&evaluation.priorities),
        report::swaps(&evaluation),
    ];
    tables
        .iter()
        .filter(|table| !table.rows.is_empty())
        .try_for_each(|table| writeln!(out, "{table}"))?;
    evaluation.remarks.iter().try_for_each(|remark| writeln!(out, "{remark}"))?;
    Ok(writeln!(out, "The report is {}", html.display())?)
}
