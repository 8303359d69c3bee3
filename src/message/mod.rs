//! Key, KeyValue, headers and origin: record to message, and back.

mod converter;
mod display;
mod headers;
mod key_value;
mod model;
pub mod property;
mod restorer;
#[cfg(test)]
mod tests;

pub use converter::{Converter, Messages};
pub use headers::{HeadersError, KafkaHeader, kafka_headers};
pub use model::*;
pub use restorer::{OwnedRecord, Restorer};

pub use crate::format::ConvertError;
