#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Runs the snippets of the manual, and compares what they print with what the page shows.

    snippets.py list PAGE...     prints "PAGE:LINE CLIENT" for each; CLIENT is - if it needs none
    snippets.py run PAGE:LINE    runs one in the current folder

A fenced block is a snippet unless its language is "text". A "text" block straight after a snippet
is its output, and a "shell-session" has its output between its commands. A snippet that names a GPU
runs on a model that has it. Berth's commands come from $PATH, its Python package from $PYTHONPATH,
and what a C compiler needs from $BERTH_CC_FLAGS.
"""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

SOURCE = Path(__file__).resolve().parents[2]
sys.path.append(str(SOURCE / "selftests/preload"))
import small_gguf  # noqa: E402

FENCE = re.compile(r"^```(\S*)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)

MACHINES = {r"cuda\d|BERTH_CUDA": "h100x2", r"amd\d|BERTH_AMD": "mi210x8", r"hip\d": "hipx2"}
# It has room for one llama-server with the small model, and not for two.
SMALL_GPU = ("berth-model", "--vram", "256M", "h100x1", "--")

# Where a page shows one of these, a run may print any other of the same form.
VARYING = (
    r"\d+ in [\d.]+ (?:ns|µs|ms|s)\b",  # how often a program slept or woke, and for how long
    r"[\d.]+ (?:ns|µs|ms|s)\b",  # a time
    r"\d+ tenant|example-\d+",  # a process id
    r"\b(?:busy|idle|asleep|waiting) yes",  # what a program last told "berth ps" of itself
    r"0x[0-9a-f]{6,}",  # an address
)

# The manual's C samples leave out main() and their error checks. A call that succeeds leaves the
# last error alone, so one look at the end tells whether any call has failed.
C_FRAME = """\
#include <berth.h>
#include <berth/kfd.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

int main(void)
{
%s
	fputs(berth_last_error(), stderr);
	return %s;
}
"""

MAKE_MODEL = """\
import transformers
config = transformers.LlamaConfig(
    vocab_size=64, hidden_size=64, intermediate_size=128, num_hidden_layers=2, num_attention_heads=4
)
transformers.LlamaForCausalLM(config).save_pretrained("llama")
"""


class Snippet(NamedTuple):
    place: str
    language: str
    code: str
    output: str | None


def read_snippets(page: str) -> list[Snippet]:
    text = (SOURCE / page).read_text()
    return [
        Snippet(f"{page}:{len(text[: found.start()].splitlines()) + 1}", *found.groups())
        for found in FENCE.finditer(text)
        if found[1] != "text"
    ]


def is_excused(snippet: Snippet) -> bool:
    lines = Path(__file__).with_name("not-run").read_text().splitlines()
    return snippet.code.startswith(tuple(line for line in lines if line and line[0] != "#"))


def client_of(snippet: Snippet) -> str | None:
    """The environment under $BERTH_CLIENTS that has what the snippet runs or imports."""
    if "llama-server" in snippet.code:
        return "llama-cuda"
    if not re.search(r"\btorch\b|\btransformers\b", snippet.code):
        return None
    return "pytorch-cuda" if launcher_of(snippet) else "pytorch-cpu"


def launcher_of(snippet: Snippet) -> list[str]:
    code = re.sub(r"/\*.*?\*/|# .*", "", snippet.code)
    for pattern, machine in MACHINES.items():
        if re.search(pattern, code):
            return ["berth-model", machine, "--"]
    return []


def python_of(snippet: Snippet) -> str:
    client = client_of(snippet)
    return f"{os.environ['BERTH_CLIENTS']}/{client}/bin/python" if client else sys.executable


def output_of(*command: str) -> str:
    """Standard error passes through, so that a failure shows its cause."""
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=600)
    if result.returncode:
        sys.exit(f"{result.stdout}{shlex.join(command)}: exit status {result.returncode}")
    return result.stdout


def compare(shown: str | None, printed: str) -> None:
    """A page may wrap and align its lines as it likes, and "..." stands for any text."""
    pattern = ""
    for part in re.split(
        f"(\\s*\\.\\.\\.\\s*|{'|'.join(VARYING)})", " ".join((shown or "").split())
    ):
        form = next((form for form in VARYING if re.fullmatch(form, part)), None)
        if part.strip() == "...":
            pattern += ".*"
        else:
            pattern += f"(?:{form})" if form else re.escape(part)
    if not re.fullmatch(pattern, " ".join(printed.split())):
        sys.exit(f"the page shows:\n{shown or ''}\nbut it printed:\n{printed}")


def make_inputs(snippet: Snippet) -> None:
    """Makes the files that the manual takes a reader to have."""
    Path("examples").symlink_to(SOURCE / "examples")
    if '"weights.bin"' in snippet.code:
        Path("weights.bin").write_bytes(os.urandom(8 << 20))
    if '"llama/"' in snippet.code:
        output_of(python_of(snippet), "-c", MAKE_MODEL)
    for name in re.findall(r"\w+\.gguf", snippet.code):
        small_gguf.write_model(Path(name))


def run_c(snippet: Snippet) -> None:
    """A whole program must also be valid C++. Only a sample that shows an error may cause one."""
    compilers = [["cc", "-x", "c"]]
    if "int main(" in snippet.code:
        source = snippet.code
        compilers.append(["c++", "-x", "c++"])
    else:
        shows_error = snippet.output and "berth_last_error" in snippet.code
        body = textwrap.indent(snippet.code, "\t")
        source = C_FRAME % (body, "0" if shows_error else "!!*berth_last_error()")
    Path("sample.c").write_text(source)
    flags = shlex.split(os.environ["BERTH_CC_FLAGS"])
    for compiler in compilers:
        output_of(*compiler, "-Wall", "-Werror", "-o", "sample", "sample.c", "-x", "none", *flags)
        compare(snippet.output, output_of(*launcher_of(snippet), "./sample"))


def run_python(snippet: Snippet) -> None:
    Path("sample.py").write_text(snippet.code)
    compare(snippet.output, output_of(*launcher_of(snippet), python_of(snippet), "sample.py"))


def run_session(snippet: Snippet) -> None:
    """One shell runs all the commands, and marks where the output of each begins."""
    if client_of(snippet) == "llama-cuda":
        os.environ["PATH"] += f":{os.environ['BERTH_CLIENTS']}/llama-cuda/bin"
        servers = Path(__file__).with_name("llama_servers.py")
        commands = re.findall(r"^\$ (.*) &$", snippet.code, re.MULTILINE)
        compare(
            re.sub(r"\$ .* &\n", "", snippet.code),
            output_of(*SMALL_GPU, sys.executable, str(servers), *commands),
        )
        return
    steps = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", snippet.code, re.MULTILINE)
    script = "".join(f"printf '\\f'\n{command}\n" for command, _ in steps)
    printed = output_of("bash", "-e", "-o", "pipefail", "-c", script).split("\f")[1:]
    if not steps or len(printed) != len(steps):
        sys.exit(f"the session has {len(steps)} commands, and {len(printed)} ran")
    for (_, shown), each in zip(steps, printed):
        compare(shown, each)


RUNNERS = {"c": run_c, "python": run_python, "shell-session": run_session}


def main(verb: str, *names: str) -> None:
    if verb == "list":
        for snippet in (each for page in names for each in read_snippets(page)):
            if not is_excused(snippet):
                print(snippet.place, client_of(snippet) or "-")
        return
    (snippet,) = (each for each in read_snippets(names[0].split(":")[0]) if each.place == names[0])
    if snippet.language not in RUNNERS:
        sys.exit(f'there is no way to run "{snippet.language}"; list the snippet in not-run')
    make_inputs(snippet)
    RUNNERS[snippet.language](snippet)


if __name__ == "__main__":
    main(*sys.argv[1:])
