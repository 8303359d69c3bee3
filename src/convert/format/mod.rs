//! Key and value formats: Kafka's bytes to a payload and its schema.

pub mod avro;
mod catalog;
mod charset;
pub mod decimal;
mod decoder;
mod display;
mod encoder;
mod error;
pub mod framing;
pub mod glue;
pub mod json;
mod layout;
mod primitive;
mod protobuf;
mod registration;
mod settings;
mod text;

pub use catalog::Catalog;
pub use charset::Charset;
pub use decoder::{Declared, Decoder, Part};
pub use display::{misfit, payload_as_json};
pub use encoder::{Encoder, Registries, unfit};
pub use error::ConvertError;
#[cfg(feature = "internals")]
pub use protobuf::fuzz as fuzz_protobuf;
pub use registration::registration;
pub use settings::*;
