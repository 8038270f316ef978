"""Mixed load on a real server, with every answer checked against the library on a private copy.

Some rows never change. Each worker also adds and removes rows under its own tag, and searches those with the
fixed ones, so it knows the exact answer whatever the others do. Searches with no filter see everyone's rows:
they are checked through the features that each id stands for.
"""

import json
import socket
import struct
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import numpy as np

import facesieve as fs
from tests.service.servers import FULL, in_process, metric, plain

FIXED, DIM, WORKERS, QUEUE, STEPS = 5000, 128, 4, 16, 100_000
POOL = np.random.default_rng(0).integers(-127, 128, (FIXED + 997, DIM), np.int8)


def features_of(ids):
    ids = np.asarray(ids)
    return POOL[np.where(ids < FIXED, ids, FIXED + ids % 997)]


def filled(gallery):
    gallery.add(POOL[:FIXED], subjects=np.arange(FIXED) // 5, tags={"owner": "all"})
    return gallery


def work(url, number, end, pause):
    random, counts = np.random.default_rng(number), Counter()
    model, own = filled(fs.Gallery(DIM, engine=fs.CpuEngine(1))), []
    remote = fs.connect(url, FULL)
    for step in range(STEPS):
        if time.monotonic() > end:
            break
        time.sleep(pause * random.uniform(0, 2))
        kind = random.choice(["add", "remove", "filtered search", "open search"], p=[0.12, 0.12, 0.38, 0.38])
        queries = features_of(
            random.choice([*own[-20:], *random.integers(0, FIXED, 20)], random.integers(1, 4))
        )
        try:
            if kind == "add":
                ids = FIXED + (step * WORKERS + number) * 8 + np.arange(8)
                for gallery in (remote, model):
                    gallery.add(features_of(ids), ids, tags={"owner": number})
                own += ids.tolist()
            elif kind == "remove":
                ids = own[: max(8, len(own) - 100)]
                assert remote.remove(ids) == model.remove(ids) == len(ids)
                del own[: len(ids)]
            elif kind == "filtered search":
                k, limit = [(1, 0.7), (10, None), (200, None), (None, 0.75)][random.integers(4)]
                options = {"max_distance": limit, "where": {"owner": ["all", number]}}
                assert plain(remote.search(queries, k, **options)) == plain(
                    model.search(queries, k, **options)
                )
            else:
                check_open(remote.search(queries, int(random.integers(1, 30))), queries, model, number)
            counts[kind] += 1
        except fs.ServiceError as error:
            if "queue is full" not in str(error):
                raise
    counts["rows kept"] = len(own)
    return counts


def check_open(matches, queries, model, number):
    expected = model.search(queries, matches.k)
    assert (matches.distances <= expected.distances).all()
    for query, ids, distances, known in zip(
        queries, matches.ids, matches.distances, expected.ids, strict=True
    ):
        assert np.array_equal(distances, np.sort(fs.compare(query, features_of(ids))))
        ours = ids[(ids < FIXED) | ((ids - FIXED) // 8 % WORKERS == number)]
        assert np.array_equal(ours, known[: len(ours)])


def disturb(url, end, pause):
    """Bursts that overfill the queue. Half the senders hang up, in mid-request or before the answer."""
    parts, random, counts = urlsplit(url), np.random.default_rng(0), Counter()
    body = json.dumps({"features": POOL[:2].tolist(), "k": 1})
    head = f"POST {parts.path}/search HTTP/1.1\r\nAuthorization: Bearer {FULL}\r\nConnection: close\r\n"
    request = f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()
    for _ in range(STEPS):
        if time.monotonic() > end:
            break
        with ExitStack() as stack:
            address = parts.hostname, parts.port
            senders = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(4 * QUEUE)]
            for sender in senders[1::2]:
                sender.sendall(request[: random.choice([20, len(request) - 9, len(request)])])
            for sender in senders[::2]:
                sender.sendall(request)
            for sender in senders[1::2]:
                sender.setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", random.integers(2), 0)
                )
                sender.close()
                counts["dropped connections"] += 1
            for sender in senders[::2]:
                answer = stack.enter_context(sender.makefile("rb")).read()
                if not answer.startswith(b"HTTP/1.1 429"):
                    results = json.loads(answer.partition(b"\r\n\r\n")[2])["results"]
                    assert [each["ids"] for each in results] == [[0], [1]]
                    counts["search in a burst"] += 1
        time.sleep(20 * pause)
    return counts


def soak(folder, seconds, pause):
    """(how often each thing happened, samples of the server's memory). A wrong answer or a 5xx fails."""
    filled(fs.Gallery.create(folder, DIM)).close()
    with in_process(folder, "--max-queue", QUEUE) as (url, process), ThreadPoolExecutor(WORKERS + 1) as pool:
        end, memory = time.monotonic() + seconds, []
        jobs = [pool.submit(work, url, number, end, pause) for number in range(WORKERS)]
        jobs.append(pool.submit(disturb, url, end, pause))
        for _ in range(20):
            time.sleep(seconds / 20)
            memory.append(metric(url, "process_resident_memory_bytes"))
        counts = sum((job.result() for job in jobs), Counter())
        assert len(fs.connect(url, FULL)) == FIXED + counts.pop("rows kept", 0)
        statuses = {x: metric(url, "facesieve_requests_total", status=x) for x in ("200", "429", "499")}
        assert sum(statuses.values()) == metric(url, "facesieve_requests_total")
        assert metric(url, "facesieve_requests_in_hand") == 0
        process.terminate()
        assert process.communicate()[0] == ""
    return dict(counts) | {f"status {status}": count for status, count in statuses.items()}, memory
