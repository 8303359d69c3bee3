//! The registry's REST API: a schema with all its references, and a subject's compatibility rule.

use std::collections::{HashMap, HashSet, VecDeque};

use schema_registry_converter::schema_registry_common::{RawRegisteredSchema, RegisteredReference};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::http::{Failure, Http, Reply};
use super::{Query, Reference, RegisteredSchema, SchemaId, SchemaType};
use crate::security::AccessError;

const MAX_REFERENCES: usize = 1000;

#[derive(Clone, Debug, Deserialize)]
struct SchemaReply {
    schema: String,
    #[serde(rename = "ruleSet")]
    rules: Option<RuleSet>,
    #[serde(flatten)]
    about: RawRegisteredSchema,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RuleSet {
    domain_rules: Option<Vec<Rule>>,
    encoding_rules: Option<Vec<Rule>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Rule {
    name: String,
    r#type: String,
    disabled: bool,
}

#[derive(Deserialize)]
struct Config {
    #[serde(rename = "compatibilityLevel", alias = "compatibility")]
    level: Option<String>,
}

/// The fetch of one schema. It keeps what it has across attempts, so that a schema with many
/// references gets past a rate limit.
#[derive(Debug, Default)]
pub(super) struct Fetch {
    root: Option<SchemaReply>,
    versions: HashMap<(String, u32), SchemaReply>,
}

impl Fetch {
    /// `None`: the registry is there, and does not have it.
    pub(super) async fn attempt(
        &mut self,
        http: &Http,
        query: &Query,
    ) -> Result<Option<RegisteredSchema>, Failure> {
        if self.root.is_none() {
            self.root = root(http, query).await?;
        }
        let Some(root) = self.root.clone() else { return Ok(None) };
        let kind = match root.about.schema_type.as_deref() {
            None | Some("AVRO") => SchemaType::Avro,
            Some("PROTOBUF") => SchemaType::Protobuf,
            Some("JSON") => SchemaType::Json,
            Some(other) => SchemaType::Other(other.into()),
        };
        // Pulsar is never given a JSON Schema, so its references are not needed.
        let references = match kind {
            SchemaType::Avro | SchemaType::Protobuf => self.references(http, &root).await?,
            _ => Vec::new(),
        };
        let opaque_rule = root.rules.as_ref().and_then(RuleSet::opaque_rule);
        Ok(Some(RegisteredSchema { kind, text: root.schema, references, opaque_rule }))
    }

    async fn references(
        &mut self,
        http: &Http,
        root: &SchemaReply,
    ) -> Result<Vec<Reference>, Failure> {
        let refused = |problem: String| AccessError::Refused(format!("{} {problem}", http.name()));
        let root_subject = root.about.subject.as_deref().unwrap_or_default();
        let mut waiting: VecDeque<_> = references_of(root, root_subject).collect();
        let (mut seen, mut references) = (HashSet::new(), Vec::new());
        while let Some((name, version)) = waiting.pop_front() {
            if !seen.insert((name.clone(), version.clone())) {
                continue;
            }
            if seen.len() > MAX_REFERENCES {
                return Err(refused("gave a schema with over 1,000 references".into()).into());
            }
            let (subject, number) = (&version.0, version.1.to_string());
            if !self.versions.contains_key(&version) {
                let path = ["subjects", subject, "versions", &number];
                let Reply::Found(reply) = http.get(&path, &[("deleted", "true")]).await? else {
                    let problem = format!(
                        "lacks version {number} of subject {subject:?}, which a schema refers to. \
                         Register it again"
                    );
                    return Err(refused(problem).into());
                };
                self.versions.insert(version.clone(), reply);
            }
            let reply = &self.versions[&version];
            waiting.extend(references_of(reply, subject));
            references.push(Reference { name, text: reply.schema.clone() });
        }
        Ok(references)
    }
}

async fn root(http: &Http, Query { subject, id }: &Query) -> Result<Option<SchemaReply>, Failure> {
    let reply = match id {
        None => http.get_from_any(&["subjects", subject, "versions", "latest"], &[]).await?,
        Some(SchemaId::Guid(guid)) => {
            http.get(&["schemas", "guids", &guid.to_string()], &[]).await?
        }
        Some(SchemaId::Number(..0)) => Reply::Missing,
        Some(SchemaId::Number(number)) => {
            let path = ["schemas", "ids", &number.to_string()];
            match http.get_from_any(&path, &[("subject", subject)]).await? {
                // Under the record name strategies, the id belongs to some other subject.
                Reply::Missing => http.get(&path, &[]).await?,
                reply => reply,
            }
        }
    };
    match reply {
        Reply::Found(reply) => Ok(Some(reply)),
        Reply::Missing => Ok(None),
        // Not every registry has GUIDs, or Confluent's codes. But a wrong URL must not make
        // records bad.
        Reply::NoSuchPath => probe(http).await.map(|()| None),
    }
}

/// Whether a registry is at the URL, and takes our login.
pub(super) async fn probe(http: &Http) -> Result<(), Failure> {
    for path in [&["schemas", "types"][..], &["subjects"]] {
        if let Reply::Found(_) = http.get_from_any::<Vec<IgnoredAny>>(path, &[]).await? {
            return Ok(());
        }
    }
    let cause = format!("{} answered 404 Not Found. Check schema.registry.url", http.name());
    Err(AccessError::Unreachable(cause).into())
}

/// The subject's own rule, or else the registry's.
pub(super) async fn compatibility(http: &Http, subject: &str) -> Result<Option<String>, Failure> {
    for path in [&["config", subject][..], &["config"]] {
        if let Reply::Found(Config { level: Some(level) }) = http.get_from_any(path, &[]).await? {
            return Ok(Some(level));
        }
    }
    Ok(None)
}

/// Each reference's name, subject and version. A subject with no context takes its parent's.
fn references_of(
    reply: &SchemaReply,
    parent: &str,
) -> impl Iterator<Item = (String, (String, u32))> {
    let context = parent.strip_prefix(":.").and_then(|rest| rest.split_once(':'));
    let references = reply.about.references.iter().flatten();
    references.map(move |RegisteredReference { name, subject, version, .. }| {
        let subject = match context {
            Some((context, _)) if !subject.starts_with(":.") => format!(":.{context}:{subject}"),
            _ => subject.clone(),
        };
        (name.clone(), (subject, *version))
    })
}

impl RuleSet {
    fn opaque_rule(&self) -> Option<String> {
        let encrypting =
            self.domain_rules.iter().flatten().filter(|it| it.r#type.contains("ENCRYPT"));
        let rule =
            self.encoding_rules.iter().flatten().chain(encrypting).find(|it| !it.disabled)?;
        Some(format!("the rule {:?} of type {:?}", rule.name, rule.r#type))
    }
}
