"""The service and the simulator that clients/test has started."""

import base64
import contextlib
import json
import os
import socket
import subprocess
import threading
import time
import urllib.request
from pathlib import Path

from opcorelay import File, Paperwork

MANIFEST = Path(os.environ["RELAY_MANIFEST"])
STACK = json.loads(MANIFEST.read_text())
URL = f"http://{STACK['grpc']}"
ALL_TENANTS_TOKEN = os.environ["RELAY_ALL_TENANTS_TOKEN"]
DEADLINE = 90


def sample(name):
    """A sample as JSON and a file, apart."""
    body = json.loads(Path(os.environ["RELAY_SAMPLES"], f"{name}.json").read_bytes())
    encoded = body.pop("_files", {}).get(name)
    return Paperwork(json=json.dumps(body), file=encoded and File(content=base64.b64decode(encoded)))


def simulator(method, path, body=None):
    data = body and json.dumps(body).encode()
    request = urllib.request.Request(f"{STACK['simulator_url']}/_sim/{path}", data, method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return json.loads(reply.read() or "null")


def writes(api_key):
    return [call["path"] for call in simulator("GET", f"calls?method=POST&apiKey={api_key}")]


def await_write(api_key, path):
    deadline = time.monotonic() + DEADLINE
    while path not in writes(api_key):
        assert time.monotonic() < deadline, f"no call to {path}"
        time.sleep(0.02)


def restart():
    subprocess.run([os.environ["RELAY_BINARY"], "dev", "--dir", MANIFEST.parent, "--restart"], check=True)


class LossyProxy:
    """Relays to the service, but passes on no reply to an upload until `cut` ends that connection."""

    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.callers = []
        self.uploaded = 0
        self.lossy = True
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self.callers[0].shutdown(socket.SHUT_RDWR)
        self.lossy = False

    def _accept(self):
        host, port = STACK["grpc"].split(":")
        with self.listener:
            for _ in range(2):
                caller, service = self.listener.accept()[0], socket.create_connection((host, port))
                self.callers.append(caller)
                for ends in [(caller, service, True), (service, caller, False)]:
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, target, upward):
        with contextlib.suppress(OSError), source:
            while chunk := source.recv(65536):
                if upward:
                    self.uploaded += len(chunk)
                if upward or not self.lossy or self.uploaded < 2000:
                    target.sendall(chunk)
