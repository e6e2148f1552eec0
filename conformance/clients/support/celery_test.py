"""Drives a real worker of celery_app.py, first on classic queues and then on quorum queues."""

import contextlib
import os
import signal
import subprocess
import sys
import time
import uuid

import kombu
import pytest
from celery import Celery, chain, group
from celery.exceptions import TaskRevokedError

from celery_app import configure

WAIT = 20
CELERY = [sys.executable, "-m", "celery", "-A", "celery_app"]


def wait_for(condition):
    deadline = time.monotonic() + 2 * WAIT
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)


class Site:
    """A client application and its one worker."""

    def __init__(self, kind):
        self.kind, self.queue, self.worker = kind, f"celery-{kind}-{uuid.uuid4().hex[:8]}", None
        self.app = configure(Celery(), kind, self.queue)
        self.env = {**os.environ, "APP_KIND": kind, "APP_QUEUE": self.queue}

    def start(self):
        self.worker = subprocess.Popen(
            [*CELERY, "worker", "-c1", "-E", "-n", "one@localhost", "-l", "WARNING"],
            env=self.env,
            start_new_session=True,  # its own process group, so that all of it can be killed
        )
        wait_for(lambda: self.worker.poll() is not None or self.app.control.ping(limit=1))
        assert self.worker.poll() is None, "the worker exited"

    def stop(self):
        if self.worker and self.worker.poll() is None:
            self.worker.terminate()
            try:
                self.worker.wait(WAIT)
            except subprocess.TimeoutExpired:
                os.killpg(self.worker.pid, signal.SIGKILL)
                self.worker.wait()

    def send(self, task, *args, **options):
        return self.app.send_task(task, args, **options)

    def cli(self, *args):
        return subprocess.check_output([*CELERY, *args], env=self.env, text=True, timeout=2 * WAIT)


@pytest.fixture(scope="module", params=["classic", "quorum"])
def site(request):
    site = Site(request.param)
    try:
        site.start()
        yield site
    finally:
        site.stop()
        with contextlib.suppress(OSError), site.app.connection() as connection:
            connection.connect().channel().queue_delete(site.queue)


def test_result(site):
    assert site.send("add", 2, 3).get(WAIT) == 5


def test_exception(site):
    with pytest.raises(ValueError, match="as asked"):
        site.send("fail").get(WAIT)


def test_large_payload(site):
    text = "lebre é 🐇 " * 50_000
    assert site.send("add", text, "!").get(WAIT) == text + "!"


def test_group(site):
    tasks = group(site.app.signature("add", (n, n)) for n in range(50))
    assert [result.get(WAIT) for result in tasks().results] == list(range(0, 100, 2))


def test_chain(site):
    def add(*args):
        return site.app.signature("add", args)

    assert chain(add(1, 2), add(3), add(4))().get(WAIT) == 10


def test_retry(site):
    assert site.send("flaky").get(WAIT) == 2


def test_countdown(site):
    sent = time.time()
    late = site.send("now", countdown=7)  # on quorum queues: three hops of TTL and dead-lettering
    # On classic queues the worker holds the task and raises its prefetch limit to make room. That
    # takes global QoS, which kombu asks only of a "RabbitMQ" from 3.3, and from 5.7 not of 4.x.
    if site.kind == "quorum" or kombu.VERSION < (5, 7):
        assert site.send("now").get(WAIT) < sent + 6, "a waiting task holds up the others"
    time.sleep(1)
    held_by_worker = site.app.control.inspect(timeout=WAIT, limit=1).scheduled()["one@localhost"]
    assert bool(held_by_worker) == (site.kind == "classic")
    assert sent + 6 <= late.get(WAIT) < sent + 12


def test_revoke(site):
    task_id = str(uuid.uuid4())
    assert site.app.control.revoke(task_id, reply=True, limit=1, timeout=WAIT)
    with pytest.raises(TaskRevokedError):
        site.send("now", task_id=task_id).get(WAIT)


def test_inspect_ping(site):
    assert "pong" in site.cli("inspect", "ping", "-d", "one@localhost", "-t", str(WAIT))


def test_events(site):
    """What Flower and `celery events` do."""
    seen = set()
    with site.app.connection() as connection:
        receiver = site.app.events.Receiver(connection, {"*": lambda e: seen.add(e["type"])})
        receiver.on_consume_ready = lambda *_, **__: site.send("now")
        for _ in receiver.consume(timeout=WAIT):
            if {"task-received", "task-started", "task-succeeded", "worker-heartbeat"} <= seen:
                break


def test_acks_late_after_the_child_dies(site, tmp_path):
    assert site.send("crash_once", str(tmp_path / "ran"), False).get(WAIT) is True


def test_acks_late_after_the_worker_dies(site, tmp_path):
    result = site.send("crash_once", str(tmp_path / "ran"), True)
    assert site.worker.wait(WAIT) == -signal.SIGKILL
    site.start()
    assert result.get(WAIT) is True


def test_backlog(site, tmp_path):
    """While no worker runs: purge, expiry and, on classic queues, priority."""
    out = tmp_path / "out"

    def send(text, **options):
        site.send("append", str(out), text, **options)

    site.stop()
    send("purged")
    wait_for(lambda: site.app.control.purge() == 1)
    send("expired", expires=0.5)
    for text, priority in ("a", 1), ("b", 9), ("c", 5):
        send(text, priority=priority if site.kind == "classic" else None)
    time.sleep(1)
    site.start()
    wait_for(lambda: out.exists() and len(out.read_text()) >= 3)
    assert out.read_text() == ("bca" if site.kind == "classic" else "abc")
