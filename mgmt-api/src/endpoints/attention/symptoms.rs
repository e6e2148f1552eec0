//! What counts as wrong with a queue.

use lebre_engine::status::QueueStatus;

/// Fewer messages than this are no trend.
const MIN_GROWTH: u64 = 5;

/// Each figure at the start, in the middle and at the end of the time that is judged.
#[derive(Clone, Copy, Default)]
pub struct Past {
    pub ready: [u64; 3],
    pub published: [u64; 3],
}

/// By how much it has grown. A busy queue that keeps up also wavers, so the rise must be steady,
/// and at least a hundredth of what came in.
pub fn growth(past: &Past, now: &QueueStatus) -> Option<u64> {
    let [start, middle, end] = past.ready;
    let is_steady = start < middle && middle < end && middle < now.ready.count;
    let least = MIN_GROWTH.max(past.published[2].saturating_sub(past.published[0]) / 100);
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
            growth(&Past { ready, published: [7, 7, 7 + published] }, &status)
        };
        assert_eq!(grown([10, 50, 90], 80, 95), Some(80));
        assert_eq!(grown([10, 90, 90], 80, 90), None, "one burst");
        assert_eq!(grown([10, 50, 90], 80, 0), None, "drained since");
        assert_eq!(grown([0, 500, 2000], 6_000_000, 2000), None, "keeps up");
        assert_eq!(grown([0, 1, 2], 2, 2), None, "too few");
    }
}
