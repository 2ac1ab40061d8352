"""Sweeping, timing, provenance and resuming, for every study."""
