//! Writing Prometheus's text format.

use prometheus::TextEncoder;
use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};

pub type Labels = Vec<LabelPair>;

pub fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    let pair = |(name, value): (&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    };
    pairs.map(pair).into()
}

#[expect(clippy::cast_precision_loss, reason = "Prometheus has no other kind of number")]
fn number(value: u64) -> f64 {
    value as f64
}

#[derive(Default)]
pub struct Exposition(pub String);

impl Exposition {
    pub fn one(&mut self, name: &str, help: &str, value: u64) {
        self.family(name, help, [(Labels::new(), value)]);
    }

    /// Writes a counter if the name ends in `_total`, and otherwise a gauge.
    pub fn family(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels, u64)>,
    ) {
        let is_counter = name.ends_with("_total");
        let metric = |(labels, value)| {
            let mut metric = Metric::default();
            let mut counter = Counter::default();
            let mut gauge = Gauge::default();
            metric.set_label(labels);
            if is_counter {
                counter.set_value(number(value));
                metric.set_counter(counter);
            } else {
                gauge.set_value(number(value));
                metric.set_gauge(gauge);
            }
            metric
        };
        let kind = if is_counter { MetricType::COUNTER } else { MetricType::GAUGE };
        self.write(
            format!("rabbitmq_{name}"),
            help,
            kind,
            samples.into_iter().map(metric).collect(),
        );
    }

    /// Writes a gauge of lebre's own, with the prefix `lebre_cluster_`.
    #[expect(clippy::cast_precision_loss, reason = "Prometheus has no other kind of number")]
    pub fn cluster_gauge(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels, i64)>,
    ) {
        let metric = |(labels, value)| {
            let mut metric = Metric::default();
            let mut gauge = Gauge::default();
            gauge.set_value(value as f64);
            metric.set_label(labels);
            metric.set_gauge(gauge);
            metric
        };
        let metrics = samples.into_iter().map(metric).collect();
        self.write(format!("lebre_cluster_{name}"), help, MetricType::GAUGE, metrics);
    }

    /// Each bucket is a bound, and how many values were at most that.
    pub fn histogram(
        &mut self,
        (name, help): (&str, &str),
        labels: Labels,
        buckets: impl Iterator<Item = (u64, u64)>,
        (count, sum): (u64, u64),
    ) {
        let bucket = |(bound, count)| {
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(number(bound));
            bucket.set_cumulative_count(count);
            bucket
        };
        let mut metric = Metric::default();
        let mut histogram = Histogram::default();
        histogram.set_bucket(buckets.map(bucket).collect());
        histogram.set_sample_count(count);
        histogram.set_sample_sum(number(sum));
        metric.set_label(labels);
        metric.set_histogram(histogram);
        self.write(format!("rabbitmq_{name}"), help, MetricType::HISTOGRAM, vec![metric]);
    }

    fn write(&mut self, name: String, help: &str, kind: MetricType, metrics: Vec<Metric>) {
        let mut family = MetricFamily::default();
        family.set_name(name);
        family.set_help(help.into());
        family.set_field_type(kind);
        family.set_metric(metrics);
        // The encoder refuses only a family with no samples, which should be left out anyway.
        let _ = TextEncoder.encode_utf8(&[family], &mut self.0);
    }
}
