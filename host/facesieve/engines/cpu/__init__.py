"""Exact search on the CPU's cores."""

from facesieve.engines.cpu.engine import CpuEngine

__all__ = ["CpuEngine"]
