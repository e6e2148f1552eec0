//! Which commands give the same data and the same reply on every replica. Any other is refused.

use std::collections::HashMap;
use std::sync::LazyLock;

use bytes::Bytes;

use super::OWN_DATABASE;

const BY_LEX: &str = "if scores differ, what it takes depends on chance";

/// What of a reply is the same on every replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Fixed,
    /// Its elements, in groups of so many, come in the order of a hash table.
    Any(usize),
    /// It can differ between replicas that have the same data.
    Unknown,
}

#[rustfmt::skip]
const TABLE: [(Result<Order, &str>, &str); 14] = [
    (Ok(Order::Fixed), "append bitcount bitfield bitfield_ro bitop bitpos copy dbsize decr decrby del echo exists expiretime
        flushall flushdb geoadd geodist geohash geopos georadius georadius_ro georadiusbymember georadiusbymember_ro geosearch
        geosearchstore get getbit getdel getex getrange getset hdel hexists hget hincrby hincrbyfloat hlen hmget hmset hset hsetnx
        hstrlen incr incrby incrbyfloat lcs lindex linsert llen lmove lmpop lpop lpos lpush lpushx lrange lrem lset ltrim mget move
        mset msetnx persist pexpiretime pfadd pfcount pfmerge ping pttl rename renamenx rpop rpoplpush rpush rpushx sadd scard
        sdiffstore set setbit setnx setrange sintercard sinterstore sismember smismember smove sort sort_ro srem strlen substr
        sunionstore touch ttl type unlink zadd zcard zcount zdiff zdiffstore zincrby zinter zintercard zinterstore zmpop
        zmscore zpopmax zpopmin zrange zrangebyscore zrangestore zrank zrem zremrangebyrank
        zremrangebyscore zrevrange zrevrangebyscore zrevrank zscore zunion zunionstore"),
    (Ok(Order::Any(1)), "hkeys hvals keys sdiff sinter smembers sunion"),
    (Ok(Order::Unknown), "zlexcount zrangebylex zrevrangebylex"),
    (Err(BY_LEX), "zremrangebylex"),
    (Ok(Order::Any(2)), "hgetall"),
    (Err("it blocks"), "blmove blmpop blpop brpop brpoplpush bzmpop bzpopmax bzpopmin wait waitaof"),
    (Err("it is for subscribers"), "monitor psubscribe publish pubsub punsubscribe spublish ssubscribe subscribe sunsubscribe unsubscribe"),
    (Err("it is random"), "hrandfield randomkey spop srandmember zrandmember"),
    (Ok(Order::Fixed), "expire expireat pexpire pexpireat psetex setex"),
    (Err("each replica has its own cursors; use KEYS, HGETALL, SMEMBERS or ZRANGE"), "hscan scan sscan zscan"),
    (Err("a script can read the clock, or chance"), "eval eval_ro evalsha evalsha_ro fcall fcall_ro function script"),
    (Err("it depends on each replica's clock"), "hexpire hexpireat hpexpire hpexpireat time xack xadd xautoclaim xclaim xdel xgroup xinfo xlen xpending xrange xread xreadgroup xrevrange xsetid xtrim"),
    (Err("it needs a connection of its own to one server"), "unwatch watch"),
    (Err("it is about one server; send it to a replica"), "acl bgrewriteaof bgsave client cluster command config debug dump failover
        lastsave latency memory migrate module object psync replicaof restore role save shutdown slaveof slowlog swapdb sync"),
];

/// `name` is the first word, in lower case.
pub fn judge(name: &[u8], words: &[Bytes]) -> Result<Order, &'static str> {
    static KNOWN: LazyLock<HashMap<&[u8], Result<Order, &str>>> = LazyLock::new(|| {
        let each = TABLE.iter().flat_map(|(verdict, names)| {
            names.split_whitespace().map(|it| (it.as_bytes(), *verdict))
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
        options.into_iter().flatten().any(|it| it.eq_ignore_ascii_case(option.as_bytes()))
    };
    // Redis would read only up to there, and find an option that was not seen here.
    if each.any(|it| it.contains(&0)) {
        return Err("an option has a NUL in it");
    }
    match name {
        _ if target_database(name, words).is_some_and(|it| it.is_err()) => {
            Err("its database is out of range")
        }
        b"zrangestore" if has("bylex") => Err(BY_LEX),
        b"zrange" if has("bylex") => Ok(Order::Unknown),
        b"sort" | b"sort_ro" if has("by") || has("alpha") => {
            Err("with BY or ALPHA its order can differ between replicas")
        }
        _ => KNOWN.get(name).copied().unwrap_or(Err("it is an unknown command")),
    }
}

/// The one that a MOVE or a COPY names, if clients may use it.
pub fn target_database(name: &[u8], words: &[Bytes]) -> Option<Result<u8, ()>> {
    let number = match name {
        b"move" => words.get(2)?,
        b"copy" => &words.get(3..)?.windows(2).rfind(|it| it[0].eq_ignore_ascii_case(b"db"))?[1],
        _ => return None,
    };
    Some(database(number).ok_or(()))
}

pub fn database(number: &[u8]) -> Option<u8> {
    str::from_utf8(number).ok()?.parse().ok().filter(|it| *it < OWN_DATABASE)
}
