"""How well labelled features tell people apart, and the threshold to search them with."""

from facesieve.evaluate.accuracy import Estimate, Evaluation, Point

__all__ = ["Estimate", "Evaluation", "Point"]
