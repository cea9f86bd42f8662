"""Runs commands on the lab's hosts."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

SHARED = sys.argv[1]
PATIENCE_SECONDS = int(os.environ.get("PATIENCE", "120"))


def words(host: str, user: str, script: str) -> list[str]:
    return [f"{SHARED}/lab/lab", "on", host, "-u", user, "bash", "-ec", script]


def run(script: str, user: str = "root", host: str = "login") -> str:
    done = subprocess.run(words(host, user, script), capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
    assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
    return done.stdout.strip()


def helper(script: str) -> None:
    """Calls the functions of lab.sh."""
    subprocess.run(["bash", "-ec", f'. "$0"; {script}', str(Path(__file__).parents[1] / "lab.sh"), SHARED], check=True)


def eventually(what: str, is_true: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_true():
        assert time.monotonic() < deadline, f"never true: {what}"
        time.sleep(0.1)


def prints(text: str, script: str, user: str = "root") -> None:
    eventually(f"{script} prints {text!r}", lambda: run(script, user) == text)
