"""Proving a copy, mending it, and leaving Kafka."""
