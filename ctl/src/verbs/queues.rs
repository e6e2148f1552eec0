//! What is done to a queue or a delayed exchange as a whole.

use super::source::Source;
use crate::context::Context;
use crate::failure::{Code, IfMissing, Outcome};
use crate::request::{Request, delete, get, put};

const QUEUE: &str = "queues/{}/{}";

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Remove a queue's ready messages, and those that wait for a retry.
    #[command(name = "purge_queue")]
    Purge {
        queue: String,
        /// Instead remove the dead letters that it keeps because no target has taken them.
        #[arg(long)]
        dead_lettered: bool,
    },
    /// Remove the messages that wait in a delayed exchange.
    #[command(name = "purge_exchange")]
    PurgeExchange { exchange: String },
    /// Delete a queue, and its messages.
    #[command(name = "delete_queue")]
    Delete {
        queue: String,
        /// Only if no message is ready, or waits for a retry or a dead-letter target.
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
    pub fn run(&self, context: &Context) -> Outcome {
        let send = |doing, source: Source<'_>, request| {
            context.announce(format_args!("{doing} {source} in vhost '{}' ...", context.vhost));
            context.change(request).if_missing(|| source.missing(context))
        };
        let change = |doing, source: Source<'_>, method: fn(&str, &[&str]) -> Request, suffix| {
            send(doing, source, source.request(context, method, suffix))
        };
        match self {
            Self::Purge { queue, dead_lettered } => {
                let source = Source::Queue(queue);
                let request = source.request(context, delete, "/contents");
                send("Purging", source, request.with("dead-lettered", dead_lettered))
            }
            Self::PurgeExchange { exchange } => {
                change("Purging", Source::Exchange(exchange), delete, "/contents")
            }
            Self::Delete { queue, if_empty, if_unused } => {
                delete_queue(context, queue, *if_empty, *if_unused)
            }
            Self::Pause { queue } => change("Pausing", Source::Queue(queue), put, "/pause"),
            Self::Resume { queue } => change("Resuming", Source::Queue(queue), delete, "/pause"),
        }
    }
}

fn delete_queue(context: &Context, queue: &str, if_empty: bool, if_unused: bool) -> Outcome {
    let vhost = &context.vhost;
    let condition = match (if_empty, if_unused) {
        (true, true) => "if queue is empty and if queue is unused ",
        (true, false) => "if queue is empty ",
        (false, true) => "if queue is unused ",
        (false, false) => "",
    };
    context.announce(format_args!("Deleting queue '{queue}' on vhost '{vhost}' {condition}..."));
    let missing = || Code::Usage.because("No such queue was found");
    let columns = "messages_ready,messages_delayed,messages_dlx";
    let state =
        context.read(get(QUEUE, &[vhost, queue]).with("columns", columns)).if_missing(missing)?;
    let count = |field: &str| state[field].as_u64().unwrap_or(0);
    let request = delete(QUEUE, &[vhost, queue]).with("if-empty", if_empty);
    context.send(request.with("if-unused", if_unused)).if_missing(missing)?;
    let ready = count("messages_ready");
    let others = match count("messages_delayed") + count("messages_dlx") {
        0 => String::new(),
        waiting => format!(", and {waiting} that waited for a retry or a dead-letter target"),
    };
    context
        .output
        .message(format_args!("Queue was successfully deleted with {ready} ready messages{others}"))
}
