"""Formats, schemas and headers on real servers, as Apache's Java client reads them."""
