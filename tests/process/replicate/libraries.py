"""Uses a gateway through the libraries that docs/replicating.md lists. Its argument is the URL."""

import sys
from concurrent.futures import ThreadPoolExecutor

import django
import redis
from django.conf import settings
from django.core.cache import caches
from rq import Queue, Retry, SimpleWorker, Worker

URL = sys.argv[1]
client = redis.Redis.from_url(URL)


def add_under_lock(_):
    with client.lock("lock", timeout=60, sleep=0.01) as lock:
        lock.extend(5)
        client.set("locked", int(client.get("locked") or 0) + 1)


def add_with_watch(_):
    def add(pipe):
        value = int(pipe.get("watched") or 0)
        pipe.multi()
        pipe.set("watched", value + 1)

    client.transaction(add, "watched")


with ThreadPoolExecutor(4) as pool:
    for add in (add_under_lock, add_with_watch):
        list(pool.map(add, range(40)))
assert client.mget("locked", "watched", "lock") == [b"40", b"40", None]

queue = Queue(connection=client)
first = queue.enqueue("math.sqrt", 49)
second = queue.enqueue("math.pow", 2, 3, depends_on=first)
broken = queue.enqueue("math.sqrt", -1, retry=Retry(max=1))
Worker([queue], connection=client).work(burst=True)
assert (first.return_value(), second.return_value()) == (7, 8)
assert "ValueError" in broken.latest_result().exc_string
with ThreadPoolExecutor(1) as pool:
    # It comes while the worker waits in a blocking pop.
    late = pool.submit(lambda: (client.blpop("never", 0.5), queue.enqueue("math.sqrt", 4))[1])
    SimpleWorker([queue], connection=client).work(max_jobs=1)
assert late.result().return_value() == 2

backends = {"default": "django.core.cache.backends.redis", "other": "django_redis.cache"}
settings.configure(
    CACHES={
        name: {"BACKEND": f"{module}.RedisCache", "LOCATION": URL}
        for name, module in backends.items()
    }
)
django.setup()
for cache in (caches["default"], caches["other"]):
    cache.set_many({"a": {"b": 1}, "n": 1}, timeout=100)
    assert not cache.add("a", 2)
    assert cache.incr("n", 2) == 3
    assert cache.touch("a", 200)
    assert cache.get_many(["a", "n", "absent"]) == {"a": {"b": 1}, "n": 3}
    cache.delete("n")
assert 190 < caches["other"].ttl("a") <= 200
assert caches["other"].delete_pattern("a*") == 1
print("all work")
