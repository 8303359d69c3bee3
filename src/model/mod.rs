//! What every layer speaks of: records, messages, schemas, plain settings and classes of error.

mod backoff;
mod error;
mod message;
mod properties;
mod record;
mod registry;
mod reuse;
mod schema;
mod settings;
pub mod text;
mod topic_name;
pub mod varint;

pub use backoff::Backoff;
pub use error::ErrorClass;
pub use message::{HeaderForm, Key, Message, Metadata};
pub use properties::Properties;
pub use record::{BadRecord, Header, Record, Timestamp, TimestampKind};
pub use registry::{Answer, Query, Reference, RegisteredSchema, SchemaId, SchemaLookup};
pub use reuse::Reuse;
pub use schema::{Schema, SchemaKind};
pub use schema_registry_converter::schema_registry_common::SchemaType;
pub use settings::{Batching, Guarantee, Retention, Start, Topics};
pub use topic_name::TopicName;
