"""A small Celery application. APP_KIND is classic or quorum; APP_QUEUE names the queue."""

import os
import signal
import time
from pathlib import Path

from celery import Celery
from kombu import Exchange, Queue


def configure(app, kind, name):
    app.conf.update(
        broker_url="amqp://guest:guest@127.0.0.1:5672//",
        result_backend="rpc://",
        task_default_queue=name,
        task_default_exchange=name,
        task_default_routing_key=name,
        control_exchange=name,
        event_exchange=f"{name}.events",
        worker_prefetch_multiplier=1,
        worker_lost_wait=1,
        broker_connection_retry_on_startup=False,
    )
    if kind == "quorum":
        # As Celery's guide has it. Delayed delivery needs a topic exchange.
        app.conf.broker_transport_options = {"confirm_publish": True}
        app.conf.task_queues = [
            Queue(name, Exchange(name, "topic"), name, queue_arguments={"x-queue-type": "quorum"})
        ]
    else:
        app.conf.task_queues = [Queue(name, Exchange(name), name, max_priority=10)]
    return app


app = configure(Celery(), os.environ.get("APP_KIND"), os.environ.get("APP_QUEUE", "unused"))


@app.task(name="add")
def add(a, b):
    return a + b


@app.task(name="fail")
def fail():
    raise ValueError("as asked")


@app.task(name="now")
def now():
    return time.time()


@app.task(name="flaky", bind=True)
def flaky(self):
    if self.request.retries < 2:
        raise self.retry(countdown=1)
    return self.request.retries


@app.task(name="append", ignore_result=True)
def append(path, text):
    with open(path, "a") as file:
        file.write(text)


@app.task(name="crash_once", bind=True, acks_late=True, reject_on_worker_lost=True)
def crash_once(self, path, whole_worker):
    """Kill this process, or its whole worker, on the first delivery."""
    if not Path(path).exists():
        Path(path).touch()
        os.kill(0 if whole_worker else os.getpid(), signal.SIGKILL)  # 0: the worker's own group
    return self.request.delivery_info["redelivered"]
