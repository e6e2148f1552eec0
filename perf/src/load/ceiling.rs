//! What a workload's bytes cost with no broker: through a thread that only copies them from one
//! socket to another, or, if they are confirmed, through appending and syncing them.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::statfs::{TMPFS_MAGIC, statfs};

use super::body::Bodies;
use super::latency::Times;
use super::ring::Ring;
use super::{Outcome, Schedule, Workload};
use crate::error::{Error, Result};

/// Appending for as long as a long run lasts would fill the disk.
const MAX_DURATION: Duration = Duration::from_secs(4);
const BUFFER_BYTES: usize = 256 * 1024;
const FRAME_MAX_BYTES: usize = 128 * 1024;
/// A name as long as that of a real run's exchange.
const EXCHANGE: &str = "perf-00000000";
/// The nodes of a mirrored workload, which share the disk.
const REPLICAS: usize = 3;

/// `folder` must be on the broker's disk. A workload that sets its own rate has no ceiling.
pub fn measure(workload: &Workload, duration: Duration, folder: &Path) -> Result<Option<Outcome>> {
    refuse_memory_disk(folder)?;
    let duration = duration.min(MAX_DURATION);
    let ring = Ring::new(workload, &Bodies::new(workload), EXCHANGE, 0, FRAME_MAX_BYTES);
    let outcome = match (workload.confirm_window, workload.schedule) {
        (_, Schedule::Paced { .. }) => return Ok(None),
        (Some(window), _) => {
            let files = if workload.remote_consumer { REPLICAS } else { 1 };
            let in_flight = window * u64::from(workload.publishers);
            append(ring, in_flight, workload.copies(), files, folder, duration)
        }
        (None, Schedule::OneAtATime) => relayed(1, |out, back| echo(ring, out, back, duration)),
        (None, _) => relayed(workload.copies(), |out, back| {
            stream(ring, workload.per_write(), out, back, duration)
        }),
    };
    outcome.map(Some).map_err(Error::Ceiling)
}

pub fn refuse_memory_disk(folder: &Path) -> Result<()> {
    let complain = |what| Err(Error::Folder { folder: folder.to_owned(), what });
    match statfs(folder) {
        Ok(disk) if disk.filesystem_type() != TMPFS_MAGIC => Ok(()),
        Ok(_) => complain("it is in memory, where a sync costs nothing"),
        Err(cause) => complain(cause.desc()),
    }
}

fn append(
    mut ring: Ring,
    window: u64,
    copies: u64,
    files: usize,
    folder: &Path,
    duration: Duration,
) -> io::Result<Outcome> {
    // One file for all the replicas, so that they share a sync as well as they ever could.
    let mut file = tempfile::tempfile_in(folder)?;
    let started = Instant::now();
    let mut published = 0;
    while published == 0 || started.elapsed() < duration {
        let due = published + window;
        while published < due {
            let (frames, count) = ring.take(due - published);
            (0..files).try_for_each(|_| file.write_all(frames))?;
            published += count;
        }
        file.sync_data()?;
    }
    Ok(Outcome {
        published,
        // A broker need store a message only once, however many queues it reaches.
        delivered: published * copies,
        elapsed: started.elapsed(),
        ..Outcome::default()
    })
}

/// Gives `client` a socket whose bytes come back on another, each `copies` times.
fn relayed(
    copies: u64,
    client: impl FnOnce(TcpStream, TcpStream) -> io::Result<Outcome>,
) -> io::Result<Outcome> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let pair = || -> io::Result<_> {
        let pair = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0);
        pair.0.set_nodelay(true).map(|()| pair)
    };
    let (out, mut source) = pair()?;
    let (mut sink, back) = pair()?;
    // The thread ends with the client's sockets, and the client notices if the thread fails.
    thread::spawn(move || -> io::Result<()> {
        let mut buffer = vec![0; BUFFER_BYTES];
        while let len @ 1.. = source.read(&mut buffer)? {
            (0..copies).try_for_each(|_| sink.write_all(&buffer[..len]))?;
        }
        Ok(())
    });
    client(out, back)
}

fn stream(
    mut ring: Ring,
    per_write: u64,
    mut out: TcpStream,
    mut back: TcpStream,
    duration: Duration,
) -> io::Result<Outcome> {
    let started = Instant::now();
    let reader = thread::spawn(move || -> io::Result<u128> {
        let mut buffer = vec![0; BUFFER_BYTES];
        let mut received = 0;
        while let len @ 1.. = back.read(&mut buffer)? {
            received += len as u128;
        }
        Ok(received)
    });
    let mut published = 0;
    let mut sent = 0;
    while published == 0 || started.elapsed() < duration {
        let (frames, count) = ring.take(per_write);
        out.write_all(frames)?;
        published += count;
        sent += frames.len() as u128;
    }
    out.shutdown(Shutdown::Write)?;
    let received = reader.join().expect("reading does not panic")?;
    let delivered = (u128::from(published) * received / sent).try_into().unwrap_or(u64::MAX);
    let elapsed = started.elapsed();
    Ok(Outcome { published, delivered, elapsed, ..Outcome::default() })
}

fn echo(
    mut ring: Ring,
    mut out: TcpStream,
    mut back: TcpStream,
    duration: Duration,
) -> io::Result<Outcome> {
    let started = Instant::now();
    let mut published = 0;
    let mut times = Times::new();
    let mut buffer = vec![0; BUFFER_BYTES];
    while published == 0 || started.elapsed() < duration {
        let (frames, _) = ring.take(1);
        let sent = Instant::now();
        out.write_all(frames)?;
        back.read_exact(&mut buffer[..frames.len()])?;
        times.record(sent.elapsed());
        published += 1;
    }
    let elapsed = started.elapsed();
    let latency = Some(times.latency());
    Ok(Outcome { published, delivered: published, elapsed, latency, ..Outcome::default() })
}
