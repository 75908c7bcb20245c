#!/usr/bin/env python3
"""Verifies the signature of one stored GitHub webhook, and then handles it. It needs only Python 3.9.

Run it for each record of a queue:

    WEBHOOK_SECRET=... millrace work github deploy -- python3 examples/webhook.py
"""

import hmac
import json
import os
import sys


def is_signed(body: bytes, signature: str) -> bool:
    """Report whether the sender computed the signature from this body and the shared secret."""
    digest = hmac.new(os.environ["WEBHOOK_SECRET"].encode(), body, "sha256").hexdigest()
    return hmac.compare_digest(f"sha256={digest}".encode(), signature.encode())


def main() -> None:
    # Under format=text the value is a JSON string, whose UTF-8 is exactly the body that was signed.
    body = json.load(sys.stdin.buffer).encode()
    headers: dict[str, str] = json.loads(os.environ.get("MILLRACE_HEADERS", "{}"))
    if not is_signed(body, headers.get("x-hub-signature-256", "")):
        sys.exit("the signature is wrong")
    print("verified", headers.get("x-github-event"), "of", json.loads(body).get("ref"))


if __name__ == "__main__":
    main()
