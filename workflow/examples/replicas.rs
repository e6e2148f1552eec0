//! How long an instance takes if its task goes to one, two or three executors that lose their
//! connections at random.
//!
//!     replicas [INSTANCES [SEED]]

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use lebre_broker::Embedded;
use lebre_conformance::{NetworkFault, Proxy};
use lebre_workflow::{Broker, Client, Outcome, Peer, Process, Service, Start};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::task::JoinSet;
use tokio::time::sleep;

const WORK: Duration = Duration::from_millis(500);
const MEAN_CONNECTED: Duration = Duration::from_secs(2);
const MEAN_CUT_OFF: Duration = Duration::from_secs(2);
/// Between starts. It is long beside an outage, so that instances seldom share one.
const MEAN_GAP: Duration = Duration::from_secs(2);

type Failure = Box<dyn std::error::Error + Send + Sync>;

fn exponential(rng: &mut StdRng, mean: Duration) -> Duration {
    mean.mul_f64(-(1.0 - rng.random::<f64>()).ln())
}

async fn flicker(link: Proxy, mut rng: StdRng) {
    loop {
        sleep(exponential(&mut rng, MEAN_CONNECTED)).await;
        link.fail(NetworkFault::Close);
        sleep(exponential(&mut rng, MEAN_CUT_OFF)).await;
        link.heal();
    }
}

/// Gives a row of the table. With one seed, the outages and the starts are the same in each.
async fn measure(
    (executors, replicas): (usize, usize),
    instances: u32,
    seed: u64,
) -> Result<String, Failure> {
    let embedded = Embedded::start()?;
    let folder = tempfile::tempdir()?;
    let url = embedded.url();
    let calls = Arc::new(AtomicU32::new(0));
    let broker: Broker = url.parse()?;
    let mut peers = vec![Peer::new("host").start(&broker).await?];
    let mut links = Vec::new();
    for name in &["a", "b", "c"][..executors] {
        let address = embedded.address().to_string();
        let link = Proxy::to(&address);
        let calls = calls.clone();
        let service = Service::function("inspect", move |_| {
            calls.fetch_add(1, Relaxed);
            async {
                sleep(WORK).await;
                Ok(serde_json::Value::Null)
            }
        });
        let peer = Peer::new(name).concurrency(100.try_into()?).store(folder.path().join(name));
        let through = url.replace(&address, link.address()).parse()?;
        peers.push(peer.offer(service.role("inspector")).start(&through).await?);
        links.push(link);
    }
    let process = Process::from_toml(&format!(
        "name = 'bench'\nstart = 'inspect'\ntasks.inspect = {{ role = 'inspector', disconnectable = true, replicas = {replicas} }}"
    ))?;
    let mut rng = StdRng::seed_from_u64(seed);
    let own: [_; 3] = std::array::from_fn(|_| StdRng::from_rng(&mut rng));
    let _outages: JoinSet<_> =
        links.into_iter().zip(own).map(|(link, rng)| flicker(link, rng)).collect();
    let client = Client::new(broker);
    let mut running = JoinSet::<Result<_, Failure>>::new();
    for started in 1..=instances {
        sleep(exponential(&mut rng, MEAN_GAP)).await;
        let client = client.clone();
        let process = process.clone();
        let began = Instant::now();
        running.spawn(async move {
            match client.start(&process, Start::default()).await?.ending().await? {
                ending if ending.outcome == Outcome::Completed => Ok(began.elapsed()),
                ending => Err(ending.reason.into()),
            }
        });
        if executors == 1 && started % 20 == 0 {
            eprintln!("{started} of {instances} have started");
        }
    }
    let mut times = running.join_all().await.into_iter().collect::<Result<Vec<_>, _>>()?;
    times.sort_unstable();
    let mean = times.iter().sum::<Duration>() / instances;
    let [p50, p90, p99] =
        [50, 90, 99].map(|percentile| times[(times.len() - 1) * percentile / 100]);
    let seconds = [mean, p50, p90, p99].map(|time| format!("{:.2}", time.as_secs_f64())).join(" ");
    Ok(format!(
        "{executors} {replicas} {seconds} {:.2}",
        f64::from(calls.load(Relaxed)) / f64::from(instances)
    ))
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let argument =
        |place| std::env::args().nth(place).map(|argument| argument.parse::<u32>()).transpose();
    let instances = argument(1)?.unwrap_or(200).max(1);
    let seed = argument(2)?.unwrap_or(1).into();
    // They mostly sleep, so they run side by side, each on its own broker.
    let rows =
        [(1, 1), (2, 2), (3, 3), (3, 1), (3, 2)].map(|setting| measure(setting, instances, seed));
    let rows = futures_util::future::try_join_all(rows).await?;
    println!("executors replicas mean_s p50_s p90_s p99_s calls_per_instance\n{}", rows.join("\n"));
    Ok(())
}
