"""Changelogs and joins, on real servers."""
