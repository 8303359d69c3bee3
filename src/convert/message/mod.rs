//! Key, KeyValue, headers and origin: record to message, and back.

mod converter;
mod difference;
mod display;
mod headers;
mod key_value;
mod owned;
pub mod property;
mod restorer;
#[cfg(test)]
mod tests;

pub use converter::{Converted, Converter, event_time, write_origin};
pub use difference::difference;
pub use headers::{HeaderWriter, HeadersError, KafkaHeader, kafka_headers};
pub use key_value::{KeyPlace, PairSchemas};
pub use owned::OwnedRecord;
pub use restorer::{Carried, Provenance, Restorer, is_dead_letter};

pub use crate::convert::format::ConvertError;
