//! Registering schemas with a topic, and reading them back.

use pulsar::proto;

use super::connection::Connection;
use super::{Client, Error, ServerError};
use crate::convert::message::difference;
use crate::model::text::printable;
use crate::model::{Schema, SchemaKind, TopicName};
use crate::wire::SchemaVersion;
use crate::wire::frame::command;

impl Client {
    /// The version of `schema` on `topic`, which must exist and be one partition or have none.
    pub async fn register_schema(
        &self,
        topic: &TopicName,
        schema: &Schema,
    ) -> Result<SchemaVersion, Error> {
        let connection = self.ask_owner_of(topic).await?;
        let version = match get_or_create(&connection, topic, to_wire(schema)).await {
            Ok(version) => version,
            Err(error) => return Err(explained(error, &connection, topic, Some(schema)).await),
        };
        if schema.kind == SchemaKind::KeyValue
            && let Some(Some(stored)) = fetch(&connection, topic, Some(&version)).await?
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
        Ok(self.any_schema(topic, version).await?.flatten())
    }

    /// Like [`Self::schema`], with `Some(None)` for one of another type.
    pub async fn any_schema(
        &self,
        topic: &TopicName,
        version: Option<&SchemaVersion>,
    ) -> Result<Option<Option<Schema>>, Error> {
        self.ask_any(|connection| async move { fetch(&connection, topic, version).await }).await
    }

    /// The first topic behind `topic`, which is itself or its partition 0. `None` if it has none.
    ///
    /// Asking for a topic's partitions may create it, and subscribing takes a right and a free
    /// place. Asking for the version of no schema does neither, and stores nothing.
    pub async fn first_partition(&self, topic: &TopicName) -> Result<Option<TopicName>, Error> {
        for first in [topic.clone(), topic.partition(0, 1)] {
            let asking = async {
                let connection = self.ask_owner_of(&first).await?;
                get_or_create(&connection, &first, proto::Schema::default()).await
            };
            match asking.await {
                Ok(_) => return Ok(Some(first)),
                Err(error) => match error.code() {
                    Some(ServerError::IncompatibleSchema) => return Ok(Some(first)),
                    Some(ServerError::TopicNotFound | ServerError::NotAllowedError) => {}
                    // A login with rights on a single topic may have none on that name.
                    _ if error.is_denial() && first != *topic => {}
                    _ => return Err(error),
                },
            }
        }
        Ok(None)
    }

    /// Creates nothing.
    pub async fn exists(&self, topic: &TopicName) -> Result<bool, Error> {
        Ok(self.first_partition(topic).await?.is_some())
    }
}

/// Puts the field that differs in place of a refusal that only goes on to print both schemas.
pub(super) async fn explained(
    mut error: Error,
    connection: &Connection,
    topic: &TopicName,
    ours: Option<&Schema>,
) -> Error {
    if let Some(ours) = ours.filter(|_| error.says("unable to read schema"))
        && let Error::Server { message, .. } = &mut error
    {
        let stored = fetch(connection, topic, None).await.ok().flatten().flatten();
        let found = stored.and_then(|stored| difference(&stored, ours));
        *message =
            printable(found.as_deref().unwrap_or("it does not fit an earlier version")).into();
    }
    error
}

async fn get_or_create(
    connection: &Connection,
    topic: &TopicName,
    schema: proto::Schema,
) -> Result<SchemaVersion, Error> {
    let request = |request_id| {
        let asked =
            proto::CommandGetOrCreateSchema { request_id, topic: topic.to_string(), schema };
        command!(GetOrCreateSchema, get_or_create_schema: asked)
    };
    let reply = connection.request(request).await?.get_or_create_schema_response;
    let reply = reply.ok_or_else(|| connection.unexpected())?;
    match reply.error_code {
        Some(code) => Err(Error::server(connection.broker(), code, reply.error_message())),
        None => Ok(SchemaVersion::new(reply.schema_version())),
    }
}

async fn fetch(
    connection: &Connection,
    topic: &TopicName,
    version: Option<&SchemaVersion>,
) -> Result<Option<Option<Schema>>, Error> {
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
        None => Ok(reply.schema.map(|schema| from_wire(schema, topic))),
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
