"""A player that misbehaves. Usage: faulty_player.py FAULT --mlagents-port N -logFile PATH

It takes a few good steps first, unless the fault lies in how it starts.
"""

import os
import runpy
import signal
import struct
import subprocess
import sys
import time
import zlib
from pathlib import Path
from types import SimpleNamespace

import grpc

# By path, since importing the package would load Gymnasium and slow every launch.
wire = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[2] / "mla_gym/protocol/wire_pb2.py"))
)
fault, port = sys.argv[1], sys.argv[sys.argv.index("--mlagents-port") + 1]
GOOD_STEPS, GOODBYE = 120 if fault.endswith("_late") else 4, bytes.fromhex("0a03089003")


def log(line):
    if "-logFile" in sys.argv:
        with Path(sys.argv[sys.argv.index("-logFile") + 1]).open("a") as file:
            print(line, file=file)


def png(width):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">II5B", width, 2, 8, 2, 0, 0, 0)
    rows = bytes(13) + (b"\0" if fault == "blank" else b"\1")
    parts = (header, b"IDAT" + zlib.compress(rows), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))


def request(fault, echo=None):
    size = 2**21 if sys.argv[1] == "large" else 2
    records = []
    for agent, flaw in ((3, None), (7, fault)):
        values = struct.pack("<f", float("nan") if flaw == "nan" else echo or agent) * (
            size + (flaw in ("length", "shape"))
        )
        vector = wire.Observation(
            name="Lidar", shape=[size + (flaw == "shape")], floats={"data": values}
        )
        data = png(60000 if flaw == "png_header" else 2)[: 40 if flaw == "cut_png" else None]
        camera = wire.Observation(name="Eye", shape=[3, 2, 2], compression=1, png=data)
        sensors = [camera.SerializeToString(), vector.SerializeToString()][
            : 1 if flaw == "sensors" else 2
        ]
        reward = float("inf") if flaw == "reward" else 1
        records.append(wire.Record(id=agent, reward=reward, observations=sensors))
    unknown = bytes(16) + struct.pack("<i", 1) + b"x"
    side = {"unknown_channel": unknown, "cut_channel": unknown[:-1]}.get(fault, b"")
    side = bytes(513 * 2**20) if fault == "too_large" else side
    report = {
        "behaviors": [{"name": "Faulty?team=0", "value": {"records": records}}],
        "side_channel": side,
    }
    hello = {"brains": [{"name": "Faulty?team=0", "action_spec": {"continuous_size": 1}}]}
    return wire.Envelope(
        header={"status": 200}, output={"report": report, "hello": hello}
    ).SerializeToString()


log("last words of the log")
if fault == "tells_its_arguments":
    log(sys.argv)
if fault == "exits_early":
    print("missing library", file=sys.stderr)
    sys.exit(3)
if fault == "hangs":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
if fault.startswith("exits_with_"):
    os._exit(int(fault.removeprefix("exits_with_")) - 2**32)
if fault == "never_connects":
    time.sleep(120)
settings = [("grpc.http2.initial_sequence_number", 2**31 - 21)] if fault == "redials" else []
call = grpc.insecure_channel(f"localhost:{port}", settings).unary_unary(
    "/communicator_objects.UnityToExternalProto/Exchange"
)
hello = {"communication_version": "1.5.0", "package_version": "4.0.0"}
call(
    wire.Envelope(header={"status": 200}, output={"hello": hello}).SerializeToString(),
    wait_for_ready=True,
    timeout=30,
)
if call(bytes.fromhex("0a0308c801")) == GOODBYE or fault == "no_agents":
    time.sleep(120)  # as Unity does, it plays on alone
echo = None
for step in range(10**6):
    now = fault if step >= GOOD_STEPS else None
    if now == "hangs":
        time.sleep(120)
    if now in ("crashes", "crashes_late"):
        os._exit(9)
    if now in ("quits", "quits_late", "quits_and_saves"):
        call(GOODBYE)
        log("the goodbye was answered")
        break
    reply = call(b"\xff\xff not protobuf" if now == "garbage" else request(now, echo))
    if reply == GOODBYE:
        break
    if fault == "echoes":  # both agents observe the last action, whose bytes end the reply
        has_actions = wire.Envelope.FromString(reply).input.orders.behaviors
        echo = struct.unpack("<f", reply[-4:])[0] if has_actions else None
if fault.endswith("and_saves"):  # as a game does in OnApplicationQuit
    time.sleep(float(os.environ["SECONDS_TO_SAVE"]))
    log("saved")
