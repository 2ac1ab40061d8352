"""Plumbing that every kernel family shares: arrays, devices, launches, compiling and threads."""
