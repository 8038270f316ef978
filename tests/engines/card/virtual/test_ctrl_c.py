"""Ctrl-C ends a search, and leaves the card fit for the next."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.engines.card.virtual.helpers import (
    SEARCH,
    Twins,
    features,
    wait_for_hang,
)


def test_ctrl_c_in_mid_pass_leaves_the_engine_usable(engine, panel):
    twins = Twins(engine)
    panel.inject("hang")
    with ThreadPoolExecutor(1) as threads:
        threads.submit(lambda: (wait_for_hang(panel), os.kill(os.getpid(), signal.SIGINT)))
        with pytest.raises(KeyboardInterrupt):
            twins.check()
    panel.inject("none")
    assert twins.check(features(5, seed=9)).engine == "card"


def test_ctrl_c_between_two_kernels_starts(monkeypatch, open_card, driver):
    with open_card(timeout=5) as engine:
        twins, launch = Twins(engine), sys.modules[f"facesieve.engines.card.{driver}"]
        launch = getattr(launch, f"{driver.title()}Launch")
        start = launch.start
        with monkeypatch.context() as patch:
            patch.setattr(launch, "start", lambda self: (start(self), signal.raise_signal(signal.SIGINT)))
            with pytest.raises(KeyboardInterrupt):
                twins.check()
        assert twins.check().engine == "card"


def test_ctrl_c_ends_a_program_whose_pass_never_would(panel, python):
    panel.inject("hang")
    with python(SEARCH) as program:
        try:
            wait_for_hang(panel)
            program.send_signal(signal.SIGINT)
            assert program.communicate(timeout=20)[1].endswith("KeyboardInterrupt\n")
        finally:
            program.kill()
    assert program.returncode == -signal.SIGINT
