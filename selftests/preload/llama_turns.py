# SPDX-License-Identifier: MIT
"""llama_turns.py PREFIX FOLDER: two llama-servers on a modelled GPU that holds only one.

The model runs none of llama.cpp's kernels, so the text is nonsense and the KV cache stays zeros.
Each server is therefore given random bytes by a slot restore, and must save the same at the end.
A kernel or graph that reached the model during a sleep would fault, and end its server.
"""

import http.client
import json
import math
import os
import random
import re
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

from members import pool_of

PREFIX, FOLDER = Path(sys.argv[1]), Path(sys.argv[2])
WIDTH, HIDDEN, LAYERS, HEADS, CONTEXT = 512, 1024, 4, 8, 16384
EVICTIONS = 10
UINT32, INT32, FLOAT32, STRING, ARRAY = 4, 5, 6, 8, 9


def encode(kind, value):
    if kind == STRING:
        return struct.pack("<Q", len(value.encode())) + value.encode()
    return struct.pack({UINT32: "<I", INT32: "<i", FLOAT32: "<f"}[kind], value)


def entry(key, kind, value):
    if not isinstance(value, list):
        return encode(STRING, key) + struct.pack("<I", kind) + encode(kind, value)
    items = b"".join(encode(kind, item) for item in value)
    return encode(STRING, key) + struct.pack("<IIQ", ARRAY, kind, len(value)) + items


def write_model(path):
    """A small Llama in GGUF version 3. Its weights are a hole in the file."""
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    kinds = [2, 3, 3] + [6] * 256
    entries = [
        entry("general.architecture", STRING, "llama"),
        entry("llama.context_length", UINT32, CONTEXT),
        entry("llama.embedding_length", UINT32, WIDTH),
        entry("llama.feed_forward_length", UINT32, HIDDEN),
        entry("llama.block_count", UINT32, LAYERS),
        entry("llama.attention.head_count", UINT32, HEADS),
        entry("llama.attention.layer_norm_rms_epsilon", FLOAT32, 1e-5),
        entry("tokenizer.ggml.model", STRING, "llama"),
        entry("tokenizer.ggml.tokens", STRING, tokens),
        entry("tokenizer.ggml.scores", FLOAT32, [0.0] * len(tokens)),
        entry("tokenizer.ggml.token_type", INT32, kinds),
    ]
    layer = dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output"], (WIDTH, WIDTH))
    layer |= {"attn_norm": (WIDTH,), "ffn_norm": (WIDTH,), "ffn_down": (HIDDEN, WIDTH)}
    layer |= {"ffn_gate": (WIDTH, HIDDEN), "ffn_up": (WIDTH, HIDDEN)}
    shapes = {"token_embd": (WIDTH, len(tokens)), "output": (WIDTH, len(tokens))}
    shapes["output_norm"] = (WIDTH,)
    shapes |= {f"blk.{i}.{name}": shape for i in range(LAYERS) for name, shape in layer.items()}
    header = b"GGUF" + struct.pack("<IQQ", 3, len(shapes), len(entries)) + b"".join(entries)
    offset = 0
    for name, shape in shapes.items():
        is_half = len(shape) == 2
        header += encode(STRING, f"{name}.weight")
        header += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, is_half, offset)
        offset += math.prod(shape) * (2 if is_half else 4)
    path.write_bytes(header)
    os.truncate(path, len(header) + -len(header) % 32 + offset)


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
        request |= {"ignore_eos": True, "grammar": "root ::= [a-z]*"}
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
