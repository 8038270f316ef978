"""Runs the examples of the README and docs/, a page at a time in a scratch folder, and follows the links."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch
from urllib.parse import unquote, urlsplit

import click
import numpy as np
import pytest
import skimage.data
import uvicorn
from markdown_it import MarkdownIt
from PIL import Image

import facesieve as fs
from facesieve import cli
from facesieve.cli.demo import DATA
from facesieve.service.tokens import VARIABLE
from sim.virtual_card.machine import BUILT, install
from tests.photos import models, scenes
from tests.service import pictures, servers

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
XCLBIN = BUILT / "small/virtual/facesieve.xclbin"

# Every example that is not run as it stands. Any other must run, or its page fails.
NOT_RUN = {
    r"^sudo ": "changes the system",
    r"^source /": "needs Vitis or XRT installed",
    r"^export FACESIEVE_XCLBIN=": "needs Vitis; the virtual card's bitstream stands in",
    r"test_vitis_verilog": "needs Vitis",
    r"^ray start|^export RAY_": "needs a cluster",
    r"RayEngine\(\"192": "tests/engines/cluster runs it, in a network of its own",
    r"^pip install ": "changes the environment; its extras are checked",
    r"^make |python -m tests\.bench\.": "takes minutes, or needs Vitis; what it names must exist",
    r"^facesieve recipe |--model sketch|--detector yolo": "trains for minutes; its arguments are parsed",
}
BASH = ["bash", "-euo", "pipefail", "-c"]
SMALLER = {"bench": ["--rows", "1000", "--dim", "128", "--queries", "2", "--repeats", "1"]}


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def examples(page):
    """(language, code, output shown) for each Python block and each command."""
    for block in (token for token in tokens(page) if token.type == "fence"):
        text = re.sub(r"\\\n|(?<=\|)\n", " ", block.content)
        if block.info == "python":
            yield "python", "\n" * (block.map[0] + 1) + block.content, ""  # so a traceback has the true line
        elif block.info == "sh":
            yield from (("sh", line, "") for line in text.splitlines() if shlex.split(line, comments=True))
        elif block.info == "console":
            yield from (("sh", *step.partition("\n")[::2]) for step in re.split(r"(?m)^\$ ", text)[1:])
        elif block.info == "json":
            json.loads(block.content)
        else:
            assert block.info in ("", "text", "ini", "toml"), f"{page.name}: is a {block.info} block run?"


@cache
def makefiles():
    """Make's own listing of its rules and variables."""
    return subprocess.check_output(["make", "-pn", "help"], cwd=ROOT, text=True)


def check_without_running(words):
    if words[0] == "make":
        for name, _, value in (word.partition("=") for word in words[1:] if not word.startswith("-")):
            assert re.search(rf"\$\({name}\)" if value else rf"(?m)^{name}:", makefiles()), f"no {name}"
            assert name != "BUILD" or (ROOT / "bitstreams" / value / "build.toml").exists()
    elif words[:2] == ["python", "-m"]:
        assert (ROOT / f"{words[2].replace('.', '/')}.py").exists()
    elif "install" in words and any(word.endswith("pip") for word in words):
        wanted = re.fullmatch(r"[./].*?(?:\[(.+)\])?", words[-1])
        assert wanted, "facesieve is not on PyPI: install it from the clone"
        for extra in wanted[1].split(",") if wanted[1] else []:
            assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text()
    elif words[0] == "facesieve":
        command, arguments = cli.app, words[1:]
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), arguments.pop(0))
        command.make_context(words[1], arguments)


class Reader:
    """Follows one page from top to bottom."""

    def __init__(self, page, names, capture, stack):
        self.page, self.names, self.capture, self.stack = page, names, capture, stack
        self.address = "127.0.0.1:0"  # until the page starts a server: nothing goes to the default port

    def follow(self, language, code, shown):
        self.capture.readouterr()
        code = code.replace("127.0.0.1:8165", self.address).replace("port=8165", "port=0")
        words = shlex.split(code.removeprefix(".venv/bin/"), comments=True) if language == "sh" else None
        if any(re.search(pattern, code) for pattern in NOT_RUN):
            check_without_running(words or [language])
            return
        assert set(re.findall(r"://([^/\s\"]*)", code)) <= {self.address}, (
            "only the page's own server is called"
        )
        if language == "python":
            shown = "\n".join(re.findall(r"print\(.*\)  # ([^a-z].*)", code))
            self.python(code)
        elif words[:2] == ["facesieve", "serve"]:
            self.serve(*words[2:])
            return  # its greeting has another home and port
        elif words[0] == "facesieve":
            for command in shlex.join(words).split(" '&&' "):
                self.facesieve(*shlex.split(command))
        elif exported := re.match(r"export (\w+)=", code):
            shell = [*BASH, f'{code}\nprintf %s "${exported[1]}"']
            os.environ[exported[1]] = subprocess.check_output(shell, text=True)
        elif re.search(r"curl .*\$SERVER/|^mkdir \w+$", code):
            subprocess.run([*BASH, code], check=True)
        else:
            pytest.fail(f"neither run nor in NOT_RUN: {code}")
        printed = " ".join("".join(self.capture.readouterr()).split())
        for part in re.split(r"\n|…|\.\.\.", shown):
            assert " ".join(part.split()) in printed

    def python(self, code):
        if "CardEngine" in code:
            self.on_virtual_card(BUILT / "pynq/bin/python" if "pynq" in code else sys.executable, "-c", code)
        else:
            exec(compile(code, self.page, "exec"), self.names)

    def facesieve(self, program, *arguments):
        assert program == "facesieve"
        arguments = [*(arguments[:-2] if ">" in arguments else arguments), *SMALLER.get(arguments[0], [])]
        if "card" in arguments:
            self.on_virtual_card(sys.executable, "-m", "facesieve", *arguments)
        else:
            assert cli.run(arguments) == 0, arguments

    def on_virtual_card(self, *command):
        shutil.rmtree("machine", ignore_errors=True)
        shutil.copy(XCLBIN, ".")
        subprocess.run(command, env=install(Path("machine"), XCLBIN), check=True)

    def serve(self, *arguments):
        url, _ = self.stack.enter_context(servers.in_process(*arguments, environment=os.environ))
        self.address = urlsplit(url).netloc


def given(page):
    """Makes the files that a page takes for granted, and returns the names that its Python does."""
    features, _, subjects, _ = fs.read_features(DATA)
    faces, queries = features.values[:30].astype("float32"), features.values[30:32]
    if page in ("commands", "files"):
        rows = [["subject", *(f"f{i}" for i in range(512))]]
        rows += [[name, *face] for name, face in zip(["ann", "bo", "cy"] * 10, faces, strict=True)]
        np.savetxt("faces.csv", rows, "%s", ",")
        np.save("queries.npy", queries)
    if page == "evaluate":
        shutil.copy(DATA, "lfw.npy")
        shutil.copy(DATA.with_suffix(".csv"), "lfw.csv")
    if page == "deployment":
        with fs.Gallery.create("staff", 512) as gallery:
            gallery.add(faces, subjects=subjects[:30])
    if page == "photos":
        photos()
    if page == "service":
        Path("query.json").write_text(json.dumps({"features": faces[0].tolist(), "k": 5}))
        Path("queries.raw").write_bytes(fs.quantize(queries, "int8").to_bytes())
        Path(".curlrc").write_text('fail\nsilent\nshow-error\nnoproxy = "*"\n')
        pictures.thumbnail_model(Path("my-model"))
        for name in ("ana.jpg", "door.jpg", "photos/Bo/1.jpg"):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(pictures.picture(person=int("Bo" in name), take=len(name)))
        return {"gallery": fs.Gallery(512), "a_queries": queries, "b_queries": queries}
    return {"gallery": fs.Gallery(512)} if page == "photos" else {}


def photos():
    """NASA's portrait, which comes with scikit-image, stands for Ana, and its mirror image for Bo."""
    ana = skimage.data.astronaut()[:250, 100:350]
    for face, names in ((ana, "photos/Ana/1 ana passport"), (ana[:, ::-1], "photos/Bo/1 bo party selfie")):
        for name in names.split():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(face).save(f"{name}.jpg")
    scenes.write(Path("door.mp4"), [scenes.Walk(Path("ana.jpg"), range(8), (300, 200), (320, 200))], 8)
    os.environ["FACESIEVE_MODEL"] = str(models.folder())


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fs, "RayEngine", None)  # Ray must not start outside a network namespace
    monkeypatch.setattr(uvicorn.Server, "run", lambda *_: None)  # `serve()` would never return
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, HOME=str(tmp_path), HF_HUB_OFFLINE="1"))
        for name in (VARIABLE, "URL", "XDG_CONFIG_HOME", "CURL_HOME", "FACESIEVE_XCLBIN"):
            os.environ.pop(name, None)
        reader = Reader(PAGES[page], given(page), capfd, stack)
        for example in examples(PAGES[page]):
            reader.follow(*example)


def test_each_exception_is_still_needed():
    written = [code for page in PAGES.values() for _, code, _ in examples(page)]
    assert [pattern for pattern in NOT_RUN if not any(re.search(pattern, code) for code in written)] == []


def anchors(page):
    """As GitHub makes them from headings."""
    parsed = tokens(page)
    titles = [text.content for start, text in pairwise(parsed) if start.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    inline = [child for token in tokens(PAGES[page]) for child in token.children or []]
    for link in filter(None, (child.attrGet("href") or child.attrGet("src") for child in inline)):
        scheme, _, path, _, anchor = urlsplit(unquote(link))
        target = PAGES[page].parent / path if path else PAGES[page]
        assert scheme or target.exists(), link
        assert scheme or not anchor or anchor in anchors(target), link
