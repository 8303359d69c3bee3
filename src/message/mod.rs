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

pub use converter::{Converter, Messages, binary_key, event_time, text_key, write_origin};
pub use headers::{HeaderWriter, HeadersError, KafkaHeader, kafka_headers};
pub use key_value::{Encoding, KeyPlace, PairSchemas, write_half};
pub use model::*;
pub use restorer::{OwnedRecord, Restorer};

pub use crate::format::ConvertError;
