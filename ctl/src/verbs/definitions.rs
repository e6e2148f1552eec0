//! Definitions files.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use hyper::StatusCode;

use crate::context::{Context, no_vhost};
use crate::failure::{Code, Failure, IfMissing, Outcome};
use crate::files;
use crate::request::{get, post};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Write users, vhosts, queues, exchanges, bindings and policies to a file. With -p, one vhost's.
    #[command(name = "export_definitions")]
    Export {
        /// - is standard output.
        file: PathBuf,
        #[command(flatten)]
        format: Format,
    },
    /// Declare all that a file defines, or nothing. With -p, in that vhost.
    #[command(name = "import_definitions")]
    Import {
        /// - is standard input.
        #[arg(default_value = "-")]
        file: PathBuf,
        #[command(flatten)]
        format: Format,
        /// Importing the same again changes nothing, so there is no need to skip it.
        #[arg(long, hide = true)]
        skip_if_unchanged: bool,
    },
}

#[derive(clap::Args)]
pub struct Format {
    #[arg(long, hide = true, value_parser = ["json"], ignore_case = true)]
    format: Option<String>,
}

impl Verb {
    pub fn run(&self, context: &Context) -> Outcome {
        match self {
            Self::Export { file, .. } => export(context, file),
            Self::Import { file, .. } => import(context, file),
        }
    }
}

/// Returns the route of the definitions, and the words for them in a banner. With `-p` they are
/// those of one vhost.
fn scope(context: &Context) -> (&'static str, String) {
    if context.is_vhost_given {
        ("definitions/{}", format!("definitions of vhost \"{}\"", context.vhost))
    } else {
        ("definitions", "definitions".to_owned())
    }
}

fn export(context: &Context, file: &Path) -> Outcome {
    let (route, what) = scope(context);
    let is_piped = files::is_standard(file);
    let answer = context.send(get(route, &[&context.vhost]));
    let mut answer = answer.if_missing(|| no_vhost(&context.vhost))?;
    files::create(file, |out| {
        if !is_piped {
            let file = file.display();
            context.announce(format_args!("Exporting {what} in JSON to a file at \"{file}\" ..."));
        }
        io::copy(&mut answer, out)?;
        Ok(writeln!(out)?)
    })?;
    if is_piped { Ok(()) } else { context.done() }
}

fn import(context: &Context, file: &Path) -> Outcome {
    let (route, what) = scope(context);
    let (mut input, _) = files::open(file)?;
    let source = if files::is_standard(file) {
        "standard input".to_owned()
    } else {
        format!("a file at \"{}\"", file.display())
    };
    context.announce(format_args!("Importing {what} in JSON from {source} ..."));
    // The broker reads the bytes as they were saved, whatever their encoding.
    let mut body = Vec::new();
    input.read_to_end(&mut body).map_err(Failure::of_file(file))?;
    let bar = context.progress("{spinner} importing, {elapsed}")?;
    let imported = context.send(post(route, &[&context.vhost]).bytes(body));
    drop(bar);
    let answer = imported.if_missing(|| no_vhost(&context.vhost)).map_err(|mut failure| {
        if failure.status == Some(StatusCode::BAD_REQUEST) {
            failure.code = Code::Data;
        }
        failure
    })?;
    if answer.notice.is_some_and(|notice| notice.contains(lebre_mgmt_api::NOTHING_IMPORTED)) {
        return Err(
            Code::Data.because(format_args!("there are no definitions to import in {source}"))
        );
    }
    context.announce("Successfully imported the definitions.");
    context.done()
}
