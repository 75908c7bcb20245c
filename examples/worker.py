#!/usr/bin/env python3
"""A worker for the queue "mail" of the topic "jobs". It needs only Python 3.9.

Start as many as you like. On Ctrl-C or SIGTERM a worker finishes its job, and then exits.
If one is killed, its record is delivered again.
"""

import http.client
import json
import os
import signal
import sys
import threading
import time
import urllib.error
import urllib.request
import uuid
from typing import Any

QUEUE = os.environ.get("MILLRACE_URL", "http://localhost:8470") + "/v1/topics/jobs/queues/mail"
LEASE_SECONDS = 30
stopping = threading.Event()


def handle(job: dict[str, Any]) -> None:
    """Do one job. An exception makes the queue try it again later."""
    if "to" not in job:
        raise ValueError("the job has no recipient")
    print("sending mail to", job["to"], flush=True)


def call(route: str, body: dict[str, Any]) -> dict[str, Any]:
    """Post to one of the queue's routes, and retry for as long as the failure may pass."""
    # With this key, a repeated receive gets the same leases instead of losing them.
    headers = {"Idempotency-Key": str(uuid.uuid4())}
    request = urllib.request.Request(f"{QUEUE}/{route}", json.dumps(body).encode(), headers)
    while True:
        try:
            with urllib.request.urlopen(request, timeout=60) as response:
                return {} if response.status == 204 else json.load(response)
        except urllib.error.HTTPError as error:
            if error.code == 409:  # The lease has ended, and the record is no longer this worker's.
                return {}
            if error.code < 500 and error.code != 429:
                sys.exit(error.read().decode())
        except (OSError, ValueError, http.client.HTTPException):  # There was no reply, or only part of one.
            pass
        if stopping.is_set():
            sys.exit("stopped while no broker answers")
        time.sleep(1)


def keep_lease(receipt: str, finished: threading.Event) -> None:
    """Extend a lease until its job has finished, so that no other worker gets the record."""
    while not finished.wait(LEASE_SECONDS / 3):
        call("extend", {"receipts": [receipt], "lease": f"{LEASE_SECONDS}s"})


def main() -> None:
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: stopping.set())
    done: list[str] = []
    while not stopping.is_set():
        # Each receive also acknowledges the previous one's record. Its wait is short because it delays a stop.
        records = call("receive", {"wait": "2s", "lease": f"{LEASE_SECONDS}s", "ack": done})["records"]
        done = []
        for record in records:
            finished = threading.Event()
            threading.Thread(target=keep_lease, args=(record["receipt"], finished), daemon=True).start()
            try:
                handle(record["value"])
                done.append(record["receipt"])
            except Exception as error:
                call("retry", {"receipts": [record["receipt"]], "error": str(error)})
            finished.set()
    call("ack", {"receipts": done})


if __name__ == "__main__":
    main()
