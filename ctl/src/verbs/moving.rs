//! Moving messages, in as many requests as it takes.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::source::Source;
use crate::context::Context;
use crate::failure::{Code, Failure, Outcome};
use crate::output;
use crate::request::{get, post};

#[derive(clap::Args)]
pub struct Selection {
    /// No more than this many. By default, all that are ready or delayed.
    #[arg(long)]
    count: Option<u64>,
    /// Only these, as `browse_queue` shows them.
    #[arg(long, alias = "id", value_name = "ID,...", value_delimiter = ',')]
    ids: Vec<String>,
    /// Only those in this state. Dead letters that wait for a target go only if named.
    #[arg(long, value_parser = ["ready", "delayed", "dead-lettered"])]
    state: Option<String>,
}

#[derive(Default, serde::Serialize)]
struct Total {
    moved: u64,
    left: u64,
    reason: Option<String>,
}

impl Selection {
    pub fn send(
        &self,
        context: &Context,
        source: Source<'_>,
        suffix: &str,
        body: Value,
    ) -> Outcome {
        let name = source.name();
        let mut total = Total::default();
        self.move_all(context, source, suffix, body, &mut total)
            .map_err(|failure| explain(context, source, failure, total.moved))?;
        if context.output.is_json() {
            output::json(&json!(total))?;
        } else {
            output::line(format_args!("Moved {} messages", total.moved))?;
        }
        let named = self.ids.iter().collect::<BTreeSet<_>>().len() as u64;
        let absent = named.min(self.count.unwrap_or(u64::MAX)).saturating_sub(total.moved);
        match total {
            Total { left, reason: Some(reason), .. } => Err(Code::Unavailable
                .because(format_args!("{left} could not leave '{name}': {reason}"))),
            _ if absent > 0 => Err(Code::Data
                .because(format_args!("{absent} of the ids are not ready or waiting in '{name}'"))),
            _ => Ok(()),
        }
    }

    /// Repeats the request until all is moved. Each one works for a bounded time, and says where
    /// the next is to resume.
    fn move_all(
        &self,
        context: &Context,
        source: Source<'_>,
        suffix: &str,
        mut body: Value,
        total: &mut Total,
    ) -> Outcome {
        if !self.ids.is_empty() {
            body["ids"] = json!(self.ids);
        }
        if let Some(state) = &self.state {
            body["state"] = json!(state);
        }
        let bar = context.progress("{spinner} {human_pos} moved")?;
        loop {
            body["count"] = json!(self.count.map(|count| count.saturating_sub(total.moved)));
            let step = context.read(source.request(context, post, suffix).json(&body))?;
            total.moved += step["moved"].as_u64().unwrap_or(0);
            total.left += step["left"].as_u64().unwrap_or(0);
            total.reason = total.reason.take().or(step["reason"].as_str().map(str::to_owned));
            bar.set_position(total.moved);
            if step["resume"].is_null() {
                return Ok(());
            }
            body["resume"] = step["resume"].clone();
        }
    }
}

fn explain(context: &Context, source: Source<'_>, failure: Failure, moved: u64) -> Failure {
    if moved > 0 {
        return failure.and(format_args!("At least {moved} messages had been moved."));
    }
    if !failure.is_missing() {
        return failure;
    }
    match context.send(source.request(context, get, "")) {
        Ok(_) => Code::Data.because(failure),
        Err(_) => source.missing(context),
    }
}
