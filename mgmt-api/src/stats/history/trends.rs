//! The `*_details` fields, as one request wants them.

use std::sync::Arc;

use axum::extract::{FromRef, FromRequestParts};
use axum::http::request::Parts;

use super::series::{TICK_SECONDS, Tick};
use super::{History, Subject, slope};
use crate::http::error::{Answer, ApiError};
use crate::http::query::Query;
use crate::json::fields::Fields;
use crate::stats::metric::{Family, Metric, Reading};

const MAX_SAMPLES: Tick = 1000;

/// Adds rates and samples to an object's fields. Handlers take it as an argument.
#[derive(Clone)]
pub struct Trends {
    history: Arc<History>,
    windows: Vec<(Family, Window)>,
    is_enabled: bool,
}

#[derive(Clone, Copy)]
struct Window {
    age: Tick,
    step: Tick,
}

impl Window {
    fn parse(query: &Query, family: Family) -> Answer<Option<Self>> {
        let name = family.parameter();
        let seconds = |suffix| query.number::<Tick>(&format!("{name}_{suffix}"));
        let Some((age, step)) = seconds("age")?.zip(seconds("incr")?) else { return Ok(None) };
        let age = age / TICK_SECONDS;
        let step = step.div_ceil(TICK_SECONDS).max(1);
        if age / step > MAX_SAMPLES {
            let reason = format!("'{name}_age' may be up to {MAX_SAMPLES} times '{name}_incr'");
            return Err(ApiError::BadRequest(reason));
        }
        Ok(Some(Self { age, step }))
    }

    /// The ticks to sample, newest first.
    fn ticks(self, last: Tick) -> impl Iterator<Item = Tick> {
        (0..=self.age / self.step).map_while(move |index| last.checked_sub(index * self.step))
    }
}

impl Trends {
    pub fn new(history: Arc<History>, query: &Query) -> Answer<Self> {
        let mut windows = Vec::new();
        for family in Family::ALL {
            windows.extend(Window::parse(query, family)?.map(|window| (family, window)));
        }
        Ok(Self { history, windows, is_enabled: !query.flag("disable_stats") })
    }

    /// False if the client wants no figures.
    pub fn is_enabled(&self) -> bool {
        self.is_enabled
    }

    /// Adds each current value and, beside it, the trend of the sum over `subjects`.
    pub fn put(
        &self,
        out: &mut Fields<'_>,
        subjects: &[Subject],
        readings: impl IntoIterator<Item = Reading>,
    ) {
        for (metric, value) in readings.into_iter().filter(|_| self.is_enabled) {
            let (name, details) = metric.names();
            out.put(name, value);
            out.put_object(details, |out| {
                out.put_with("rate", || self.history.read().rate(subjects, metric));
                self.put_samples(out, subjects, metric);
            });
        }
    }

    /// As in RabbitMQ, an object has no `message_stats` until a message has passed.
    pub fn put_message_stats(
        &self,
        out: &mut Fields<'_>,
        subject: Subject,
        readings: impl IntoIterator<Item = Reading> + Clone,
    ) {
        if self.is_enabled && readings.clone().into_iter().any(|(_, value)| value > 0) {
            out.put_object("message_stats", |out| self.put(out, &[subject], readings));
        }
    }

    #[expect(clippy::cast_precision_loss, reason = "an average need not be exact")]
    fn put_samples(&self, out: &mut Fields<'_>, subjects: &[Subject], metric: Metric) {
        let Some((_, window)) = self.windows.iter().find(|entry| entry.0 == metric.family()) else {
            return;
        };
        let archive = self.history.read();
        let ticks = archive.rounds.into_iter().flat_map(|rounds| window.ticks(rounds.last));
        let sample = |tick| Some((tick, archive.value_at(subjects, metric, tick)?));
        let samples: Vec<_> = ticks.map_while(sample).collect();
        drop(archive);

        let ends = samples.last().zip(samples.first());
        out.put("avg_rate", ends.map_or(0.0, |(from, to)| slope(metric, *from, *to)));
        let sum: f64 = samples.iter().fold(0.0, |sum, (_, value)| sum + *value as f64);
        out.put("avg", sum / samples.len().max(1) as f64);
        out.put_objects("samples", samples, |(tick, value), out| {
            out.put("sample", value);
            out.put("timestamp", u64::from(tick) * u64::from(TICK_SECONDS) * 1000);
        });
    }
}

impl<S: Sync> FromRequestParts<S> for Trends
where
    Arc<History>: FromRef<S>,
{
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        Self::new(Arc::from_ref(state), &Query::parse(parts.uri.query().unwrap_or_default()))
    }
}
