#!/usr/bin/env python3
"""Stores each order's total in "totals" exactly once. It needs only Python 3.9."""
import http.client, json, os, sys, time, urllib.error, urllib.request
from typing import Any

TOPICS = os.environ.get("MILLRACE_URL", "http://localhost:8470") + "/v1/topics/"

def transform(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Return any number of outputs. Their keys must be the same on every run."""
    cents = sum(record["value"]["prices"])
    return [{"key": record["key"], "value": {"total": cents}}] if cents else []

def post(path: str, body: dict[str, Any]) -> Any:
    """Repeat a request until it succeeds, and exit if it is refused."""
    while True:
        try:
            with urllib.request.urlopen(TOPICS + path, json.dumps(body).encode(), timeout=60) as response:
                return json.load(response)
        except (OSError, http.client.HTTPException) as error:
            if isinstance(error, urllib.error.HTTPError) and error.code < 500 and error.code != 429:
                sys.exit(error.read().decode())
            time.sleep(0.5)

poll = {"member": sys.argv[1], "wait": "30s"}
while True:
    reply = post("orders/groups/totaller/poll", poll)
    outputs = []
    for record in reply["records"]:
        partition = str(record["partition"])
        source = f"totaller.{reply['topic_id']}.{partition}.{reply['generations'][partition]}"
        outputs += [output | {"source": source, "sequence": record["offset"]} for output in transform(record)]
    post("totals/records", {"records": outputs})
    poll["ack"] = reply["ack"]  # The next poll commits these inputs, now that their outputs are stored.
