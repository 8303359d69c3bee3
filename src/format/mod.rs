//! Key and value formats: Kafka's bytes to a payload and its schema.

pub mod avro;
mod catalog;
mod charset;
mod decoder;
mod error;
pub mod framing;
pub mod json;
mod layout;
mod primitive;
mod reuse;
mod settings;
mod text;

pub use catalog::Catalog;
pub use charset::Charset;
pub use decoder::{Declared, Decoder, Part};
pub use error::ConvertError;
pub use reuse::Reuse;
pub use settings::*;
