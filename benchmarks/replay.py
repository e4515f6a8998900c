"""A player that sends one prepared request over and over, and reads nothing but the status.

Usage: replay.py FOLDER DELAY_SECONDS --mlagents-port N
"""

import contextlib
import sys
import time
from pathlib import Path

import grpc

folder, delay = Path(sys.argv[1]), float(sys.argv[2])
port = sys.argv[sys.argv.index("--mlagents-port") + 1]
hello, ready, first, request = [(folder / f"{n}.bin").read_bytes() for n in range(4)]
GOODBYE = bytes.fromhex("0a03089003")

channel = grpc.insecure_channel(f"localhost:{port}", [("grpc.enable_http_proxy", 0)])
call = channel.unary_unary("/communicator_objects.UnityToExternalProto/Exchange")
with contextlib.suppress(grpc.RpcError):
    for opening in (hello, ready, first):
        call(opening, wait_for_ready=True, timeout=600)
    while call(request) != GOODBYE:
        if delay:
            time.sleep(delay)
