//! Registering schemas with a topic, and reading them back.

use std::sync::Arc;

use pulsar::proto;

use super::connection::Connection;
use super::frame::command;
use super::{Client, Error, ServerError, TopicName};
use crate::schema::{Schema, SchemaKind};

/// The broker's name for one of a topic's schemas.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SchemaVersion(Arc<[u8]>);

impl SchemaVersion {
    pub fn new(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl Client {
    /// The version of `schema` on `topic`, which must exist and be one partition or have none.
    pub async fn register_schema(
        &self,
        topic: &TopicName,
        schema: &Schema,
    ) -> Result<SchemaVersion, Error> {
        let connection = self.owner_of(topic).await?;
        let request = |request_id| {
            command!(GetOrCreateSchema, get_or_create_schema: proto::CommandGetOrCreateSchema {
                request_id,
                topic: topic.to_string(),
                schema: to_wire(schema),
            })
        };
        let reply = connection.request(request).await?.get_or_create_schema_response;
        let reply = reply.ok_or_else(|| connection.unexpected())?;
        if let Some(code) = reply.error_code {
            return Err(Error::server(connection.broker(), code, reply.error_message()));
        }
        let version = SchemaVersion::new(reply.schema_version());
        if schema.kind == SchemaKind::KeyValue
            && let Some(stored) = fetch(&connection, topic, Some(&version)).await?
            && let (stored, ours) = (key_value_shape(&stored), key_value_shape(schema))
            && stored != ours
        {
            return Err(Error::SchemaMistaken { stored, ours });
        }
        Ok(version)
    }

    /// One version of the topic's schema, or the latest. `None` if there is none of a type that
    /// the bridge writes.
    pub async fn schema(
        &self,
        topic: &TopicName,
        version: Option<&SchemaVersion>,
    ) -> Result<Option<Schema>, Error> {
        fetch(&self.any_broker().await?.0, topic, version).await
    }
}

async fn fetch(
    connection: &Connection,
    topic: &TopicName,
    version: Option<&SchemaVersion>,
) -> Result<Option<Schema>, Error> {
    let request = |request_id| {
        command!(GetSchema, get_schema: proto::CommandGetSchema {
            request_id,
            topic: topic.to_string(),
            schema_version: version.map(|version| version.as_bytes().to_vec()),
        })
    };
    let reply = connection.request(request).await?.get_schema_response;
    let reply = reply.ok_or_else(|| connection.unexpected())?;
    match reply.error_code {
        Some(code) if code == ServerError::TopicNotFound as i32 => Ok(None),
        Some(code) => Err(Error::server(connection.broker(), code, reply.error_message())),
        None => Ok(reply.schema.and_then(|schema| from_wire(schema, topic))),
    }
}

/// What tells KeyValue schemas apart but is not in their data, which is all the broker compares.
pub fn key_value_shape(schema: &Schema) -> String {
    let property = |name, default| schema.properties.get(name).map_or(default, String::as_str);
    format!(
        "{} keys and {} values, {}",
        property("key.schema.type", "BYTES"),
        property("value.schema.type", "BYTES"),
        property("kv.encoding.type", "INLINE"),
    )
}

pub(super) fn to_wire(schema: &Schema) -> proto::Schema {
    proto::Schema {
        name: schema.name.clone(),
        schema_data: schema.data.clone(),
        r#type: schema.kind as i32,
        properties: key_values(&schema.properties),
    }
}

fn from_wire(schema: proto::Schema, topic: &TopicName) -> Option<Schema> {
    Some(Schema {
        kind: SchemaKind::from_wire(schema.r#type)?,
        name: schema.name,
        data: schema.schema_data,
        properties: schema.properties.into_iter().map(|pair| (pair.key, pair.value)).collect(),
        origin: format!("the schema stored with {topic}"),
    })
}

pub(super) fn key_values<'a>(
    pairs: impl IntoIterator<Item = (&'a String, &'a String)>,
) -> Vec<proto::KeyValue> {
    let pair = |(key, value): (&String, &String)| proto::KeyValue {
        key: key.clone(),
        value: value.clone(),
    };
    pairs.into_iter().map(pair).collect()
}
