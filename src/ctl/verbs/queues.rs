//! What is done to a queue as a whole.

use crate::ctl::failure::{Code, Failure, IfMissing, Outcome};
use crate::ctl::request::{Request, delete, get, put};
use crate::ctl::session::Session;

const QUEUE: &str = "queues/{}/{}";

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Remove a queue's ready messages.
    #[command(name = "purge_queue")]
    Purge { queue: String },
    /// Delete a queue, and its messages.
    #[command(name = "delete_queue")]
    Delete {
        queue: String,
        /// Only if it has no ready messages.
        #[arg(short = 'e', long)]
        if_empty: bool,
        /// Only if it has no consumers.
        #[arg(short = 'u', long)]
        if_unused: bool,
    },
    /// Stop a queue's deliveries. It still takes messages.
    #[command(name = "pause_queue")]
    Pause { queue: String },
    /// Let a paused queue deliver again.
    #[command(name = "resume_queue")]
    Resume { queue: String },
}

impl Verb {
    pub fn run(&self, session: &Session) -> Outcome {
        let change = |doing, queue: &str, method: fn(&str, &[&str]) -> Request, part| {
            let vhost = &session.vhost;
            session.announce(format_args!("{doing} queue '{queue}' in vhost '{vhost}' ..."));
            let request = method(&format!("{QUEUE}/{part}"), &[vhost, queue]);
            session.change(request).if_missing(|| no_queue(session, queue))
        };
        match self {
            Self::Purge { queue } => change("Purging", queue, delete, "contents"),
            Self::Delete { queue, if_empty, if_unused } => {
                delete_queue(session, queue, *if_empty, *if_unused)
            }
            Self::Pause { queue } => change("Pausing", queue, put, "pause"),
            Self::Resume { queue } => change("Resuming", queue, delete, "pause"),
        }
    }
}

pub fn no_queue(session: &Session, queue: &str) -> Failure {
    let vhost = &session.vhost;
    session.missing(
        Code::Data.because(format_args!("Queue '{queue}' was not found in vhost '{vhost}'")),
    )
}

fn delete_queue(session: &Session, queue: &str, if_empty: bool, if_unused: bool) -> Outcome {
    let vhost = &session.vhost;
    let condition = match (if_empty, if_unused) {
        (true, true) => "if queue is empty and if queue is unused ",
        (true, false) => "if queue is empty ",
        (false, true) => "if queue is unused ",
        (false, false) => "",
    };
    session.announce(format_args!("Deleting queue '{queue}' on vhost '{vhost}' {condition}..."));
    let missing = || Code::Usage.because("No such queue was found");
    let state = get(QUEUE, &[vhost, queue]).with("columns", "messages_ready");
    let ready = session.read(state).if_missing(missing)?["messages_ready"].as_u64().unwrap_or(0);
    let request = delete(QUEUE, &[vhost, queue]).with("if-empty", if_empty);
    session.send(request.with("if-unused", if_unused)).if_missing(missing)?;
    session
        .console
        .message(format_args!("Queue was successfully deleted with {ready} ready messages"))
}
