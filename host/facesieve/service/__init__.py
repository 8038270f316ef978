"""The search service. `server.serve` starts it, and docs/service.md describes it.

A request arrives on one of the `connections`. `app` finds its operation, checks its token and reads its body,
and `searching`, `rows` or `admin` carries it out.
"""
