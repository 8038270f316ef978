"""Simulation, synthesis and formal checks of the sorter."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES = sorted((ROOT / "hls" / "rtl").glob("*.sv"))
