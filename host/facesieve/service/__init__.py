"""The search service. `server.serve` starts it; docs/service.md describes it."""
