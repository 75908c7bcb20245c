#!/usr/bin/env python3
"""Stores each order's total in "totals" exactly once. It needs only Python 3.9."""
import atexit, contextlib, http.client, json, os, signal, sys, threading, time, urllib.error, urllib.request
from typing import Any

TOPICS = os.environ.get("MILLRACE_URL", "http://localhost:8470") + "/v1/topics/"
GROUP = "orders/groups/totaller"
SESSION_SECONDS = 30
worker = {"member": sys.argv[1], "ack": ""}

def transform(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Return any number of outputs. Their keys must be the same on every run."""
    cents = sum(record["value"]["prices"])
    return [{"key": record["key"], "value": {"total": cents}}] if cents else []

def post(path: str, body: dict[str, Any]) -> Any:
    """Repeat a request until it succeeds, and exit if it is refused."""
    request = urllib.request.Request(TOPICS + path, json.dumps(body).encode())
    while True:
        try:
            with urllib.request.urlopen(request, timeout=60) as response:
                return None if response.status == 204 else json.load(response)
        except (OSError, ValueError, http.client.HTTPException) as error:
            if isinstance(error, urllib.error.HTTPError) and error.code < 500 and error.code != 429:
                refusal = error.read().decode()
                if '"member_replaced"' in refusal:  # Stop from any thread, and do not leave.
                    print(refusal, file=sys.stderr)
                    os._exit(1)
                sys.exit(refusal)
            time.sleep(0.5)

def send_heartbeats() -> None:
    while True:
        time.sleep(SESSION_SECONDS / 3)
        with contextlib.suppress(SystemExit):  # An expired member joins again with its next poll.
            post(GROUP + "/heartbeat", worker)

def leave() -> None:
    url = f"{TOPICS}{GROUP}/members/{worker['member']}?ack={worker['ack']}"
    with contextlib.suppress(OSError):
        urllib.request.urlopen(urllib.request.Request(url, method="DELETE"), timeout=5)

threading.Thread(target=send_heartbeats, daemon=True).start()
atexit.register(leave)
for number in signal.SIGINT, signal.SIGTERM:
    signal.signal(number, lambda *_: sys.exit())

while True:
    reply = post(GROUP + "/poll", worker | {"wait": "30s", "session_timeout": f"{SESSION_SECONDS}s"})
    worker["ack"] = reply["ack"]  # The next poll commits these inputs, after their outputs are stored.
    outputs = []
    for record in reply["records"]:
        partition = str(record["partition"])
        source = f"totaller.{reply['topic_id']}.{partition}.{reply['generations'][partition]}"
        outputs += [output | {"source": source, "sequence": record["offset"]} for output in transform(record)]
    post("totals/records", {"records": outputs})
