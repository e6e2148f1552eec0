//! lebre's half of `scripts/bench-flow`: three peers and a publisher, with tasks that do nothing.
//!
//!     bench URL chain|fork-join INSTANCES_AT_ONCE SECONDS

use std::fmt::Write;
use std::time::{Duration, Instant};

use lebre_workflow::{Broker, Client, Outcome, Peer, Process, Service, Start};
use serde_json::Value;

/// As in `lebre flow peer`.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const TASKS: usize = 10;

type Failure = Box<dyn std::error::Error + Send + Sync>;

fn process(shape: &str) -> Result<Process, Failure> {
    let names: Vec<_> = (0..TASKS).map(|index| format!("t{index}")).collect();
    let is_chain = shape == "chain";
    let mut text = format!("name = 'bench'\nstart = {:?}\n", if is_chain { "t0" } else { "fork" });
    if !is_chain {
        writeln!(text, "forks.fork.next = {names:?}\njoins.join.next = 'end'")?;
    }
    for (index, name) in names.iter().enumerate() {
        let next = if is_chain { names.get(index + 1).map_or("end", |next| next) } else { "join" };
        writeln!(text, "tasks.{name} = {{ service = 'nothing', next = '{next}' }}")?;
    }
    Ok(Process::from_toml(&text)?)
}

/// Runs one instance after another, and gives how long each took.
async fn repeat(
    client: Client,
    process: Process,
    until: Instant,
) -> Result<Vec<Duration>, Failure> {
    let mut times = Vec::new();
    while Instant::now() < until {
        let began = Instant::now();
        let ending = client.start(&process, Start::default()).await?.ending().await?;
        if ending.outcome != Outcome::Completed
            || ending.result.as_object().is_none_or(|outputs| outputs.len() != TASKS)
        {
            return Err(format!("{ending:?}").into());
        }
        times.push(began.elapsed());
    }
    Ok(times)
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let [_, url, shape, at_once, seconds] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("four arguments are needed".into());
    };
    let (broker, process): (Broker, _) = (url.parse()?, process(shape)?);
    let mut peers = Vec::new();
    for name in ["a", "b", "c"] {
        let nothing = Service::function("nothing", async |_| Ok(Value::Null));
        peers.push(
            Peer::new(name).concurrency(1000.try_into()?).offer(nothing).start(&broker).await?,
        );
    }
    let client = Client::new(broker);
    let mut times = Vec::new();
    let mut elapsed = Duration::ZERO;
    // The first round warms up.
    for seconds in [2, seconds.parse()?] {
        let began = Instant::now();
        let loops = (0..at_once.parse()?).map(|_: usize| {
            repeat(client.clone(), process.clone(), began + Duration::from_secs(seconds))
        });
        let all = loops.collect::<tokio::task::JoinSet<_>>().join_all().await;
        times = all.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
        elapsed = began.elapsed();
    }
    times.sort_unstable();
    let millis = |percent: usize| times[(times.len() - 1) * percent / 100].as_secs_f64() * 1000.0;
    println!(
        "{:.0} {:.1} {:.1}",
        f64::from(u32::try_from(times.len() * TASKS)?) / elapsed.as_secs_f64(),
        millis(50),
        millis(99)
    );
    Ok(())
}
