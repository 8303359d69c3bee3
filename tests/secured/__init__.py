"""Brokers that demand logins, and the certificates and tokens to log in with."""
