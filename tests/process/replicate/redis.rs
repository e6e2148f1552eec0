use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use lebre_conformance::{Proxy, Run, TIMEOUT, wait_until};
use serde_json::{Value, json};

use super::{Daemon, Fixture};

pub struct Client(BufReader<TcpStream>);

impl Client {
    pub fn connect(address: &str) -> io::Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_read_timeout(Some(TIMEOUT)).map(|()| Self(BufReader::new(socket)))
    }

    /// Reads one reply. An error keeps its leading `-`.
    fn read(&mut self) -> io::Result<Value> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        let (mark, rest) =
            line.trim_end().split_at_checked(1).ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(match (mark, rest.parse::<usize>()) {
            ("*", Ok(count)) => (0..count).map(|_| self.read()).collect::<Result<_, _>>()?,
            ("%" | "~", Ok(count)) => {
                json!({ mark: (0..count * if mark == "%" { 2 } else { 1 }).map(|_| self.read()).collect::<Result<Value, _>>()? })
            }
            ("$", Ok(length)) => {
                let mut bytes = vec![0; length + 2];
                self.0.read_exact(&mut bytes)?;
                String::from_utf8_lossy(&bytes[..length]).into()
            }
            ("$", _) => Value::Null,
            (":", _) => rest.parse::<i64>().unwrap().into(),
            _ => line.trim_end().trim_start_matches('+').into(),
        })
    }

    /// Sends commands with semicolons between in one write, and gives their replies.
    pub fn try_all(&mut self, commands: &str) -> io::Result<Value> {
        let mut bytes = Vec::new();
        for words in commands.split("; ").map(|command| command.split(' ')) {
            write!(bytes, "*{}\r\n", words.clone().count())?;
            words
                .into_iter()
                .try_for_each(|word| write!(bytes, "${}\r\n{word}\r\n", word.len()))?;
        }
        self.0.get_mut().write_all(&bytes)?;
        commands.split("; ").map(|_| self.read()).collect()
    }
}

pub fn ask(server: &Daemon, commands: &str) -> Value {
    Client::connect(&server.address).unwrap().try_all(commands).unwrap()
}

#[track_caller]
pub fn assert_error(reply: &Value, words: &str) {
    assert!(
        reply.as_str().is_some_and(|text| text.starts_with('-') && text.contains(words)),
        "{reply}"
    );
}

impl Fixture {
    pub(super) fn feed(&self, replica: &Daemon) -> Daemon {
        self.cursor("redis://", &replica.address, &[])
    }
}

#[test]
fn what_cannot_be_replicated_or_answered_gets_a_clear_error() {
    let fixture = Fixture::new();
    let gateway = fixture.gateway("redis://:s3cret@", "300ms");
    assert_error(&ask(&gateway, "GET k")[0], "NOAUTH");
    assert_error(&ask(&gateway, "AUTH wrong; GET k")[1], "NOAUTH");
    let large = format!("SET k {}", "x".repeat(5 << 20));
    let mut client = Client::connect(&gateway.address).unwrap();
    assert_eq!(client.try_all("HELLO 2 AUTH default s3cret").unwrap()[0][5], 2);
    for (command, words) in [
        ("WAIT 1 0", "WAIT cannot be replicated: it is about one server"),
        ("subscribe news", "subscribers"),
        ("SPOP k", "random"),
        ("XREADGROUP GROUP g c STREAMS k >", "clock"),
        ("COPY k lebre:position db 15", "out of range"),
        ("FCALL x 0", "use EVAL"),
        ("SET k v px\0 5", "NUL"),
        ("HELLO 4", "NOPROTO"),
        ("ZREMRANGEBYLEX k - +", "chance"),
        ("SELECT 15", "out of range"),
        ("x\r\n+OK", "X  +OK cannot be replicated"),
        (&large, "may have 4096 KiB"),
        ("INCR k", "TIMEOUT no replica replied in time; the request may still be applied"),
    ] {
        assert_error(&client.try_all(command).unwrap()[0], words);
    }
    assert_error(&client.try_all("MULTI; INCR k; SPOP k; EXEC").unwrap()[3], "EXECABORT");
    let length = || fixture.api().read("queues/%2F/replicate.redis.s")["messages"].clone();
    let before = length();
    assert_eq!(client.try_all("PING; ECHO a").unwrap(), json!(["PONG", "a"]));
    assert_eq!(length(), before);
    fixture.broker.as_ref().unwrap().terminate();
    let _gateway = gateway.says("trying again");
    assert_error(&client.try_all("INCR k").unwrap()[0], "is not applied");
    Run::of(&mut fixture.replicate("gateway", "redis://0.0.0.0:0", &[]))
        .fails(1, "needs a password");
}

#[test]
#[ignore = "make test-replicate"]
fn it_answers_as_redis_does() {
    let fixture = Fixture::new();
    let [reference, a, b] =
        [&[][..], &[], &["--requirepass", "p"]].map(|options| fixture.redis(options));
    let _cursors = [fixture.feed(&a), fixture.cursor("redis://:p@", &b.address, &[])];
    let gateway = fixture.gateway("redis://", "20s");
    let members: Vec<_> = (0..600).map(|number| format!("m{number} v{number}")).collect();
    let members = members.join(" ");
    let long = "x".repeat(3 << 20);
    for commands in [
        "PING; SET k ex; GET k; GET absent; INCR k; GET; RPUSH l a b; LRANGE l 0 -1; TTL k",
        "SELECT 3; SET k 1; INCR k; SELECT 0; GET k; DBSIZE",
        "MULTI; INCR n; LPOP k; INCR n; EXEC; MULTI; EXEC; MULTI; INCR n; DISCARD; GET n",
        &format!("SET long {long}; GET long; GET long; GET long; APPEND long y"),
        &vec!["INCR many"; 2000].join("; "),
        "SET e 1 nx Ex 1000; TTL e; SETEX f 0 1; SET f 1 PX x; EXPIRE e 9 GT; EXPIRE absent 9; EXPIRE e",
        "EXPIREAT e 4000000000; PEXPIRETIME e; RENAME e g; EXPIRETIME g; SET g 2 KEEPTTL; PERSIST g; PTTL g",
        "MULTI; PSETEX e 90000 1; TTL e; GETEX e EXAT 4000000000; EXPIRE e -1; GET e; SET e 1 PXAT 5; GET e; EXEC",
        "SET q 1 EX 10 PX 10; SET q 1 EX +5; SET q 1 EX 5 EX 900; TTL q; EXPIRE q 007; SET q 1 EX; SET q 5 EX px EX 200; TTL q",
        "FLUSHALL; DBSIZE; INCR n",
        &format!("SADD s {members}; HSET h {members}"),
    ] {
        assert!(ask(&gateway, commands) == ask(&reference, commands), "{commands:.100}");
    }
    let newer = "HELLO 3; HSET one a 1; HGETALL one; ZINCRBY z 1.5 a; MULTI; GET absent; SADD few 1; SMEMBERS few; EXEC; DEL one z few";
    let [found, expected] =
        [&gateway, &reference].map(|server| ask(server, newer).as_array().unwrap()[1..].to_vec());
    assert_eq!((&found[1], &found), (&json!({"%": ["a", "1"]}), &expected));
    ask(&gateway, "HELLO 3; SMEMBERS s; HGETALL h");
    // More than the sockets hold either way, and all sent before any reply is read.
    let swaps = vec![format!("GETSET w {}", "x".repeat(20_000)); 1500].join("; ");
    assert_eq!(ask(&gateway, &swaps).as_array().unwrap().len(), 1500);
    let replies = ask(&gateway, "MULTI; INCR n; GET; EXEC; GET n; SMEMBERS s; HGETALL h; KEYS *");
    assert_error(&replies[3], "EXECABORT");
    assert_eq!(replies[4], "1");
    let replies = ask(&gateway, &format!("SET long {long}; MGET long long long; INCR n"));
    assert_error(&replies[1], "is applied, but its reply is larger");
    assert_eq!(replies[2], 2);
    let replies = ask(&gateway, &format!("EXPIRE n 10 {long}; PING"));
    assert_error(&replies[0], "Unsupported option");
    assert_eq!(replies[1], "PONG");

    // Sets came in each replica's own order, and that is no divergence.
    wait_until("both have all", || {
        ask(&a, "GET n")[0] == "2" && ask(&b, "AUTH p; GET n")[1] == "2"
    });
    ask(&b, "AUTH p; SET n 7");
    ask(&gateway, "DBSIZE; GET n");
    let reports = "queues/%2F/replicate.redis.s.divergences/messages";
    let _gateway = gateway.says("replicas diverge");
    wait_until("it is reported", || fixture.api().read(reports)["items"] != json!([]));
    let report: Value =
        serde_json::from_str(fixture.api().read(reports)["items"][0]["payload"].as_str().unwrap())
            .unwrap();
    assert_eq!(report["request"], 1);
}

#[test]
#[ignore = "make test-replicate"]
fn two_cursors_on_one_replica_apply_nothing_twice_and_a_full_one_skips_nothing() {
    let fixture = Fixture::new();
    let replica = fixture.redis(&[]);
    let gateway = fixture.gateway("redis://", "1s");
    let [first, second] =
        [(); 2].map(|()| fixture.feed(&replica)).map(|cursor| cursor.says("ready"));
    let mut client = Client::connect(&gateway.address).unwrap();
    (0..300).for_each(|_| drop(client.try_all("INCR n").unwrap()));
    let has = |count: &str| wait_until("all is applied", || ask(&gateway, "GET n")[0] == count);
    has("300");
    wait_until("a cursor notices the other", || {
        (first.output() + &second.output()).contains("changed its position")
    });
    drop(second);

    ask(&replica, "CONFIG SET maxmemory 1");
    assert_error(&client.try_all("INCR n").unwrap()[0], "may still be applied");
    let _first = first.says("maxmemory is raised");
    ask(&replica, "CONFIG SET maxmemory 0");
    has("301");
}

#[test]
#[ignore = "make test-replicate"]
fn a_replica_that_gets_its_first_entry_while_it_is_examined_is_not_refused() {
    let fixture = Fixture::new();
    let replica = fixture.redis(&[]);
    for replies_before in 0..5 {
        ask(&replica, "FLUSHALL");
        let mut other_cursor = Client::connect(&replica.address).unwrap();
        let mut replies = 0;
        let proxy = Proxy::to(&replica.address).with_rewrite(move |from, to| {
            if replies == replies_before {
                let entry =
                    "MULTI; INCR n; SELECT 15; SET lebre:position 2.0.680c6ccc89073a51; EXEC";
                other_cursor.try_all(entry).unwrap();
            }
            replies += 1;
            to.append(from);
        });
        let url = format!("redis://{}", proxy.address());
        Run::of(&mut fixture.replicate("position", &url, &[])).says("0");
        assert_eq!(ask(&replica, "GET n")[0], "1");
    }
}

#[test]
#[ignore = "make test-replicate"]
fn a_replica_that_the_log_cannot_make_right_is_refused() {
    let fixture = Fixture::new();
    let [good, late] = ["good.rdb", "late.rdb"].map(|file| fixture.redis(&["--dbfilename", file]));
    let gateway = fixture.gateway("redis://", "20s");
    ask(&good, "SET seed 1");
    fixture.feed(&good).halts("it has data, and no position");
    let seed = |replica: &Daemon| {
        Run::of(&mut fixture.replicate("seed", &format!("redis://{}", replica.address), &[]))
    };
    let position = seed(&good).says(".0.").stdout;
    let cursor = fixture.feed(&good).says("ready");
    fixture
        .feed(&fixture.redis(&["--maxmemory", "9mb", "--maxmemory-policy", "allkeys-lru"]))
        .halts("evict");

    assert_eq!(ask(&gateway, "GET seed")[0], "1");
    fixture.feed(&late).halts("began with data that is not in the log");
    let twin = fixture.redis(&[]);
    ask(&twin, "SET seed 1 EX 100");
    seed(&twin).fails(1, "would expire by its own clock");
    ask(&twin, "PERSIST seed");
    seed(&twin).says(&position);
    seed(&good).fails(1, "has gone on since");

    fixture.api().write(
        "policies/%2F/p",
        &json!({"pattern": "^replicate.redis.s$", "definition": {"max-length-bytes": 300_000}}),
    );
    for _ in 0..10 {
        assert_eq!(ask(&gateway, &format!("INCR seed; SET k {}", "x".repeat(70_000)))[1], "OK");
    }
    fixture.feed(&twin).halts("and the log now begins at");
    seed(&late).fails(3, "has had requests");
    assert_eq!(ask(&late, "DBSIZE")[0], 0);

    ask(&good, "SAVE");
    ask(&gateway, "INCR seed");
    let copy = fixture.redis(&["--dbfilename", "good.rdb"]);
    drop((fixture.feed(&copy).says("ready"), gateway));
    assert_eq!(ask(&copy, "GET seed")[0], "12");

    fixture.api().remove("policies/%2F/p");
    fixture.api().remove("queues/%2F/replicate.redis.s");
    cursor.halts("is not in this log");
    seed(&good).says(".0.");
    let _cursor = fixture.feed(&good).says("ready");
    let gateway = fixture.gateway("redis://", "20s");
    // The new log grows past the other's offset in the old one.
    (0..40).for_each(|_| drop(ask(&gateway, "DBSIZE")));
    seed(&copy).says(".0.");
}

#[test]
#[ignore = "make test-replicate"]
fn keys_expire_at_the_same_place_in_the_log_on_a_replica_that_comes_later() {
    let fixture = Fixture::new();
    let early = fixture.redis(&[]);
    let gateway = fixture.gateway("redis://", "20s");
    let _cursor = fixture.feed(&early);
    let many: Vec<_> = (0..2500).map(|number| format!("PSETEX many{number} 500 x")).collect();
    ask(&gateway, &many.join("; "));
    let moved =
        "PSETEX a 500 x; RENAME a b; COPY b c DB 2; MOVE b 1; PSETEX kept 500 x; PERSIST kept";
    ask(&gateway, &format!("MULTI; {moved}; SET n 100 PX 500; EXEC"));
    let mut count = 0;
    wait_until("the key expires, and is counted anew", || {
        count += 1;
        ask(&gateway, "INCR n; INCR all")[0] == 1
    });
    let look = "GET n; TTL n; GET all; DBSIZE; SELECT 1; DBSIZE; SELECT 2; DBSIZE";
    let expected = json!(["1", -1, count.to_string(), 3, "OK", 0, "OK", 0]);
    assert_eq!(ask(&gateway, look), expected);

    let late = fixture.redis(&[]);
    let _late = fixture.feed(&late).says("ready");
    assert_eq!(ask(&late, look), expected);
    ask(&gateway, "DBSIZE");
    assert!(!gateway.output().contains("diverge"));
}
