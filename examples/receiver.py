#!/usr/bin/env python3
"""An endpoint for a push queue. It needs only Python 3.9.

Usage: receiver.py SECRET_FILE [PORT]

It accepts only requests that carry a recent, valid signature, and handles each record once.
"""

import base64
import contextlib
import hmac
import json
import sqlite3
import sys
import time
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

TOLERANCE_SECONDS = 5 * 60
MAX_BODY_BYTES = 16 << 20
DATABASE = "received.db"


def handle(record: dict[str, Any]) -> None:
    """Do the work for one record. An exception makes the queue try it again later."""
    print("order of", record["value"]["amount"], flush=True)


def is_authentic(key: bytes, headers: Message, body: bytes) -> bool:
    """Check a request as Standard Webhooks specifies. The body must be the bytes that arrived."""
    timestamp = headers.get("webhook-timestamp", "")
    try:
        if abs(int(time.time()) - int(timestamp)) > TOLERANCE_SECONDS:
            return False  # Someone may be replaying an old request.
    except ValueError:
        return False
    signed = f"{headers.get('webhook-id', '')}.{timestamp}.".encode() + body
    expected = b"v1," + base64.b64encode(hmac.digest(key, signed, "sha256"))
    # After a change of secret there is a signature for each secret, and one match is enough.
    signatures = headers.get("webhook-signature", "").encode().split()
    return any(hmac.compare_digest(expected, signature) for signature in signatures)


def handle_once(webhook_id: str, body: bytes) -> None:
    """Call handle, unless it has already succeeded for this id. If it fails, the id is rolled back."""
    with contextlib.closing(sqlite3.connect(DATABASE)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS received (id TEXT PRIMARY KEY)")
        if db.execute("INSERT OR IGNORE INTO received VALUES (?)", [webhook_id]).rowcount:
            handle(json.loads(body))


class Receiver(BaseHTTPRequestHandler):
    key: bytes
    timeout = 30

    def do_POST(self) -> None:
        length = self.headers.get("content-length", "")
        if not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            return self.reply(400, "the body's length is missing or too large")
        body = self.rfile.read(int(length))
        if not is_authentic(self.key, self.headers, body):
            return self.reply(401, "the signature is wrong or too old")
        try:
            handle_once(self.headers["webhook-id"], body)
        except Exception as error:
            return self.reply(500, repr(error))  # The queue keeps this text as the attempt's error.
        return self.reply(200, "ok")

    def reply(self, status: int, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.end_headers()
        self.wfile.write(text.encode())


def main(secret_file: str, port: str = "9000") -> None:
    secret = Path(secret_file).read_text("utf-8-sig").strip()
    if not secret.startswith("whsec_"):
        sys.exit(f"{secret_file} does not hold a secret that starts with whsec_")
    Receiver.key = base64.b64decode(secret.removeprefix("whsec_"), validate=True)
    server = ThreadingHTTPServer(("127.0.0.1", int(port)), Receiver)
    print("listening on port", server.server_port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
