"""Stands in for open pages, and measures the portal under them. It runs as root on the lab's login host."""

import asyncio
import json
import os
import ssl
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

PAGES = 200
USERS = ["usera", "userb", "userc"]
TLS = ssl.create_default_context(cafile="/etc/muster/cert")
# What each kind of page fetches when it hears that jobs have changed.
SCREENS = ["live/jobs", "live/jobs?user={user}", "live/jobs?state=R", "live/timeline", "live/jobs/{job}"]


class Page:
    def __init__(self, cookie: str = "") -> None:
        self.cookie = cookie

    async def connect(self) -> "Page":
        self.reader, self.writer = await asyncio.open_connection("login", 8443, ssl=TLS)
        return self

    async def send(self, path: str, body: str = "") -> dict[str, str]:
        start = f"{'POST' if body else 'GET'} /api/{path} HTTP/1.1\r\nhost: login:8443\r\ncookie: {self.cookie}\r\n"
        self.writer.write(f"{start}content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
        status, *fields = (await self.reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        assert " 200 " in status, f"{path}: {status}"
        return dict(field.split(": ", 1) for field in fields)

    async def get(self, path: str) -> bytes:
        return await self.reader.readexactly(int((await self.send(path))["content-length"]))


def link_for(user: str) -> str:
    return subprocess.check_output(["muster", "portal", "link", "--user", user], text=True, stderr=subprocess.DEVNULL)


async def sign_in(link: str) -> str:
    page = await Page().connect()
    return (await page.send("sign-in", json.dumps({"code": link.split("/")[-1].strip()})))["set-cookie"].split(";")[0]


async def keep_open(cookie: str, path: str, on_answer: Callable[[bytes], None]) -> None:
    events, page = await Page(cookie).connect(), await Page(cookie).connect()
    await events.send("live/events")
    version = None
    while line := await events.reader.readline():
        if line.startswith(b"data:") and version != (version := json.loads(line[5:])["jobs"]):
            on_answer(await page.get(path))


async def as_user(script: str) -> str:
    """Not at this script's own low priority."""
    words = ["nice", "-n", "-19", "setpriv", "--reuid=usera", "--regid=usera", "--init-groups", "bash", "-ec", script]
    process = await asyncio.create_subprocess_exec(*words, stdout=subprocess.PIPE, cwd="/tmp")
    return (await process.communicate())[0].decode()


async def sbatch_ms() -> float:
    loop = "for i in {1..1000}; do a=$EPOCHREALTIME; sbatch -QH --wrap true; echo $a $EPOCHREALTIME; done"
    pairs = (line.split() for line in (await as_user(loop)).splitlines())
    return statistics.mean(1000 * (float(end) - float(start)) for start, end in pairs)


async def slowest_ms(work: Callable[[], Awaitable[Any]]) -> float:
    times = []
    for _ in range(5):
        began = time.monotonic()
        await work()
        times.append(1000 * (time.monotonic() - began))
    # The others may have been kept from the first.
    return max(times)


def portal_mb() -> float:
    pids = subprocess.check_output(["pgrep", "-f", "muster portal"], text=True).split()
    lines = [line for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()]
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


async def main(job: str) -> None:
    # Real pages run on other machines, and take nothing from the cluster's.
    os.nice(19)
    cookies = [await sign_in(link_for(user)) for user in USERS]
    alone = await sbatch_ms()
    seen: dict[int, float] = {}
    pages = []
    for number in range(PAGES):

        def note(answer: bytes, number: int = number) -> None:
            if b'"marker"' in answer:
                seen.setdefault(number, time.time())

        path = SCREENS[number % len(SCREENS)].format(user=USERS[number % 3], job=job)
        pages.append(asyncio.create_task(keep_open(cookies[number % 3], path, note)))
    await sbatch_ms()
    print(f"sbatch: {alone:.2f} ms with no page open, {await sbatch_ms():.2f} ms with {PAGES}")

    trickle = asyncio.create_task(as_user("for i in {1..150}; do sbatch -QH --wrap true; sleep 0.2; done"))
    submitted = float(await as_user("sleep 2; echo $EPOCHREALTIME; sbatch -QH -J marker --wrap true"))
    while len(seen) < PAGES // len(SCREENS):
        await asyncio.sleep(0.1)
    print(f"a new job is on every list after {1000 * (max(seen.values()) - submitted):.0f} ms")

    page = await Page(cookies[0]).connect()
    more = "live/jobs?text=j77 live/jobs?sort=name live/jobs?offset=90000 live/nodes live/outline history/30 usage files apps"
    for screen in [*SCREENS, *more.split(), "jobs/{job}/details", "jobs/{job}/why"]:
        path = screen.format(user=USERS[0], job=job)
        print(f"{path}: {await slowest_ms(lambda: page.get(path)):.0f} ms")  # noqa: B023
    print(f"memory: {portal_mb():.0f} MB")
    await trickle
    assert not any(task.done() for task in pages), "a page has failed"


asyncio.run(main(sys.argv[1]))
