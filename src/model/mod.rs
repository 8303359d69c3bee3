//! What every layer speaks of: records, messages, schemas, plain settings and classes of error.

mod backoff;
mod cursor;
mod error;
mod message;
mod policy;
mod position;
mod properties;
mod record;
mod registry;
mod reuse;
pub mod rules;
mod schema;
mod settings;
mod streak;
pub mod text;
mod topic_name;
pub mod varint;

pub use backoff::Backoff;
pub use cursor::{Continuity, Cursor};
pub use error::{Awaited, BadPlace, ErrorClass, RunError};
pub use message::{HeaderForm, Key, Message, Messages, Metadata};
pub use policy::{ErrorPolicy, Excess, Handling};
pub use position::{Committed, Log, Position, TopicInfo, TopicPartition, is_recreated};
pub use properties::Properties;
pub use record::{BadRecord, Header, Record, Timestamp, TimestampKind};
pub use registry::{
    Answer, Query, Reference, RegisteredSchema, Registration, SchemaFile, SchemaId, SchemaIds,
    SchemaLookup,
};
pub use reuse::Reuse;
pub use schema::{Schema, SchemaKind};
pub use schema_registry_converter::schema_registry_common::SchemaType;
pub use settings::{
    Batching, Guarantee, Pattern, RateLimit, Retention, Start, TopicTemplate, Topics,
};
pub use streak::Streak;
pub use topic_name::TopicName;
