"""A worker that joins by the messages of docs/flow-protocol.md. It needs pika."""

import json
import os
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.exceptions import AMQPError

Object = dict[str, Any]

CONCURRENCY = 4
OFFER: Object = {
    "name": "square",
    "text": "Squares a number, in Python",
    "inputs": {"value": "number"},
    "outputs": {"value": "number"},
    "cost": 0.5,
}


def square(inputs: Object) -> Object:
    return {"value": inputs["value"] ** 2}


def answer(call: Object) -> str:
    message = {"type": "answer", "id": call["id"]}
    try:
        return json.dumps(message | {"output": square(call["input"])}, allow_nan=False)
    except Exception as error:
        return json.dumps(message | {"error": repr(error)})


def serve(connection: pika.BlockingConnection, pool: ThreadPoolExecutor) -> None:
    channel, inbox = connection.channel(), f"flow.inbox.{secrets.token_hex(10)}"
    calls: set[str] = set()

    def reply(request: Object, message: str) -> None:
        calls.discard(request["id"])
        channel.basic_publish("", request["reply_to"], message)

    def work(call: Object) -> None:
        message = answer(call)
        connection.add_callback_threadsafe(lambda: reply(call, message))

    def receive(_: BlockingChannel, __: object, ___: object, body: bytes) -> None:
        message = json.loads(body)
        if message["type"] == "ask":
            bid = {"type": "bid", "id": message["id"], "peer": "python", "inbox": inbox}
            room = {"load": len(calls) / CONCURRENCY, "concurrency": CONCURRENCY}
            reply(message, json.dumps(bid | room | {"offers": [OFFER]}))
        elif message["type"] == "call":
            calls.add(message["id"])
            # On another thread, so that this one goes on with heartbeats and bids.
            pool.submit(work, message)

    channel.exchange_declare("flow.peers", "fanout", durable=True)
    channel.queue_declare("flow.roll", durable=True, arguments={"x-queue-type": "classic"})
    channel.queue_declare(inbox, exclusive=True)
    channel.queue_bind(inbox, "flow.peers")
    channel.basic_consume(inbox, receive, auto_ack=True)
    channel.basic_consume("flow.roll", receive, auto_ack=True)
    print("ready", flush=True)
    channel.start_consuming()


def main() -> None:
    broker = pika.URLParameters(os.environ.get("LEBRE_AMQP_URL", "amqp://127.0.0.1"))
    broker.heartbeat = 5
    with ThreadPoolExecutor(CONCURRENCY) as pool:
        while True:
            try:
                serve(pika.BlockingConnection(broker), pool)
            except AMQPError as error:
                print(f"trying again: {error!r}", flush=True)
                time.sleep(1)


if __name__ == "__main__":
    main()
