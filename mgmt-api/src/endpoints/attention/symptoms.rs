//! What counts as wrong with a queue.

use lebre_engine::status::QueueStatus;

/// A queue that has grown by fewer messages than this is not reported.
const MIN_GROWTH: u64 = 5;

/// A queue's figures at the start, in the middle and at the end of the period.
#[derive(Clone, Copy, Default)]
pub struct Samples {
    pub ready: [u64; 3],
    pub published: [u64; 3],
}

/// Returns by how much the queue has grown. The length of a busy queue that keeps up also varies,
/// so the rise must be steady, and at least a hundredth of what was published.
pub fn growth(samples: &Samples, now: &QueueStatus) -> Option<u64> {
    let [start, middle, end] = samples.ready;
    let is_steady = start < middle && middle < end && middle < now.ready.count;
    let least = MIN_GROWTH.max(samples.published[2].saturating_sub(samples.published[0]) / 100);
    Some(end.saturating_sub(start)).filter(|rise| is_steady && *rise >= least)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_is_steady_and_more_than_wavering() {
        let grown = |ready: [u64; 3], published: u64, now| {
            let mut status = QueueStatus::default();
            status.ready.count = now;
            growth(&Samples { ready, published: [7, 7, 7 + published] }, &status)
        };
        assert_eq!(grown([10, 50, 90], 80, 95), Some(80));
        assert_eq!(grown([10, 90, 90], 80, 90), None, "one burst");
        assert_eq!(grown([10, 50, 90], 80, 0), None, "drained since");
        assert_eq!(grown([0, 500, 2000], 6_000_000, 2000), None, "keeps up");
        assert_eq!(grown([0, 1, 2], 2, 2), None, "too few");
    }
}
