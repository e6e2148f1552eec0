//! `lebre flow work`

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Args, Subcommand, ValueEnum};
use lebre_client_common::terminal::{note, say};
use serde_json::{Value, json};

use super::show::{pins, say_json, table};
use super::{FAILED, read_json};
use crate::{
    Broker, Client, Conflict, Listed, Listing, Receipt, Standing, TaskLease, WorklistClient,
    preview, time,
};

#[derive(Args)]
pub struct Options {
    /// Only this role, or these. By default, all whose worklists you may read.
    #[arg(long = "role", global = true, value_name = "ROLE", value_delimiter = ',')]
    roles: Vec<String>,
    /// Where this device keeps tasks and results. By default ~/.local/state/lebre/work.
    #[arg(long, global = true, value_name = "FOLDER")]
    store: Option<PathBuf>,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Hand in the results that wait on this device, and list the tasks.
    List,
    /// Take a task under a lease, or renew that.
    Take { task: String },
    /// Hand in a task's result. Without a connection, a disconnectable task's stays on this device.
    Done {
        task: String,
        /// An object, or - to read one from standard input.
        #[arg(long, value_name = "JSON", default_value = "{}")]
        output: String,
    },
    /// Give a task back.
    Release {
        task: String,
        /// Revoke this user's lease instead. It takes a peer's permissions.
        #[arg(long)]
        user: Option<String>,
    },
    /// Have others of the role do a task that you have taken. Their results come back as one of yours.
    Delegate {
        task: String,
        #[arg(long, required = true, value_name = "USER", value_delimiter = ',')]
        to: Vec<String>,
        /// What settles their results if they differ. By default you do, with `done`.
        #[arg(long, value_enum)]
        conflict: Option<Rule>,
    },
    /// Hand in the results that wait on this device. It fails while any is left.
    Sync,
}

#[derive(Clone, Copy, ValueEnum)]
enum Rule {
    Majority,
    First,
}

pub async fn perform(options: Options, broker: Broker, json: bool) -> Result<ExitCode> {
    let client = WorklistClient::new(broker.clone(), options.roles, options.store.as_deref())?;
    let print_state = |task: &str, state: &str| {
        if json {
            say_json(&json!({ "id": task, "state": state }))
        } else {
            say(format_args!("{task} is {state}"))
        }
    };
    match options.verb {
        Verb::List => list(&client.list().await?, json)?,
        Verb::Take { task } if json => say_json(&client.take(&task).await?)?,
        Verb::Take { task } => brief(&client.take(&task).await?)?,
        Verb::Done { task, output } => {
            let Value::Object(output) = read_json("the output", output)? else {
                bail!("the output must be a JSON object");
            };
            let receipt = client.done(&task, output).await?;
            return Ok(receipts(&[(task, receipt)], json)?);
        }
        Verb::Release { task, user: None } => {
            client.release(&task).await?;
            print_state(&task, "released")?;
        }
        Verb::Release { task, user: Some(user) } => {
            Client::new(broker).revoke(&task, &user).await?;
            print_state(&task, "released")?;
        }
        Verb::Delegate { task, to, conflict } => {
            let rule =
                |rule| if let Rule::First = rule { Conflict::First } else { Conflict::Majority };
            client
                .delegate(
                    &task,
                    to.iter().map(|user| user.trim().into()).collect(),
                    conflict.map(rule),
                )
                .await?;
            print_state(&task, "delegated")?;
        }
        Verb::Sync => {
            let Listing { tasks, handed_in, offline, foreign } = client.list().await?;
            let code = receipts(&handed_in, json)?;
            let left = tasks.iter().filter(|task| task.standing == Standing::Done).count();
            if left + foreign.len() > 0 {
                let why: Vec<_> = offline.into_iter().chain(foreign.clone()).collect();
                bail!("results left on this device: {}\n{}", left + foreign.len(), why.join("\n"));
            }
            return Ok(code);
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn words((task, receipt): &(String, Receipt)) -> String {
    match receipt {
        Receipt::Applied => format!("{task} is handed in"),
        Receipt::NotApplied(why) => {
            format!("{task} is kept in the history, and not applied: {why}")
        }
        Receipt::Unanswered => {
            format!("{task} is with the broker; its history will say if it is applied")
        }
        Receipt::Kept(why) => {
            format!("{task} waits on this device for `lebre flow work sync`: {why}")
        }
    }
}

fn receipts(all: &[(String, Receipt)], json: bool) -> io::Result<ExitCode> {
    for each @ (task, receipt) in all {
        let (state, reason) = match receipt {
            Receipt::Applied => ("applied", None),
            Receipt::NotApplied(why) => ("not_applied", Some(why)),
            Receipt::Unanswered => ("unanswered", None),
            Receipt::Kept(why) => ("kept", Some(why)),
        };
        if json {
            say_json(&json!({ "id": task, "state": state, "reason": reason }))?;
        } else {
            say(words(each))?;
        }
    }
    let is_late = all.iter().any(|(_, receipt)| matches!(receipt, Receipt::NotApplied(_)));
    Ok(if is_late { FAILED.into() } else { ExitCode::SUCCESS })
}

fn holder(lease: &TaskLease) -> String {
    let user = &lease.user;
    match lease {
        TaskLease { output: Some(output), .. } => format!("{user} gave {}", preview(output)),
        TaskLease { is_done: true, .. } => format!("{user} is done"),
        TaskLease { under: Some(_), .. } => format!("{user} as a delegate"),
        _ => format!("{user} until {}Z", &time(lease.until)[..19]),
    }
}

fn holders(task: &Listed) -> String {
    task.leases.iter().map(holder).collect::<Vec<_>>().join(", ")
}

fn list(listing: &Listing, json: bool) -> io::Result<()> {
    listing.handed_in.iter().for_each(|handed_in| note(words(handed_in)));
    listing.offline.iter().for_each(|why| note(format_args!("only what is on this device: {why}")));
    listing.foreign.iter().for_each(note);
    if json {
        return say_json(&listing.tasks);
    }
    if listing.tasks.is_empty() {
        note("no worklist that you may read has an open task");
    }
    let row = |task: &Listed| {
        let state = match task.standing {
            Standing::Free => "free",
            Standing::Delegated => "delegated to you",
            Standing::Yours => "yours",
            Standing::Done => "done, on this device",
            Standing::Lost => "closed",
            Standing::Others => "taken",
        };
        let brief = &task.brief;
        [
            task.id.clone(),
            brief.role.name.clone(),
            state.into(),
            preview(&brief.input),
            pins(&brief.outputs),
            holders(task),
        ]
    };
    table(["TASK", "ROLE", "STATE", "INPUT", "GIVES", "WHO"], listing.tasks.iter().map(row))
}

fn brief(task: &Listed) -> io::Result<()> {
    say(format_args!("{} is taken: {}", task.id, holders(task)))?;
    task.brief.role.description.lines().try_for_each(say)?;
    say(format_args!("input: {}", Value::from(task.brief.input.clone())))?;
    say(format_args!("gives: {}", pins(&task.brief.outputs)))
}
