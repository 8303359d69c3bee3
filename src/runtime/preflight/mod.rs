//! Tries the servers of a connector before it runs.
