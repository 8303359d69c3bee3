//! Secrets, key stores, TLS and OAuth, for every client.
