//! What is in flight and what may be committed: a state machine with no I/O and no clock.
