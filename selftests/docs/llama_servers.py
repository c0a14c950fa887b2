# SPDX-License-Identifier: MIT
"""llama_servers.py COMMAND...: starts each server, and has them answer requests in turn.

The commands run as the manual gives them, except that each gets a port that is free.
"""

import http.client
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import time

# The model computes nothing, so a grammar must make the tokens text, and keep that from ending.
GRAMMAR = "root ::= [a-z]{8}"


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def ask(port, method, path, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)
    connection.request(method, path, body and json.dumps(body))
    response = connection.getresponse()
    if response.status != 200:
        raise OSError(response.read())
    return json.load(response)


def wait_until_up(server, port):
    while server.poll() is None:
        try:
            return ask(port, "GET", "/health")
        except OSError:
            time.sleep(0.1)
    sys.exit(f"{server.args} has ended")


def main(servers):
    # By default a server leaves 1 GiB free, so it would put no layer on this small GPU.
    os.environ["LLAMA_ARG_FIT_TARGET"] = "8"
    for command in sys.argv[1:]:
        port = free_port()
        words = shlex.split(re.sub(r"--port \d+", f"--port {port}", command))
        servers[port] = subprocess.Popen(words, stdout=sys.stderr)
        wait_until_up(servers[port], port)
    request = {"prompt": "a", "n_predict": 2, "grammar": GRAMMAR}
    for port in [*servers] * 2:
        assert ask(port, "POST", "/completion", request)["tokens_predicted"] == 2
    (group,) = json.loads(subprocess.check_output(["berth", "ps", "--json"]))["groups"]
    assert [pool["restores"] > 0 for pool in group["pools"]] == [True] * len(servers), group


started = {}
try:
    main(started)
finally:
    for process in started.values():
        process.kill()
        process.wait()
