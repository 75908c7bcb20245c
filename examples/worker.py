#!/usr/bin/env python3
"""A worker for the queue "mail" of the topic "jobs". It needs only Python 3.9.

Start as many as you like. If one is killed, its record is delivered again.
"""

import http.client
import json
import os
import sys
import time
import urllib.error
import urllib.request
import uuid
from typing import Any

QUEUE = os.environ.get("MILLRACE_URL", "http://localhost:8470") + "/v1/topics/jobs/queues/mail"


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
                return json.loads(response.read() or "{}")
        except urllib.error.HTTPError as error:
            if error.code == 409:  # The lease has ended, and the record is no longer this worker's.
                return {}
            if error.code < 500 and error.code != 429:
                sys.exit(error.read().decode())
        except (OSError, http.client.HTTPException):
            pass
        time.sleep(1)


def main() -> None:
    done: list[str] = []
    while True:
        # Each receive also acknowledges the previous one's record.
        records = call("receive", {"wait": "30s", "ack": done})["records"]
        done = []
        for record in records:
            try:
                handle(record["value"])
                done.append(record["receipt"])
            except Exception as error:
                call("retry", {"receipts": [record["receipt"]], "error": str(error)})


if __name__ == "__main__":
    main()
