//! One workload's medians on each broker, as text or JSON.

use std::fmt;
use std::time::Duration;

use lebre_perf::load::{Outcome, Plan, Schedule, Stage};
use lebre_perf::statistics::median;
use lebre_perf::table::whole;
use serde::Serialize;

use super::timeline::WINDOW;

#[derive(Serialize)]
pub struct Comparison {
    workload: &'static str,
    brokers: Vec<Summary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ceiling: Option<Summary>,
    /// A fill or drain is about its count, so the text shows it.
    #[serde(skip)]
    stage: Stage,
    /// At a fixed rate brokers differ in their CPU time, so the text compares that too.
    #[serde(skip)]
    is_paced: bool,
}

/// Medians over the rounds.
#[derive(Serialize)]
struct Summary {
    broker: String,
    #[serde(flatten)]
    figures: Figures,
    /// The ratio to the last broker: of median latencies where they were measured, otherwise of
    /// rates.
    #[serde(skip_serializing_if = "Option::is_none")]
    ratio: Option<f64>,
    rounds: Vec<Round>,
}

#[derive(Clone, Serialize)]
pub struct Round {
    published: u64,
    delivered: u64,
    redelivered: u64,
    seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    longest_pause_ms: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ten_second_rates: Vec<f64>,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Clone, Copy, Serialize)]
struct Figures {
    messages_per_second: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    median_us: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    p99_us: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu_us_per_message: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    client_cpu_us_per_message: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    neighbours_publishes_per_second: Option<f64>,
}

impl Figures {
    fn headline(self) -> f64 {
        self.median_us.unwrap_or(self.messages_per_second)
    }
}

impl From<&Outcome> for Round {
    fn from(outcome: &Outcome) -> Self {
        let microseconds = |time: Duration| time.div_duration_f64(Duration::from_micros(1));
        let each = |cpu| outcome.microseconds_each(cpu);
        Self {
            published: outcome.published,
            delivered: outcome.delivered,
            redelivered: outcome.redelivered,
            seconds: outcome.elapsed.as_secs_f64(),
            longest_pause_ms: outcome.longest_pause.map(|pause| microseconds(pause) / 1e3),
            ten_second_rates: Vec::new(),
            figures: Figures {
                messages_per_second: outcome.rate(),
                median_us: outcome.latency.map(|latency| microseconds(latency.median)),
                p99_us: outcome.latency.map(|latency| microseconds(latency.p99)),
                cpu_us_per_message: outcome.broker_cpu.map(each),
                client_cpu_us_per_message: outcome.generator_cpu.map(each),
                neighbours_publishes_per_second: None,
            },
        }
    }
}

impl Round {
    pub fn with(mut self, neighbours_rate: Option<f64>, ten_second_rates: Vec<f64>) -> Self {
        self.figures.neighbours_publishes_per_second = neighbours_rate;
        Self { ten_second_rates, ..self }
    }
}

impl Summary {
    /// The lowest and highest rate of a long run, and its longest pause.
    fn steadiness(&self) -> Option<String> {
        let rates = || self.rounds.iter().flat_map(|round| round.ten_second_rates.iter().copied());
        let pauses = self.rounds.iter().filter_map(|round| round.longest_pause_ms);
        Some(format!(
            "over any {WINDOW:?}: {} to {} msg/s; longest pause {:.0} ms",
            whole(rates().reduce(f64::min)?),
            whole(rates().reduce(f64::max)?),
            pauses.reduce(f64::max)?
        ))
    }

    fn new(name: &str, rounds: Vec<Round>) -> Self {
        let median_of = |figure: fn(Figures) -> Option<f64>| {
            median(rounds.iter().filter_map(|round| figure(round.figures)))
        };
        let figures = Figures {
            messages_per_second: median_of(|of| Some(of.messages_per_second)).unwrap_or_default(),
            median_us: median_of(|of| of.median_us),
            p99_us: median_of(|of| of.p99_us),
            cpu_us_per_message: median_of(|of| of.cpu_us_per_message),
            client_cpu_us_per_message: median_of(|of| of.client_cpu_us_per_message),
            neighbours_publishes_per_second: median_of(|of| of.neighbours_publishes_per_second),
        };
        Self { broker: name.to_owned(), figures, ratio: None, rounds }
    }
}

impl Comparison {
    /// Takes a plan for each broker, at least one, and each plan's rounds.
    pub fn new(plans: &[Plan], rounds: Vec<Vec<Round>>, ceilings: Vec<Round>) -> Self {
        let mut brokers: Vec<_> = plans
            .iter()
            .zip(rounds)
            .map(|(plan, rounds)| Summary::new(&plan.broker.name, rounds))
            .collect();
        if let [_, .., last] = &brokers[..] {
            let baseline = last.figures.headline();
            for summary in &mut brokers {
                summary.ratio = Some(summary.figures.headline() / baseline);
            }
        }
        let ceiling = (!ceilings.is_empty()).then(|| Summary::new("ceiling", ceilings));
        let Plan { workload, stage, .. } = &plans[0];
        let is_paced = matches!(workload.schedule, Schedule::Paced { .. });
        Self { workload: workload.name, brokers, ceiling, stage: stage.clone(), is_paced }
    }

    fn write_ratios(&self, f: &mut fmt::Formatter<'_>, own: Figures, to: &Summary) -> fmt::Result {
        let what = if own.median_us.is_some() { "median" } else { "rate" };
        write!(f, "  {:.2} × the {what}", own.headline() / to.figures.headline())?;
        let cpus = own.cpu_us_per_message.zip(to.figures.cpu_us_per_message);
        if let Some((own, other)) = cpus.filter(|_| self.is_paced) {
            write!(f, " and {:.2} × the CPU", own / other)?;
        }
        write!(f, " of {}", to.broker)
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = || self.brokers.iter().chain(&self.ceiling);
        let width = all().map(|summary| summary.broker.len()).max().unwrap_or(0);
        for (place, summary) in (1..).zip(all()) {
            let Summary { broker, figures, rounds, .. } = summary;
            let rate = whole(figures.messages_per_second);
            write!(f, "{:<14}  {broker:<width$}  {rate:>10} msg/s", self.workload)?;
            if let (Some(median), Some(p99)) = (figures.median_us, figures.p99_us) {
                write!(f, "  median {median:.1} µs, p99 {p99:.1} µs")?;
            }
            if let (Some(broker), Some(client)) =
                (figures.cpu_us_per_message, figures.client_cpu_us_per_message)
            {
                write!(f, "  CPU {broker:.2} µs/msg (client {client:.2})")?;
            }
            for later in self.brokers.iter().skip(place) {
                self.write_ratios(f, *figures, later)?;
            }
            if let Some(ceiling) = self.ceiling.as_ref().filter(|_| place <= self.brokers.len()) {
                let share = figures.messages_per_second / ceiling.figures.messages_per_second;
                write!(f, "  {:.1}% of the ceiling", share * 100.0)?;
            }
            if let Some(rate) = figures.neighbours_publishes_per_second {
                write!(f, "  beside {} msg/s", whole(rate))?;
            }
            if let Some(steadiness) = summary.steadiness() {
                write!(f, "  {steadiness}")?;
            }
            match (&self.stage, &rounds[..]) {
                (Stage::Fill { queue }, [Round { published, .. }]) => {
                    write!(f, "  {published} messages left in {queue}")?;
                }
                (Stage::Drain { .. }, [Round { delivered, redelivered, .. }]) => {
                    write!(f, "  {delivered} messages checked, {redelivered} redelivered")?;
                }
                _ => {}
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use lebre_perf::load::{Latency, Limit, Workload};

    use super::*;

    fn compare(workload: &str, outcomes: &[Vec<Outcome>]) -> String {
        let plans = ["new", "old", "oldest"].map(|name| Plan {
            workload: Workload::named(workload).unwrap(),
            broker: format!("{name}=amqp://localhost").parse().unwrap(),
            consumer_broker: None,
            pids: Vec::new(),
            limit: Limit::Messages(1),
            stage: Stage::Whole,
            timeout: Duration::MAX,
        });
        let rounds = outcomes.iter().map(|rounds| rounds.iter().map(Round::from).collect());
        Comparison::new(&plans, rounds.collect(), Vec::new()).to_string()
    }

    fn in_a_second(delivered: u64) -> Outcome {
        Outcome { delivered, elapsed: Duration::from_secs(1), ..Outcome::default() }
    }

    #[test]
    fn median_rates_are_compared_with_the_last_broker() {
        let outcomes = [&[9000, 1, 3000][..], &[1000, 2000]];
        assert_eq!(
            compare(
                "small",
                &outcomes.map(|counts| counts.iter().map(|&n| in_a_second(n)).collect())
            ),
            "small           new       3,000 msg/s  2.00 × the rate of old\n\
             small           old       1,500 msg/s\n"
        );
    }

    #[test]
    fn a_steady_load_is_compared_by_latency_and_cpu_with_each_later_broker() {
        let outcomes = [1, 2, 4].map(|slowness| {
            let median = Duration::from_micros(100) * slowness;
            vec![Outcome {
                latency: Some(Latency { median, p99: median }),
                broker_cpu: Some(Duration::from_millis(30) * slowness * slowness),
                generator_cpu: Some(Duration::from_millis(5)),
                ..in_a_second(1000)
            }]
        });
        let text = compare("steady", &outcomes);
        let first = "CPU 30.00 µs/msg (client 5.00)  0.50 × the median and 0.25 × the CPU of old  \
                     0.25 × the median and 0.06 × the CPU of oldest\n";
        assert!(text.contains(first), "{text}");
    }

    #[test]
    fn pings_are_compared_by_latency() {
        let outcomes = [25, 100].map(Duration::from_micros).map(|median| {
            vec![Outcome { latency: Some(Latency { median, p99: 2 * median }), ..in_a_second(1) }]
        });
        let text = compare("ping", &outcomes);
        assert!(text.contains("median 25.0 µs, p99 50.0 µs  0.25 × the median of old"), "{text}");
    }
}
