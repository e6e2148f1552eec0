//! Which commands give the same data and the same reply on every replica. Any other is refused.

use std::collections::HashMap;
use std::sync::LazyLock;

use bytes::Bytes;

use super::OWN_DATABASE;

const BY_LEX: &str = "if scores differ, what it takes depends on chance";

/// What a command does, as far as a cursor must know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Read(Order),
    /// The command may change the key that is its first argument.
    Write,
    /// The command may change a key that is any of its arguments.
    WriteMany,
    Flush,
    /// The command waits for one of its keys, and then changes that key. In a transaction Redis
    /// does not wait.
    Blocking,
    /// SCAN and its like, with the number of strings in each item.
    Scan(usize),
    /// The script of [`super::script`] runs the command.
    Scripted,
}

/// What of a reply is the same on every replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Fixed,
    /// The reply's elements, in groups of this size, come in the order of a hash table.
    Any(usize),
    /// The reply can differ between replicas that have the same data.
    Unknown,
}

#[rustfmt::skip]
const TABLE: [(Result<Class, &str>, &str); 17] = [
    (Ok(Class::Read(Order::Fixed)), "bitcount bitfield_ro bitpos dbsize echo exists expiretime geodist geohash geopos georadius_ro
        georadiusbymember_ro geosearch get getbit getrange hexists hget hlen hmget hstrlen lcs lindex llen lpos lrange mget
        pexpiretime pfcount ping pttl scard sintercard sismember smismember sort_ro strlen substr touch ttl type xlen xrange
        xrevrange zcard zcount zdiff zinter zintercard zmscore zrange zrangebyscore zrank zrevrange zrevrangebyscore zrevrank
        zscore zunion"),
    (Ok(Class::Read(Order::Any(1))), "hkeys hvals keys sdiff sinter smembers sunion"),
    (Ok(Class::Read(Order::Any(2))), "hgetall"),
    (Ok(Class::Read(Order::Unknown)), "zlexcount zrangebylex zrevrangebylex"),
    (Ok(Class::Write), "append bitfield decr decrby expire expireat geoadd geosearchstore getdel getex getset hdel hincrby
        hincrbyfloat hmset hset hsetnx incr incrby incrbyfloat linsert lpop lpush lpushx lrem lset ltrim move persist pexpire
        pexpireat pfadd pfmerge psetex rpop rpush rpushx sadd sdiffstore set setbit setex setnx setrange sinterstore srem
        sunionstore xdel zadd zdiffstore zincrby zinterstore zpopmax zpopmin zrangestore zrem zremrangebyrank zremrangebyscore
        zunionstore"),
    (Ok(Class::WriteMany), "bitop copy del georadius georadiusbymember lmove lmpop mset msetnx rename renamenx rpoplpush smove
        sort unlink zmpop"),
    (Ok(Class::Flush), "flushall flushdb"),
    (Ok(Class::Blocking), "blmove blmpop blpop brpop brpoplpush bzmpop bzpopmax bzpopmin"),
    (Ok(Class::Scan(1)), "scan sscan"),
    (Ok(Class::Scan(2)), "hscan zscan"),
    (Ok(Class::Scripted), "eval eval_ro evalsha evalsha_ro script time xadd xtrim"),
    (Err(BY_LEX), "zremrangebylex"),
    (Err("it is for subscribers"), "monitor psubscribe publish pubsub punsubscribe spublish ssubscribe subscribe sunsubscribe unsubscribe"),
    (Err("it is random"), "hrandfield randomkey spop srandmember zrandmember"),
    (Err("each replica has its own functions; use EVAL"), "fcall fcall_ro function"),
    (Err("it depends on each replica's clock"), "hexpire hexpireat hpexpire hpexpireat xack xautoclaim xclaim xgroup xinfo xpending xread xreadgroup xsetid"),
    (Err("it is about one server; send it to a replica"), "acl bgrewriteaof bgsave client cluster command config debug dump failover
        lastsave latency memory migrate module object psync replicaof restore role save shutdown slaveof slowlog swapdb sync
        wait waitaof"),
];

/// Every command that is not refused by its name alone.
pub fn all() -> impl Iterator<Item = (&'static str, Class)> {
    let known = TABLE.into_iter().filter_map(|(class, names)| Some((class.ok()?, names)));
    known.flat_map(|(class, names)| names.split_whitespace().map(move |name| (name, class)))
}

/// `name` is the first word, in lower case.
pub fn classify(name: &[u8], words: &[Bytes]) -> Result<Class, &'static str> {
    static KNOWN: LazyLock<HashMap<&[u8], Result<Class, &str>>> = LazyLock::new(|| {
        let each = TABLE.iter().flat_map(|(class, names)| {
            names.split_whitespace().map(|name| (name.as_bytes(), *class))
        });
        each.collect()
    });
    let options = match name {
        b"getex" | b"sort" | b"sort_ro" => words.get(2..),
        b"set" | b"copy" => words.get(3..),
        b"zrange" => words.get(4..),
        b"zrangestore" => words.get(5..),
        _ => None,
    };
    let mut each = options.into_iter().flatten();
    let has = |option: &str| {
        options.into_iter().flatten().any(|word| word.eq_ignore_ascii_case(option.as_bytes()))
    };
    // Redis would read an option only up to its NUL, and so could find an option that was not seen
    // here.
    if each.any(|option| option.contains(&0)) {
        return Err("an option has a NUL in it");
    }
    match name {
        _ if target_database(name, words).is_some_and(|target| target.is_err()) => {
            Err("its database is out of range")
        }
        b"zrangestore" if has("bylex") => Err(BY_LEX),
        b"zrange" if has("bylex") => Ok(Class::Read(Order::Unknown)),
        b"sort" | b"sort_ro" if has("by") || has("alpha") => {
            Err("with BY or ALPHA its order can differ between replicas")
        }
        _ => KNOWN.get(name).copied().unwrap_or(Err("it is an unknown command")),
    }
}

/// Returns the database that a MOVE or a COPY names, or an error if clients may not use it.
pub fn target_database(name: &[u8], words: &[Bytes]) -> Option<Result<u8, ()>> {
    let number = match name {
        b"move" => words.get(2)?,
        b"copy" => {
            &words.get(3..)?.windows(2).rfind(|pair| pair[0].eq_ignore_ascii_case(b"db"))?[1]
        }
        _ => return None,
    };
    Some(database(number).ok_or(()))
}

pub fn database(number: &[u8]) -> Option<u8> {
    str::from_utf8(number).ok()?.parse().ok().filter(|number| *number < OWN_DATABASE)
}
