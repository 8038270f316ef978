"""LBP histograms, features selected by a swarm, and a vote among the K nearest."""
