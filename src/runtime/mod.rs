//! Workers that wire Kafka, formats and Pulsar together.

pub mod preflight;
