"""Runs real servers and the real binary, and judges the result with Apache's clients."""
