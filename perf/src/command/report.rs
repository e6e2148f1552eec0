//! One workload's medians on each broker, as text or JSON.

use std::fmt;
use std::time::Duration;

use indicatif::HumanFloatCount;
use lebre_perf::load::{Outcome, Plan, Stage};
use serde::Serialize;

#[derive(Serialize)]
pub struct Comparison {
    workload: &'static str,
    brokers: Vec<Summary>,
    /// A fill or drain is about its count, so the text shows it.
    #[serde(skip)]
    stage: Stage,
}

/// Medians over the rounds.
#[derive(Serialize)]
struct Summary {
    broker: String,
    #[serde(flatten)]
    figures: Figures,
    /// To the last broker: of median latencies where they were measured, otherwise of rates.
    #[serde(skip_serializing_if = "Option::is_none")]
    ratio: Option<f64>,
    rounds: Vec<Round>,
}

#[derive(Serialize)]
struct Round {
    published: u64,
    delivered: u64,
    redelivered: u64,
    seconds: f64,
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
}

impl Figures {
    fn headline(self) -> f64 {
        self.median_us.unwrap_or(self.messages_per_second)
    }
}

impl From<&Outcome> for Round {
    fn from(outcome: &Outcome) -> Self {
        let microseconds = |time: Duration| time.div_duration_f64(Duration::from_micros(1));
        Self {
            published: outcome.published,
            delivered: outcome.delivered,
            redelivered: outcome.redelivered,
            seconds: outcome.elapsed.as_secs_f64(),
            figures: Figures {
                messages_per_second: outcome.rate(),
                median_us: outcome.latency.map(|latency| microseconds(latency.median)),
                p99_us: outcome.latency.map(|latency| microseconds(latency.p99)),
            },
        }
    }
}

impl Summary {
    fn new(plan: &Plan, outcomes: &[Outcome]) -> Self {
        let rounds: Vec<_> = outcomes.iter().map(Round::from).collect();
        let median_of = |figure: fn(Figures) -> Option<f64>| {
            median(rounds.iter().filter_map(|round| figure(round.figures)).collect())
        };
        let figures = Figures {
            messages_per_second: median_of(|of| Some(of.messages_per_second)).unwrap_or_default(),
            median_us: median_of(|of| of.median_us),
            p99_us: median_of(|of| of.p99_us),
        };
        Self { broker: plan.broker.name.clone(), figures, ratio: None, rounds }
    }
}

impl Comparison {
    /// Takes a plan for each broker, at least one, and the outcomes of each plan's rounds.
    pub fn new(plans: &[Plan], outcomes: &[Vec<Outcome>]) -> Self {
        let mut brokers: Vec<_> =
            plans.iter().zip(outcomes).map(|(plan, rounds)| Summary::new(plan, rounds)).collect();
        if let [_, .., last] = &brokers[..] {
            let baseline = last.figures.headline();
            for summary in &mut brokers {
                summary.ratio = Some(summary.figures.headline() / baseline);
            }
        }
        Self { workload: plans[0].workload.name, brokers, stage: plans[0].stage.clone() }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(last) = self.brokers.last() else { return Ok(()) };
        let width = self.brokers.iter().map(|summary| summary.broker.len()).max().unwrap_or(0);
        for (place, Summary { broker, figures, ratio, rounds }) in (1..).zip(&self.brokers) {
            let rate = HumanFloatCount(figures.messages_per_second.round()).to_string();
            write!(f, "{:<8}  {broker:<width$}  {rate:>10} msg/s", self.workload)?;
            if let (Some(median), Some(p99)) = (figures.median_us, figures.p99_us) {
                write!(f, "  median {median:.1} µs, p99 {p99:.1} µs")?;
            }
            if let Some(ratio) = ratio.filter(|_| place < self.brokers.len()) {
                let what = if figures.median_us.is_some() { "median" } else { "rate" };
                write!(f, "  {ratio:.2} × the {what} of {}", last.broker)?;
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

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let upper = *values.get(values.len() / 2)?;
    Some(upper.midpoint(values[(values.len() - 1) / 2]))
}

#[cfg(test)]
mod tests {
    use lebre_perf::load::{Latency, Limit, Workload};

    use super::*;

    fn compare(workload: &str, outcomes: &[Vec<Outcome>; 2]) -> String {
        let plans = ["new", "old"].map(|name| Plan {
            workload: Workload::named(workload).unwrap(),
            broker: format!("{name}=amqp://localhost").parse().unwrap(),
            consumer_broker: None,
            limit: Limit::Messages(1),
            stage: Stage::Whole,
            timeout: Duration::MAX,
        });
        Comparison::new(&plans, outcomes).to_string()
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
            "small     new       3,000 msg/s  2.00 × the rate of old\n\
             small     old       1,500 msg/s\n"
        );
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
