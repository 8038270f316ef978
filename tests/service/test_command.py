"""`facesieve serve` as a process: starting, stopping, being killed, and on the virtual card."""

import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import facesieve as fs
from facesieve.cli import run
from facesieve.service import server
from facesieve.service.tokens import VARIABLE
from sim.virtual_card.machine import BUILT, Panel, install
from tests.service.servers import FULL, in_process, in_thread, metric, plain, wait_until
from tests.service.soak import soak

ROWS = np.random.default_rng(0).integers(-127, 128, (2000, 128), np.int8)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    with fs.Gallery.create(tmp_path / "北 staff", 128) as gallery:
        gallery.add(ROWS)
    return gallery.path


def test_the_first_start_makes_private_tokens_and_a_stop_finishes_what_was_accepted(folder):
    with in_process(folder, environment=os.environ) as (url, process), ThreadPoolExecutor(1) as pool:
        assert url.startswith("http://127.0.0.1:")
        files = [folder.parent / "config/facesieve" / name for name in ("token", "audit-key", "audit.jsonl")]
        assert [file.stat().st_mode & 0o777 for file in files] == [0o600] * 3
        full = files[0].read_text().strip()

        with fs.Gallery.open(folder) as gallery, fs.connect(url, full) as remote:
            backup = gallery.chunks()  # which holds writers off
            next(backup)
            write = pool.submit(remote.add, ROWS[0])
            try:
                wait_until(lambda: metric(url, "facesieve_requests_in_hand", token=full) == 1)
                process.terminate()
                with pytest.raises(subprocess.TimeoutExpired):
                    process.wait(0.5)
            finally:
                backup.close()
            assert write.result().tolist() == [2000]
        said = process.greeting + process.communicate(timeout=30)[0]
        assert process.returncode == 0
        assert str(files[0]) in said
        assert full not in said


def test_a_kill_loses_no_acknowledged_write(folder):
    kept, removed = set(), set()

    def write(url, first):
        with suppress(fs.ServiceError), fs.connect(url, FULL) as remote:
            for id in range(first, first + 1000, 2):
                remote.add(ROWS[[id % 2000, (id + 1) % 2000]], [id, id + 1])
                kept.add(id)
                assert remote.remove(id + 1) == 1
                removed.add(id + 1)

    for life in (1, 2):
        with ThreadPoolExecutor(3) as pool, in_process(folder) as (url, _):
            jobs = [pool.submit(write, url, 10_000 * life + 1000 * n) for n in range(3)]
            wait_until(lambda wanted=20 * life: len(removed) >= wanted)
        for job in jobs:
            job.result()
    with fs.Gallery.open(folder) as gallery:
        assert gallery.check() == []
        assert np.array_equal(gallery.get(list(kept)).values, ROWS[np.array(list(kept)) % 2000])
        assert not removed & set(gallery.ids.tolist())


def test_a_short_soak(tmp_path):
    counts, _ = soak(tmp_path / "faces", seconds=3, pause=0.02)
    assert {"add", "remove", "filtered search", "open search", "dropped connections"} <= set(counts)


@pytest.mark.parametrize("engine", ["card", "auto"])
def test_the_virtual_cards_passes_are_full(folder, tmp_path, engine):
    environment = install(tmp_path, BUILT / "u280-int8/virtual/facesieve.xclbin") | {VARIABLE: FULL}
    with in_process(folder, "--engine", engine, environment=environment) as (url, _):
        before = Panel(0, tmp_path).counters()["passes"]
        with fs.connect(url, FULL) as remote, ThreadPoolExecutor(32) as pool:
            found = list(pool.map(remote.search, ROWS[:192]))
        queries, passes = (metric(url, f"facesieve_{x}_total", engine="card") for x in ("queries", "passes"))
        print(f"{queries:.0f} queries in {passes:.0f} passes")
        assert (queries, metric(url, "facesieve_pass_width")) == (192, 6)
        assert passes == Panel(0, tmp_path).counters()["passes"] - before
        assert queries / passes > 4  # the first few requests find the card idle, and do not wait
    with fs.Gallery.open(folder, engine="cpu") as gallery:
        assert [plain(each) for each in found] == [plain(gallery.search(row)) for row in ROWS[:192]]


def test_tls(tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    with in_thread(fs.Gallery(2), tls=(certificate, key)) as url:
        with fs.connect(url, FULL, cafile=certificate) as remote:
            assert remote.add([1.0, 2]).tolist() == [0]
        with pytest.raises(fs.ServiceError, match="CERTIFICATE_VERIFY_FAILED"):
            fs.connect(url, FULL)


def test_a_start_that_cannot_be_safe_or_sound_says_why(folder, monkeypatch, capsys):
    monkeypatch.setattr("facesieve.cli.serve._tune_process", lambda: None)
    monkeypatch.setattr(server.uvicorn.Server, "run", lambda *_: None)

    def refused(cause, *arguments, status=2):
        assert run(["serve", str(folder), "--port", "0", *map(str, arguments)]) == status
        assert cause in capsys.readouterr().err

    refused("same name", folder)
    refused("not a gallery", folder / "missing")
    refused("same name", folder.parent)
    refused("need --model", "--detector", "none")
    refused("need --engine ray", "--shards", 2)
    refused("TLS", "--tls-cert", folder / "missing.pem")
    refused("needs its certificate", "--tls-key", folder / "missing.pem")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused("cannot listen", "--port", taken.getsockname()[1], status=1)
    (folder.parent / "config/facesieve/token").chmod(0o644)
    refused("other users")
    monkeypatch.setenv(VARIABLE, "short")
    refused("16 or more")
    monkeypatch.setenv(VARIABLE, FULL)
    refused("audit log", "--audit-log", folder / "missing/audit.jsonl", status=1)
