//! The commands of Redis that a cursor does not simply pass on.

use std::collections::BTreeSet;
use std::process::Command;

use lebre_conformance::{Run, wait_until};
use serde_json::{Value, json};

use super::redis::{Client, ask, assert_error};
use super::{Daemon, Fixture};

struct Service {
    gateway: Daemon,
    cursors: Vec<Daemon>,
    replicas: Vec<Daemon>,
    fixture: Fixture,
}

impl Service {
    fn of(count: usize) -> Self {
        let fixture = Fixture::new();
        let replicas: Vec<_> =
            (0..count).map(|_| fixture.redis(&["--enable-debug-command", "yes"])).collect();
        let cursors = replicas.iter().map(|replica| fixture.feed(replica).says("ready")).collect();
        Self { gateway: fixture.gateway("redis://", "20s"), cursors, replicas, fixture }
    }

    /// Waits until every replica has had all that was sent so far.
    fn settle(&self) {
        let mark = ask(&self.gateway, "INCR mark")[0].to_string();
        wait_until("all have it", || {
            self.replicas.iter().all(|replica| ask(replica, "GET mark")[0] == mark)
        });
    }

    /// Asserts that a new replica, which replays the log, replies as the others did.
    fn assert_in_step(mut self) {
        let late = self.fixture.redis(&[]);
        self.cursors.push(self.fixture.feed(&late).says("ready"));
        self.replicas.push(late);
        self.settle();
        ask(&self.gateway, "GET mark");
        assert!(!self.gateway.output().contains("diverge"));
    }
}

fn eval(server: &Daemon, script: &str, rest: &str) -> Value {
    ask(server, &format!("EVAL {} {rest}", script.replace(' ', "\t")))[0].clone()
}

#[test]
#[ignore = "make test-replicate"]
fn a_script_does_what_it_does_on_redis() {
    let service = Service::of(2);
    let gateway = &service.gateway;
    let reference = service.fixture.redis(&[]);
    for script in [
        "return {KEYS[1], ARGV[2], #ARGV, 1.5, true, false, {ok='fine'}}",
        "#!lua\nlocal n = 0 for i = 1, 3 do n = n + redis.call('incrby', KEYS[1], i) end return n",
        "redis.call('set', 'e', 1, 'EX', 'px', 'ex', 900) return redis.call('ttl', 'e')",
        "return {redis.call('setex', 'e', 50, 'v'), redis.call('expire', 'e', 70, 'GT'), redis.call('ttl', 'e')}",
        "redis.call('expireat', 'e', 4000000000) redis.call('rename', 'e', 'f') return redis.call('pexpiretime', 'f')",
        "return {redis.call('pexpire', 'f', -1), redis.call('get', 'f'), redis.call('pttl', 'f')}",
        "return {redis.pcall('set', 'e', 1, 'ex', 0).err, redis.pcall('lpop', KEYS[1]).err}",
        "return redis.error_reply('MINE ' .. cjson.encode({a = redis.sha1hex('')}))",
        "redis.call('xadd', 'x', 'MAXLEN', 5, '7-1', 'a', 1) return redis.call('xrange', 'x', '-', '+')",
    ] {
        assert_eq!(
            eval(gateway, script, "1 k a b"),
            eval(&reference, script, "1 k a b"),
            "{script}"
        );
    }
    let hash = ask(gateway, "SCRIPT LOAD return\t7")[0].as_str().unwrap().to_owned();
    let by_hash =
        format!("EVALSHA {hash} 0; SCRIPT EXISTS {hash} 00; SCRIPT FLUSH; EVALSHA {hash} 0");
    ask(&reference, "SCRIPT LOAD return\t7");
    assert_eq!(ask(gateway, &by_hash), ask(&reference, &by_hash));
    drop(reference);

    let members: Vec<_> = (0..600).map(|number| format!("m{number} v{number}")).collect();
    ask(
        gateway,
        &format!(
            "SADD s {0}; HSET h {0}; XADD x * a 1; XADD x MAXLEN ~ 1 * a 2; TIME",
            members.join(" ")
        ),
    );
    let firsts = "return {redis.call('smembers', 's')[1], redis.call('hvals', 'h')[2], redis.call('hscan', 'h', 0)[2][3], redis.call('xlen', 'x')}";
    assert_eq!(eval(gateway, firsts, "0"), json!(["m0", "v1", "m1", 1]));
    for (script, words) in [
        ("return redis.call('spop', 's')", "SPOP cannot be replicated"),
        ("return redis.call('select', 15)", "SELECT cannot be replicated"),
        ("return math.random()", "math.random cannot be replicated"),
        ("return _G.redis.call('spop', 's')", "_G"),
        ("while true do pcall(function() repeat until false end) end", "the script is stopped"),
        ("local function f() return f() end f()", "the script is stopped"),
        ("return (", "Error compiling"),
        ("while true do redis.call('exists', 'k') end", "the script is stopped"),
        ("redis.call = nil return redis.call('spop', 's')", "nil value"),
        ("cjson.encode_number_precision(3)", "nil value"),
        ("for key in pairs({[{}] = 1}) do end", "the order of a table"),
        ("return redis.call('xadd', 'x', 'maxlen', '=', '~', 5, '*', 'f', 'v')", "not an integer"),
    ] {
        assert_error(&eval(gateway, script, "0"), words);
    }
    eval(gateway, "redis.call('set', 'brief', redis.call('time')[2], 'px', 50)", "0");
    assert_eq!(eval(gateway, "return tostring(coroutine.create(function() end))", "0"), "thread");
    assert!(
        eval(gateway, "return {ok = string.rep('x', 70000)}", "0")
            .as_str()
            .unwrap()
            .starts_with("xx")
    );
    assert_eq!(ask(gateway, "XTRIM x MAXLEN ~ 0 LIMIT 5")[0], 1);
    ask(gateway, "SET odd 5 EX px EX 1");
    wait_until("they expire", || ask(gateway, "EXISTS brief odd")[0] == 0);
    service.assert_in_step();
}

#[test]
#[ignore = "make test-replicate"]
fn a_transaction_runs_only_if_its_watched_keys_are_unchanged() {
    let mut service = Service::of(1);
    let mut client = Client::connect(&service.gateway.address).unwrap();
    for (meanwhile, runs) in [
        ("GET k; SET other k; WATCH k", true),
        ("SET k 2; SET k 1", false),
        ("SET k 2; WATCH k", false),
        ("MSET other 1 k 1", false),
        ("EVAL redis.call('del','k') 0", false),
        ("FLUSHDB", false),
        ("FLUSHALL", false),
    ] {
        assert_eq!(client.try_all("SET k 1; WATCH absent k").unwrap(), json!(["OK", "OK"]));
        service.cursors[0].kill();
        service.cursors[0].restart();
        ask(&service.gateway, meanwhile);
        let replies = client.try_all("MULTI; SET k 9; EXEC; GET k").unwrap();
        assert_eq!((replies[2] == json!(["OK"]), replies[3] == "9"), (runs, runs), "{meanwhile}");
    }
    client.try_all("SET k 1 PX 200; WATCH k").unwrap();
    wait_until("the key expires", || ask(&service.gateway, "EXISTS k")[0] == 0);
    assert_eq!(client.try_all("MULTI; INCR k; EXEC").unwrap()[2], "*-1");
    let forgotten = "WATCH k; SET k 1; UNWATCH; MULTI; INCR k; EXEC; WATCH k; MULTI; INCR k; EXEC";
    let replies = client.try_all(forgotten).unwrap();
    assert_eq!((&replies[5], &replies[9]), (&json!([2]), &json!([3])));
    service.assert_in_step();
}

#[test]
#[ignore = "make test-replicate"]
fn a_scan_gives_each_key_once_and_a_blocking_pop_waits() {
    let service = Service::of(2);
    let gateway = &service.gateway;
    let keys: BTreeSet<_> = (0..1000).map(|n| format!("k{n}{}", "x".repeat(10_000))).collect();
    ask(gateway, &keys.iter().map(|key| format!("SET {key} 1")).collect::<Vec<_>>().join("; "));
    let mut cursor = "0".to_owned();
    let mut found = Vec::new();
    let mut pages = 0;
    while pages == 0 || cursor != "0" {
        let page = &ask(gateway, &format!("SCAN {cursor} MATCH k* COUNT 10; SET new{pages} 1"))[0];
        found
            .extend(page[1].as_array().unwrap().iter().map(|key| key.as_str().unwrap().to_owned()));
        cursor = page[0].as_str().unwrap().into();
        pages += 1;
    }
    found.sort();
    assert!(pages == 3 && found.iter().eq(&keys));
    let replies = ask(gateway, "HSET h a 1; HSCAN h 0; SCAN x; SSCAN h 0; BLPOP l 0.1");
    assert_eq!((&replies[1], &replies[4]), (&json!(["0", ["a", "1"]]), &json!("*-1")));
    let members: Vec<_> = (0..200).map(|number| format!("{number} m{number}")).collect();
    ask(
        gateway,
        &format!(
            "ZADD z {} 1e17 big -0 zero; ZREMRANGEBYSCORE z 1 200; ZREM z m0",
            members.join(" ")
        ),
    );
    // That changes how this replica stores the set, as a restart does.
    service.settle();
    assert_eq!(ask(&service.replicas[0], "DEBUG RELOAD")[0], "OK");
    let scores = ask(
        gateway,
        "ZSCAN z 0; ZRANGE z 0 -1 WITHSCORES; ZSCORE z zero; EVAL return\tredis.call('zscan','z',0) 0",
    );
    assert_eq!(scores[0][1], json!(["big", "100000000000000000", "zero", "0"]));
    for (call, expected) in [
        ("'zscore','z','zero'", json!("0")),
        ("'zmscore','z','none','zero'", json!([null, "0"])),
        ("'zrange','z',0,0,'withscores'", json!(["zero", "0"])),
        ("'zmpop',1,'z','min'", json!(["z", [["zero", "0"]]])),
        ("'zadd','z',0,'-0'", json!(1)),
        ("'zpopmin','z'", json!(["-0", "0"])),
    ] {
        assert_eq!(ask(gateway, &format!("EVAL return\tredis.call({call}) 0"))[0], expected);
    }
    assert_error(&replies[2], "invalid cursor");
    assert_error(&replies[3], "WRONGTYPE");

    std::thread::scope(|scope| {
        let address = &gateway.address;
        let waiter =
            scope.spawn(move || Client::connect(address)?.try_all("SET asked 1; BLPOP l 0"));
        wait_until("it has asked", || ask(gateway, "EXISTS asked")[0] == 1);
        ask(gateway, "RPUSH l a");
        assert_eq!(waiter.join().unwrap().unwrap()[1], json!(["l", "a"]));
    });
    service.assert_in_step();
}

#[test]
#[ignore = "make test-replicate"]
fn a_replica_that_differs_is_outvoted_or_else_nobody_guesses() {
    let mut service = Service::of(2);
    ask(&service.gateway, "SET k right");
    service.settle();
    ask(&service.replicas[0], "SET k wrong");
    ask(&service.gateway, "GET k");
    wait_until("the gateway reports the divergence", || {
        service.gateway.output().contains("replicas diverge")
    });
    let replies = ask(&service.gateway, "GET k; INCR n");
    assert_error(&replies[0], "DIVERGED");
    assert_eq!(replies[1], 1);

    let third = service.fixture.redis(&[]);
    let _third = service.fixture.feed(&third);
    service.cursors.remove(0).halts("outvoted");
    let other_gateway = service.fixture.gateway("redis://", "20s");
    for gateway in [&service.gateway, &other_gateway] {
        (0..100).for_each(|_| assert_eq!(ask(gateway, "GET k")[0], "right"));
    }
    service.fixture.feed(&service.replicas[0]).halts("outvoted");
    ask(&service.replicas[0], "FLUSHALL");
    let _rebuilt = service.fixture.feed(&service.replicas[0]).says("ready");
    assert_eq!(ask(&service.replicas[0], "GET k")[0], "right");
}

#[test]
#[ignore = "make test-replicate"]
fn libraries_work_as_people_use_them() {
    let service = Service::of(2);
    let mut python = Command::new(std::env::var("LEBRE_PYTHON").unwrap());
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/process/replicate/libraries.py"));
    Run::of(python.arg(format!("redis://{}", service.gateway.address))).says("all work");
    service.assert_in_step();
}
