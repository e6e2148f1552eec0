//! Waiting until a change is carried out, and saying meanwhile what takes the time.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar};
use lebre_broker::peers::ClusterStatus;
use lebre_client_common::terminal::note;
use lebre_engine::data::records::Name;

use crate::context::Context;
use crate::failure::{Code, Failure, Outcome};

const POLL: Duration = Duration::from_millis(100);
/// The user is told about obstacles that have not changed for this long.
const STUCK: Duration = Duration::from_secs(2);
/// The time between lines of progress, where there is no terminal for a bar.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
const BAR: &str = "Copying {wide_bar} {bytes} of about {total_bytes}, {bytes_per_sec}";

/// Polls the cluster's status until `result` returns a value.
pub fn until<T>(
    context: &Context,
    result: impl Fn(&ClusterStatus) -> Option<T>,
) -> Outcome<(T, ClusterStatus)> {
    let began = Instant::now();
    let mut reporter = ProgressReporter::new(context);
    loop {
        let status = super::status(context).map_err(|failure| {
            failure.and("The change goes on. Ask another node how it stands.")
        })?;
        if let Some(result) = result(&status) {
            return Ok((result, status));
        }
        if let Some(timeout) = context.target.timeout.filter(|timeout| began.elapsed() >= *timeout)
        {
            let seconds = timeout.as_secs();
            let failure = Code::TimedOut
                .because(format_args!("not done within {seconds} seconds; the change goes on"));
            return Err(obstacles(&status).iter().fold(failure, Failure::and));
        }
        reporter.observe(&status)?;
        thread::sleep(POLL);
    }
}

fn obstacles(status: &ClusterStatus) -> Vec<String> {
    if status.problems.is_empty() {
        return vec!["leaders are being spread".into()];
    }
    status.problems.clone()
}

struct ProgressReporter<'a> {
    context: &'a Context,
    /// The bytes sent and expected of each copy, by its group and its target node.
    copies: BTreeMap<(String, Name), (u64, u64)>,
    bar: Option<ProgressBar>,
    progress_due: Instant,
    obstacles: Vec<String>,
    /// When to print `obstacles`. It is `None` once they have been printed.
    obstacles_due: Option<Instant>,
}

impl<'a> ProgressReporter<'a> {
    fn new(context: &'a Context) -> Self {
        Self {
            context,
            copies: BTreeMap::new(),
            bar: None,
            progress_due: Instant::now() + PROGRESS_INTERVAL,
            obstacles: Vec::new(),
            obstacles_due: None,
        }
    }

    fn observe(&mut self, status: &ClusterStatus) -> Outcome {
        let now = Instant::now();
        let before = self.bytes();
        self.count_copies(status);
        let (sent, all) = self.bytes();
        if self.bar.is_none() && !status.copies.is_empty() {
            self.bar = Some(self.context.progress(BAR)?);
        }
        if let Some(bar) = &self.bar {
            bar.set_length(all);
            bar.set_position(sent);
            if bar.is_hidden() && sent != before.0 && now >= self.progress_due {
                self.progress_due = now + PROGRESS_INTERVAL;
                self.say(&format!("Copied {} of about {}", HumanBytes(sent), HumanBytes(all)));
            }
        }
        let obstacles = obstacles(status);
        if obstacles != self.obstacles || sent != before.0 {
            self.obstacles = obstacles;
            self.obstacles_due = Some(now + STUCK);
        } else if self.obstacles_due.take_if(|due| now >= *due).is_some() {
            self.say(&format!("Waiting: {}", self.obstacles.join("; ")));
        }
        Ok(())
    }

    /// A copy that is no longer listed has ended.
    fn count_copies(&mut self, status: &ClusterStatus) {
        self.copies.values_mut().for_each(|(sent, all)| *sent = *all);
        for copy in &status.copies {
            let bytes = (copy.sent_bytes, copy.estimated_bytes.max(copy.sent_bytes));
            self.copies.insert((copy.group.clone(), copy.to.clone()), bytes);
        }
    }

    fn bytes(&self) -> (u64, u64) {
        self.copies.values().fold((0, 0), |sum, copy| (sum.0 + copy.0, sum.1 + copy.1))
    }

    fn say(&self, text: &str) {
        match &self.bar {
            _ if self.context.output.is_quiet() => {}
            Some(bar) => bar.suspend(|| note(text)),
            None => note(text),
        }
    }
}
