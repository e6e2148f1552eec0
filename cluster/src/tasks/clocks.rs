//! The cluster's wall time, which is what the clocks of a majority of its nodes show. Every node
//! uses that time, so one wrong clock stamps no message. A node with a wrong clock gives up what it
//! leads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use lebre_broker::member::{WallTime, millis, system_time, uptime};
use lebre_engine::data::records::Name;
use lebre_engine::data::{Millis, Uptime};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::context::Context;
use crate::encoding;
use crate::health::skew::{Skew, TOLERANCE_MS};
use crate::net::Service;

const INTERVAL: Duration = Duration::from_millis(500);
/// A later answer says too little about when the clock was read.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// What a node says of the time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Answer {
    system: Millis,
    /// The last time that the node knew a majority to agree on, plus what has passed since.
    agreed: Option<Millis>,
}

impl Answer {
    fn of(context: &Context) -> Self {
        let wall = context.member.wall_time();
        Self { system: system_time(), agreed: wall.is_agreed.then_some(wall.time) }
    }

    /// What the peer would answer now, given that it answered between `least` and `most`
    /// milliseconds ago. Within that margin, its clock is taken to agree with this node's, which
    /// shows `own`.
    fn aged(self, least: Millis, most: Millis, own: Millis) -> Self {
        let age = |time: Millis| own.max(time.saturating_add(least)).min(time.saturating_add(most));
        Self { system: age(self.system), agreed: self.agreed.map(age) }
    }
}

/// The middle of a majority's clocks. While no majority agrees, the last time that one did runs on.
/// If none ever has, the earliest clock serves.
fn cluster_time(own: Answer, others: &[Answer], cluster_size: usize) -> WallTime {
    if cluster_size < 2 {
        return WallTime { time: own.system, is_agreed: false };
    }
    let mut clocks: Vec<_> = others.iter().chain([&own]).map(|answer| answer.system).collect();
    clocks.sort_unstable();
    let agreeing = (0..clocks.len()).map(|first| {
        let later = &clocks[first..];
        &later[..later.partition_point(|time| time - later[0] <= TOLERANCE_MS)]
    });
    let majority = agreeing.max_by_key(|set| set.len()).filter(|set| set.len() > cluster_size / 2);
    let earlier = own.agreed.or_else(|| others.iter().filter_map(|answer| answer.agreed).min());
    let agreed = majority.map(|set| set[(set.len() - 1) / 2]).or(earlier);
    WallTime { time: agreed.unwrap_or(clocks[0]), is_agreed: agreed.is_some() }
}

pub fn listen(context: &Arc<Context>) {
    let own = context.clone();
    context.mesh.serve(Service::Clock, move |_, _| {
        std::future::ready(encoding::encode(&(Answer::of(&own), uptime())))
    });
}

pub async fn run(context: Arc<Context>) {
    loop {
        compare(&context).await;
        sleep(INTERVAL).await;
    }
}

/// Asks the other nodes for the time, and has this one go by the result.
pub async fn compare(context: &Context) {
    let ask = async |node: Name| {
        let asked = Instant::now();
        let call = context.mesh.call(&node, Service::Clock, Bytes::new());
        let reply = timeout(ANSWER_TIMEOUT, call).await.ok()?.ok()?;
        let (answer, uptime): (Answer, Option<Uptime>) = encoding::decode(&reply).ok()?;
        Some((answer, uptime, asked, Instant::now()))
    };
    let peers = context.mesh.peers();
    let cluster_size = peers.len() + 1;
    let answers = join_all(peers.into_keys().map(ask)).await;

    let own = Answer::of(context);
    let mut aged = Vec::new();
    let mut uptimes = Vec::new();
    for (answer, uptime, asked, answered) in answers.into_iter().flatten() {
        let age = millis(answered.elapsed());
        aged.push(answer.aged(age, millis(asked.elapsed()) + 1, own.system));
        uptimes.extend(uptime.map(|uptime| uptime.later_by(age)));
    }
    let time = cluster_time(own, &aged, cluster_size);
    context.member.set_wall_time(time, uptimes);

    let skew = Skew::of(own.system, time);
    let before = std::mem::replace(&mut *context.skew.lock(), skew);
    if std::mem::discriminant(&before) != std::mem::discriminant(&skew) {
        context.heartbeat_changed.notify_one();
        if let Some(error) = skew.in_words() {
            tracing::warn!("this node's clock {error}");
        } else {
            tracing::info!("this node's clock is in step with the cluster again");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Millis = 1_000_000_000;
    const DAY: Millis = 86_400_000;

    fn time_of(clocks: &[(Millis, Option<Millis>)], cluster_size: usize) -> (Millis, bool) {
        let answers: Vec<_> =
            clocks.iter().map(|&(system, agreed)| Answer { system, agreed }).collect();
        let time = cluster_time(answers[0], &answers[1..], cluster_size);
        (time.time, time.is_agreed)
    }

    #[test]
    fn a_majority_outvotes_a_wrong_clock_and_an_earlier_agreement() {
        for wrong in [NOW - DAY, NOW + DAY] {
            let clocks = [(wrong, Some(wrong)), (NOW + 9, None), (NOW, None)];
            assert_eq!(time_of(&clocks, 3), (NOW, true));
        }
    }

    #[test]
    fn without_a_majority_the_last_agreed_time_runs_on_and_else_the_earliest_clock() {
        assert_eq!(time_of(&[(NOW, Some(NOW)), (NOW - DAY, None)], 3), (NOW, true));
        assert_eq!(time_of(&[(NOW - DAY, None), (NOW, Some(NOW))], 3), (NOW, true));
        assert_eq!(time_of(&[(NOW + DAY, None), (NOW, None)], 3), (NOW, false));
        assert_eq!(time_of(&[(NOW, None), (NOW, None), (NOW + DAY, None)], 5), (NOW, false));
    }

    #[test]
    fn a_node_alone_agrees_with_nobody() {
        assert_eq!(time_of(&[(NOW, Some(NOW - DAY))], 1), (NOW, false));
    }
}
