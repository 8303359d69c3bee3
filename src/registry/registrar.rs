//! Ids for the schemas of records that are written to one Kafka topic. It blocks.
//!
//! A schema that the registry lacks gets a negative id at first, under which it is served from
//! here. So all records can be tried before anything is registered.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Registry;
use super::http::{Http, Reply};
use crate::model::{
    Answer, Awaited, Query, Reference, RegisteredSchema, Registration, RunError, SchemaId,
    SchemaIds, SchemaLookup, SchemaType,
};

#[derive(Debug)]
pub struct Registrar {
    registry: Registry,
    topic: String,
    /// In the order in which they came. The first has the id -1.
    unregistered: Mutex<Vec<Unregistered>>,
    is_registering: AtomicBool,
}

#[derive(Debug)]
struct Unregistered {
    subject: String,
    schema: Registration,
    /// The subjects that lacked it or one of its imports.
    lacking: Vec<String>,
    /// Once it has been registered after all.
    id: Option<i32>,
}

#[derive(Default)]
struct Found {
    id: Option<i32>,
    lacking: Vec<String>,
}

#[derive(Deserialize)]
struct Version {
    id: i32,
    #[serde(default)]
    version: i32,
}

impl Registrar {
    pub fn new(registry: Registry, kafka_topic: &str) -> Arc<Self> {
        let (unregistered, is_registering) = Default::default();
        Arc::new(Self { registry, topic: kafka_topic.into(), unregistered, is_registering })
    }

    /// One that registers each schema as it comes.
    pub fn eager(registry: Registry, kafka_topic: &str) -> Arc<Self> {
        let registrar = Self::new(registry, kafka_topic);
        registrar.is_registering.store(true, Ordering::Relaxed);
        registrar
    }

    /// The subject of each schema that the registry lacked.
    pub fn new_versions(&self) -> Vec<String> {
        self.unregistered.lock().iter().flat_map(|it| it.lacking.clone()).collect()
    }

    /// Registers them, and any that come later. [`SchemaIds::id_of`] then gives only real ids.
    pub fn register_all(&self) -> Result<(), RunError> {
        self.is_registering.store(true, Ordering::Relaxed);
        for it in self.unregistered.lock().iter_mut() {
            it.id = self.find(&it.subject, &it.schema, true)?.id;
        }
        Ok(())
    }

    fn subject(&self, is_key: bool, name: Option<&str>) -> Result<String, RunError> {
        let (topic, side) = (&self.topic, if is_key { "key" } else { "value" });
        let class = self.http()?.writing().strategies[usize::from(!is_key)].as_deref();
        let class = class.and_then(|it| it.rsplit('.').next()).unwrap_or("TopicNameStrategy");
        match (class, name) {
            ("TopicNameStrategy" | "AssociatedNameStrategy", _) => Ok(format!("{topic}-{side}")),
            ("RecordNameStrategy", Some(name)) => Ok(name.into()),
            ("TopicRecordNameStrategy", Some(name)) => Ok(format!("{topic}-{name}")),
            _ => Err(RunError::stop(format!(
                "{class} gives no subject for its {side}. Set {side}.subject.name.strategy to \
                 TopicNameStrategy, or for a named record to one of Confluent's other two"
            ))),
        }
    }

    /// The id of `schema` under `subject`. An import's subject is its path.
    fn find(
        &self,
        subject: &str,
        schema: &Registration,
        registers: bool,
    ) -> Result<Found, RunError> {
        let (mut versions, mut outcome) = (HashMap::new(), Found::default());
        for (index, file) in schema.files.iter().enumerate() {
            let is_root = index + 1 == schema.files.len();
            let subject = if is_root { subject } else { &file.path };
            if !file.imports.iter().all(|path| versions.contains_key(path)) {
                outcome.lacking.push(subject.into());
                continue;
            }
            let reference = |path: &String| json!({"name": path, "subject": path, "version": versions.get(path)});
            let mut body = json!({"schema": file.text, "references": Vec::from_iter(file.imports.iter().map(reference))});
            match schema.kind {
                SchemaType::Protobuf => body["schemaType"] = "PROTOBUF".into(),
                SchemaType::Json => body["schemaType"] = "JSON".into(),
                _ => {}
            }
            let mut found = self.ask(&["subjects", subject], Some(&body))?;
            if found.is_none() && registers {
                let refused = |error: RunError| RunError {
                    text: format!("cannot register a schema under subject {subject:?}: {error}"),
                    ..error
                };
                found =
                    self.ask(&["subjects", subject, "versions"], Some(&body)).map_err(refused)?;
                // Only a look-up is sure to say the version.
                if !is_root {
                    found = self.ask(&["subjects", subject], Some(&body))?;
                }
                found.as_ref().ok_or_else(|| {
                    refused(RunError::retry("the registry does not find it afterwards"))
                })?;
            }
            let Some(found) = found else {
                outcome.lacking.push(subject.into());
                continue;
            };
            versions.insert(&file.path, found.version);
            outcome.id = is_root.then_some(found.id);
        }
        Ok(outcome)
    }

    fn http(&self) -> Result<&Arc<Http>, RunError> {
        self.registry.http().map_err(|lack| RunError::stop(lack.to_string()))
    }

    fn ask(&self, path: &[&str], body: Option<&Value>) -> Result<Option<Version>, RunError> {
        let (http, runtime) = (self.http()?, &self.registry.runtime);
        let reply = match body {
            Some(body) => runtime.block_on(http.post(path, body)),
            None => runtime.block_on(http.get_from_any(path, &[])),
        };
        match reply.map_err(|failure| failure.error) {
            Ok(Reply::Found(version)) => Ok(Some(version)),
            Ok(Reply::Missing | Reply::NoSuchPath) => Ok(None),
            Err(error) => Err(RunError::from(error).awaiting(Awaited::Registry)),
        }
    }
}

impl SchemaIds for Registrar {
    fn id_of(&self, is_key: bool, schema: Registration) -> Result<SchemaId, RunError> {
        let subject = self.subject(is_key, schema.name.as_deref())?;
        // Pulsar has no JSON Schema, so the subject's own says more than ours.
        if schema.kind == SchemaType::Json
            && let Some(latest) = self.ask(&["subjects", &subject, "versions", "latest"], None)?
        {
            return Ok(SchemaId::Number(latest.id));
        }
        let mut all = self.unregistered.lock();
        let stand_in = |index: usize| -1 - index as i32;
        if let Some(index) = all.iter().position(|it| it.subject == subject && it.schema == schema)
        {
            return Ok(SchemaId::Number(all[index].id.unwrap_or(stand_in(index))));
        }
        let Found { id, lacking } = self.find(&subject, &schema, false)?;
        if let Some(id) = id {
            return Ok(SchemaId::Number(id));
        }
        if !self.http()?.writing().registers {
            return Err(RunError::stop(format!(
                "subject {subject:?} lacks its schema, and auto.register.schemas is false. Register it"
            )));
        }
        let is_registering = self.is_registering.load(Ordering::Relaxed);
        let id = if is_registering { self.find(&subject, &schema, true)?.id } else { None };
        all.push(Unregistered { subject, schema, lacking, id });
        Ok(SchemaId::Number(id.unwrap_or(stand_in(all.len() - 1))))
    }
}

impl SchemaLookup for Registrar {
    fn lookup(&self, query: &Query) -> Answer {
        let Some(SchemaId::Number(number @ ..0)) = query.id else {
            return self.registry.lookup(query);
        };
        let all = self.unregistered.lock();
        let schema = all.get((-1 - number) as usize).map(|it| &it.schema);
        let Some((schema, (root, imports))) =
            schema.and_then(|it| Some((it, it.files.split_last()?)))
        else {
            return Answer::Unknown;
        };
        let references =
            imports.iter().map(|it| Reference { name: it.path.clone(), text: it.text.clone() });
        Answer::Found(Arc::new(RegisteredSchema {
            kind: schema.kind.clone(),
            text: root.text.clone(),
            references: references.collect(),
            opaque_rule: None,
        }))
    }
}
