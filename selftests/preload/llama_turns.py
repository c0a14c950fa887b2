# SPDX-License-Identifier: MIT
"""llama_turns.py PREFIX FOLDER: two llama-servers on a modelled GPU that holds only one.

The model runs none of llama.cpp's kernels, so the text is nonsense and the KV cache stays zeros.
Each server is therefore given random bytes by a slot restore, and must save the same at the end.
A kernel or graph that reached the model during a sleep would fault, and end its server.
"""

import http.client
import json
import random
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

from members import pool_of
from small_gguf import CONTEXT, write_model

PREFIX, FOLDER = Path(sys.argv[1]), Path(sys.argv[2])
EVICTIONS = 10


class Server:
    def __init__(self, name, launcher):
        self.name = name
        self.address = str(FOLDER / f"{name}.sock")
        self.log = FOLDER / f"{name}.log"
        options = f"-ngl 99 -c {CONTEXT} -np 2 -t 1 -b 64 -fa on --fit off --cache-ram 0 -v"
        command = [*launcher, PREFIX / "bin/llama-server", "-m", FOLDER / "model.gguf"]
        command += [*options.split(), "--slot-save-path", FOLDER, "--host", self.address]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

    def ask(self, method, path, body=None):
        connection = http.client.HTTPConnection("localhost")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.settimeout(300)
            connection.sock.connect(self.address)
            connection.request(method, path, body and json.dumps(body))
            response = connection.getresponse()
            answer = response.read()
        if response.status != 200:
            raise OSError(answer)
        return json.loads(answer)

    def comes_up(self):
        while self.process.poll() is None:
            try:
                return bool(self.ask("GET", "/health"))
            except OSError:
                time.sleep(0.1)
        return False

    def complete(self, slot, prompt_length):
        prompt = [3 + random.randrange(256) for _ in range(prompt_length)]
        request = {"prompt": prompt, "n_predict": 6, "id_slot": slot, "temperature": 0}
        # The logits are arbitrary, so the grammar must rule out the end of the text.
        request["grammar"] = "root ::= [a-z]{8}"
        assert self.ask("POST", "/completion", request)["tokens_predicted"] == 6

    def save(self):
        self.ask("POST", "/slots/0?action=save", {"filename": self.name})
        return (FOLDER / self.name).read_bytes()

    def restore(self, contents):
        (FOLDER / self.name).write_bytes(contents)
        self.ask("POST", "/slots/0?action=restore", {"filename": self.name})


def randomize(saved):
    """The cache's rows are the long runs of zeros. Their ends may belong to other fields."""
    rows = re.compile(rb"\0{65536,}")
    mixed = rows.sub(lambda run: bytes(16) + random.randbytes(len(run[0]) - 32) + bytes(16), saved)
    assert sum(map(len, rows.findall(saved))) > 0.95 * len(saved) > 1 << 20
    return mixed


def take_turns(servers):
    given = {}
    for name in ("first", "second"):
        server = Server(name, ["berth", "run", "--share", "--"])
        servers.append(server)
        assert server.comes_up()
        server.complete(0, 500)
        given[name] = randomize(server.save())
        server.restore(given[name])
    before = [pool_of(server.process.pid)["evictions"] for server in servers]
    for _ in range(EVICTIONS):
        for server in servers:
            server.complete(1, 40)
    servers[0].complete(1, 40)
    for server, evictions in zip(servers, before, strict=True):
        assert pool_of(server.process.pid)["evictions"] >= evictions + EVICTIONS
    # A switch moves only the shortfall, so this makes sure that the cache has been away too.
    for server in servers:
        subprocess.check_call(["berth", "sleep", str(server.process.pid)])
    for server in servers:
        assert server.save() == given[server.name]
        assert not re.search("disabling CUDA graphs|not modelled", server.log.read_text())


def only_one_fits(servers):
    servers.append(Server("plain", []))
    assert servers[-1].comes_up()
    servers.append(Server("refused", []))
    assert not servers[-1].comes_up()
    assert "out of memory" in servers[-1].log.read_text()


def main():
    random.seed(1)
    write_model(FOLDER / "model.gguf")
    for scenario in (only_one_fits, take_turns):
        servers = []
        try:
            scenario(servers)
        except BaseException:
            for server in servers:
                print(server.log.read_text(errors="replace")[-2000:])
            raise
        finally:
            for server in servers:
                server.process.kill()
                server.process.wait()


main()
