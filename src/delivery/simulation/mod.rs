//! Drives the state machine against models of Kafka and Pulsar, through seeded schedules of faults.
