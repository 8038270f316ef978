"""The card engine's own tests of equality with the CPU engine, on this folder's `engine`."""

from tests.engines.card import test_equality

globals().update({name: test for name, test in vars(test_equality).items() if name.startswith("test_")})
