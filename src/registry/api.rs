//! The registry's REST API: a schema with all its references, and a subject's compatibility rule.

use std::collections::HashSet;

use reqwest::StatusCode;
use schema_registry_converter::schema_registry_common::{RawRegisteredSchema, RegisteredReference};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::http::{Failure, Http, Reply};
use crate::model::{Query, Reference, RegisteredSchema, SchemaId, SchemaType};
use crate::security::AccessError;

const MAX_REFERENCES: usize = 1000;
/// Of a schema and all its references together.
const MAX_TEXT_MIB: usize = 16;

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

#[derive(Deserialize)]
struct Version {
    subject: Option<String>,
}

pub(super) enum Outcome {
    Found(RegisteredSchema),
    /// The registry is there, and does not have it.
    Missing,
    /// Says which one.
    MissingReference(String),
}

/// The fetch of one schema. It keeps what it has across attempts, so that a schema with many
/// references gets past a rate limit.
#[derive(Debug, Default)]
pub(super) struct Fetch {
    root: Option<SchemaReply>,
    /// What is left of the walk through the references. The last comes next.
    steps: Vec<Step>,
    names: HashSet<String>,
    references: Vec<Reference>,
    text_bytes: usize,
}

#[derive(Debug)]
enum Step {
    Fetch(RegisteredReference),
    /// All that it refers to has been listed.
    List(Reference),
}

impl Fetch {
    pub(super) async fn attempt(&mut self, http: &Http, query: &Query) -> Result<Outcome, Failure> {
        if self.root.is_none() {
            self.root = root(http, query).await?;
            // Pulsar is never given a JSON Schema, so its references are not needed.
            if let Some(root) = &self.root
                && matches!(root.kind(), SchemaType::Avro | SchemaType::Protobuf)
            {
                self.text_bytes = root.schema.len();
                self.steps = root.steps(root.about.subject.as_deref().unwrap_or_default());
            }
        }
        if let Some(missing) = self.walk(http).await? {
            return Ok(Outcome::MissingReference(missing));
        }
        let Some(root) = self.root.take() else { return Ok(Outcome::Missing) };
        Ok(Outcome::Found(RegisteredSchema {
            kind: root.kind(),
            opaque_rule: root.rules.as_ref().and_then(RuleSet::opaque_rule),
            text: root.schema,
            references: std::mem::take(&mut self.references),
        }))
    }

    /// Ends early at a reference that is missing, and describes it.
    async fn walk(&mut self, http: &Http) -> Result<Option<String>, Failure> {
        let too_large = |limit: String| {
            let cause = format!("{} gave a schema with over {limit}", http.name());
            Err(AccessError::Refused(cause).into())
        };
        loop {
            let wanted = match self.steps.last() {
                None => return Ok(None),
                Some(Step::Fetch(wanted)) if !self.names.contains(&wanted.name) => wanted,
                Some(_) => {
                    if let Some(Step::List(reference)) = self.steps.pop() {
                        self.references.push(reference);
                    }
                    continue;
                }
            };
            let RegisteredReference { name, subject, version, .. } = wanted.clone();
            let path = ["subjects", &subject, "versions", &version.to_string()];
            let Reply::Found::<SchemaReply>(reply) =
                http.get(&path, &[("deleted", "true")]).await?
            else {
                let what = format!("version {version} of subject {subject:?}");
                return Ok(Some(format!("{what}, which a schema refers to")));
            };
            let further = reply.steps(&subject);
            self.text_bytes += reply.schema.len() + further.iter().map(Step::bytes).sum::<usize>();
            self.names.insert(name.clone());
            if self.names.len() > MAX_REFERENCES {
                return too_large("1,000 references".into());
            }
            if self.text_bytes > MAX_TEXT_MIB << 20 {
                return too_large(format!("{MAX_TEXT_MIB} MiB of text, counting its references"));
            }
            self.steps.pop();
            self.steps.push(Step::List(Reference { name, text: reply.schema }));
            self.steps.extend(further);
        }
    }
}

impl Step {
    fn bytes(&self) -> usize {
        match self {
            Self::Fetch(wanted) => wanted.name.len() + wanted.subject.len(),
            Self::List(reference) => reference.text.len(),
        }
    }
}

async fn root(http: &Http, Query { subject, id }: &Query) -> Result<Option<SchemaReply>, Failure> {
    let reply = match id {
        None => http.get_from_any(&["subjects", subject, "versions", "latest"], &[]).await?,
        Some(SchemaId::Guid(guid) | SchemaId::Glue(guid)) => {
            http.get(&["schemas", "guids", &guid.to_string()], &[]).await?
        }
        Some(SchemaId::Number(number)) => by_number(http, subject, *number).await?,
    };
    match reply {
        Reply::Found(reply) => Ok(Some(reply)),
        Reply::Missing => Ok(None),
        // Not every registry has GUIDs, or Confluent's codes. But a wrong URL must not make
        // records bad.
        Reply::NoSuchPath => ping(http).await.map(|()| None),
    }
}

/// Each context counts its own ids. An id that the subject lacks is looked for in the default
/// context, by us and by Confluent's server, where it may stand for quite another schema.
async fn by_number(http: &Http, subject: &str, number: i32) -> Result<Reply<SchemaReply>, Failure> {
    let path = ["schemas", "ids", &number.to_string()];
    let reply = match http.get_from_any::<SchemaReply>(&path, &[("subject", subject)]).await? {
        // Under the record name strategies, the id belongs to some other subject.
        Reply::Missing => http.get(&path, &[]).await?,
        reply => reply,
    };
    let Reply::Found(found) = &reply else { return Ok(reply) };
    let (found_in, owner) = split_context(found.about.subject.as_deref().unwrap_or_default());
    if owner == subject || !found_in.is_empty() {
        return Ok(reply);
    }
    let Some(context) = context_of(http, subject).await? else { return Ok(reply) };
    let mut reply = http.get::<SchemaReply>(&path, &[("subject", &context)]).await?;
    if let Reply::Found(found) = &mut reply {
        // Its references lie in that context too.
        found.about.subject.get_or_insert(context);
    }
    Ok(reply)
}

/// The context that `subject` lives in, unless that is the default one.
async fn context_of(http: &Http, subject: &str) -> Result<Option<String>, Failure> {
    match http.get_from_any(&["subjects", subject, "versions", "latest"], &[]).await {
        Ok(Reply::Found(Version { subject: Some(qualified) })) => {
            Ok(Some(split_context(&qualified).0.to_owned()).filter(|it| !it.is_empty()))
        }
        // A login or a proxy may allow nothing but the look-up by id.
        Ok(_)
        | Err(Failure { error: AccessError::Refused(_), .. })
        | Err(Failure { status: Some(StatusCode::NOT_FOUND), .. }) => Ok(None),
        Err(failure) => Err(failure),
    }
}

/// `:.eu:orders` is `:.eu:` and `orders`. The default context is empty.
fn split_context(subject: &str) -> (&str, &str) {
    match subject.strip_prefix(":.").and_then(|rest| rest.split_once(':')) {
        Some(("", name)) => ("", name),
        Some((_, name)) => (&subject[..subject.len() - name.len()], name),
        None => ("", subject),
    }
}

/// Whether a registry is at the URL, and takes our login.
pub(super) async fn ping(http: &Http) -> Result<(), Failure> {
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

impl SchemaReply {
    fn kind(&self) -> SchemaType {
        schema_type(self.about.schema_type.as_deref().unwrap_or("AVRO"))
    }

    /// Its references, the first last. One that names no context takes that of `subject`.
    fn steps(&self, subject: &str) -> Vec<Step> {
        let (context, _) = split_context(subject);
        let step = |reference: &RegisteredReference| {
            let mut reference = reference.clone();
            if !reference.subject.starts_with(":.") {
                reference.subject.insert_str(0, context);
            }
            Step::Fetch(reference)
        };
        self.about.references.iter().flatten().rev().map(step).collect()
    }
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

pub(super) fn schema_type(name: &str) -> SchemaType {
    match name {
        "AVRO" => SchemaType::Avro,
        "PROTOBUF" => SchemaType::Protobuf,
        "JSON" => SchemaType::Json,
        other => SchemaType::Other(other.into()),
    }
}
