"""Every kind of greedy client at once, against a server of its own, while a normal client is timed."""

import multiprocessing
import resource
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil

import facesieve as fs
from tests.service.servers import FULL, SEARCH, in_process, raw_request, raw_socket, root

ROWS = np.random.default_rng(0).normal(size=(5000, 8)).astype(np.float32)
TAG_BYTES = {"photos": 150, "notes": 900, "essays": 20_000}  # for each gallery
MOST_STEPS = 20_000
AFTER_SIGNAL = 16  # seconds for which the abuse goes on


def limit_descriptors(soft):
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


def own_memory(process):
    """Resident bytes, less those of mapped files, such as the galleries'."""
    memory = process.memory_info()
    return memory.rss - memory.shared


def repeat(url, request, kept, pause, end):
    """Send `request` on one new connection after another. The last `kept` stay open, and are never read."""
    held, statuses = deque(), Counter()
    for _ in range(MOST_STEPS):
        if time.time() > end:
            break
        with suppress(OSError):
            held.append(connection := raw_socket(url))
            if request:
                connection.sendall(request)
                statuses[connection.recv(12)[9:].decode()] += 1
        if len(held) > kept:
            held.popleft().close()
        time.sleep(pause)
    return statuses


def misbehave(url, end):
    def search(gallery, body, token=SEARCH):
        return raw_request(f"{root(url)}/galleries/{gallery}/search", body, token)

    limit_descriptors(4096)
    unknown_keys = ("{" + ",".join(f'"k{i}":1' for i in range(1_200_000)) + "}").encode()
    many_hits = {"features": ROWS[:64].tolist(), "k": 4096}
    abuses = {  # the request, the connections that stay open, and the pause
        "unknown keys": (search("photos", unknown_keys), 0, 0.05),
        "unread answers": (search("photos", many_hits), 25, 0.05),
        "unread answers, second token": (search("notes", many_hits | {"k": 1000}, FULL), 25, 0.05),
        "large tags": (search("essays", many_hits), 0, 0.05),
        "tags just within the limit": (search("notes", many_hits), 0, 0.05),
        "idle sockets": (b"", 1500, 0.002),
    }
    with ThreadPoolExecutor(len(abuses)) as pool:
        jobs = {name: pool.submit(repeat, url, *how, end) for name, how in abuses.items()}
    for name, job in jobs.items():
        print(f"{name}: statuses {dict(job.result())}")


def abuse(folder, seconds):
    for name, size in TAG_BYTES.items():
        with fs.Gallery.create(folder / name, 8) as gallery:
            gallery.add(ROWS, tags=[{"text": f"{row:0{size}}"} for row in range(len(ROWS))])

    with in_process(folder, preexec_fn=lambda: limit_descriptors(1024)) as (url, process):
        server, remote = psutil.Process(process.pid), fs.connect(f"{root(url)}/galleries/photos", FULL)
        remote.remove(remote.add(ROWS[0]))
        remote.search(ROWS[0], 4096)
        before = peak = own_memory(server)
        stop = time.time() + seconds
        abusers = multiprocessing.get_context("spawn").Process(
            target=misbehave, args=(url, stop + AFTER_SIGNAL)
        )
        abusers.start()
        time.sleep(3)

        times = []
        for step in range(MOST_STEPS):
            if time.time() > stop:
                break
            start = time.perf_counter()
            assert remote.search(ROWS[step % len(ROWS)]).ids[0, 0] == step % len(ROWS)
            times.append(time.perf_counter() - start)
            if step % 50 == 0:
                assert remote.remove(fs.connect(remote.url, FULL).add(ROWS[0])) == 1
            peak = max(peak, own_memory(server))
            time.sleep(0.01)

        start = time.perf_counter()
        process.terminate()
        said = process.communicate(timeout=60)[0]
        stopping = time.perf_counter() - start
        abusers.join()
        assert process.returncode == 0
        assert all(line.startswith("Serving") for line in said.splitlines()), said
    return {
        "a normal client's searches": len(times),
        "their median, ms": 1e3 * np.median(times),
        "their 99th percentile, ms": 1e3 * np.percentile(times, 99),
        "their longest, ms": 1e3 * max(times),
        "the server's memory before, MB": before / 1e6,
        "its greatest growth, MB": (peak - before) / 1e6,
        "from SIGTERM to its end, s": stopping,
    }
