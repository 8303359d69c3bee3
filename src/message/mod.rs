//! Key, KeyValue, headers and origin: record to message, and back.

mod converter;
mod headers;
mod key_value;
mod model;
pub mod property;

pub use converter::{Converter, Messages};
pub use headers::{HeadersError, KafkaHeader, kafka_headers};
pub use model::*;

pub use crate::format::ConvertError;
