//! Where Pulsar is, and how to log in.

#[derive(Clone, Debug)]
pub struct PulsarSettings {}
