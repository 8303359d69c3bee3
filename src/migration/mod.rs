//! What the commands around a migration do: preview, status, verify and the rest.
