//! Key, KeyValue, headers and origin: record to message, and back.

mod model;

pub use model::*;
