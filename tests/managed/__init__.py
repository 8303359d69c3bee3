"""Managed Kafka's logins, limits and registries, on real brokers that are set up like it."""
