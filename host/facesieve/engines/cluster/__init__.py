"""Exact search across processes and machines, on Ray."""

from facesieve.engines.cluster.engine import RayEngine

__all__ = ["RayEngine"]
