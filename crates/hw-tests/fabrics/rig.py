"""What the scripts here share: where things are, and commands with a time limit."""

import os
import shlex
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
# The guests keep only what is written under their working directory, which is this.
WORK = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "fabrics"
GUESTS = ["node0", "node1"]

Command = Sequence[str | Path]


class Failure(Exception):
    """A case did not hold."""


def expect(holds: object, what: str) -> None:
    if not holds:
        raise Failure(what)


@contextmanager
def started(command: Command, limit: int = 120) -> Iterator[subprocess.Popen[str]]:
    """Starts a command that ends at the time limit, or when the block does."""
    with subprocess.Popen(
        ["timeout", "--kill-after=5", str(limit), *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGTERM)


def run(command: Command, limit: int = 120, fails: bool = False) -> str:
    """The output of a command, which must succeed, or must fail, within the time limit."""
    with started(command, limit) as process:
        output = process.communicate()[0]
    verdict = "ran out of time" if process.returncode in (124, 137) else f"exited with {process.returncode}"
    good = process.returncode not in (124, 137) and bool(process.returncode) == fails
    expect(good, f"{shlex.join(map(str, command))} {verdict}:\n{output}")
    return output


def on(host: str, script: str) -> list[str]:
    """The command that runs a shell script on a host."""
    here = host in ("localhost", os.uname().nodename)
    script = f"PATH=$PATH:/usr/sbin:/sbin; {script}"
    return ["sh", "-c", script] if here else ["ssh", host, script]


def compile_program(prefix: Path, name: str, folder: Path = HERE) -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{ROOT}/crates/testkit/include"]
    run([prefix / "bin/mpicc", *flags, folder / f"{name}.c", "-lm", "-o", WORK / name])


def has_device() -> bool:
    return any(
        "ACTIVE" in state.read_text() for state in Path("/sys/class/infiniband").glob("*/ports/*/state")
    )


def in_guests(command: Command, limit: int) -> int:
    """Runs a command on the first of two guests, and returns its status."""
    runner: Command = [HERE.parent / "guests/run", "--nodes=2", f"--limit={limit}", "--"]
    return subprocess.run(
        [*runner, "env", f"CARGO_TARGET_DIR={WORK.parent}", *command], cwd=WORK, check=False
    ).returncode
