//! Whether a topic takes today's schemas, and those that the registry would allow tomorrow.

use itertools::Itertools;
use reqwest::Method;
use serde_json::{Value, json};

use super::Findings;
use super::source::Source;
use super::target::Target;
use crate::convert::format::{Format, Side};
use crate::convert::message::difference;
use crate::model::text::shell_word;
use crate::model::{Schema, SchemaKind, TopicName};
use crate::pulsar::admin::{Admin, Policy, escaped_name};
use crate::pulsar::{Error, key_value_shape};
use crate::registry::Registry;
use crate::table::{Envelope, OperatorSettings};

pub async fn check(
    target: &Target<'_>,
    sources: &[&Source],
    registry: Option<&Registry>,
    report: &mut Findings<'_>,
) -> Result<(), Error> {
    let schemas: Vec<&Schema> = sources.iter().flat_map(|it| &it.schemas).map(|it| &**it).collect();
    if sources.is_empty() || (schemas.is_empty() && registry.is_none()) {
        return Ok(());
    }
    let strategy = match target.creation().and_then(|it| it.schema_compatibility.clone()) {
        Some(own) => Some(own),
        None => {
            let found = target.policy(Policy::SchemaStrategy, report).await?;
            found.and_then(|name| name.as_str().map(String::from))
        }
    };
    check_types(target, &schemas, strategy.as_deref(), report);
    check_schemas(target, &schemas, strategy.as_deref(), report).await?;
    if let (Some(strategy), Some(registry)) = (strategy, registry) {
        compare_rules(target, sources, &strategy, registry, report).await;
    }
    Ok(())
}

/// To Pulsar, a record of another name is an incompatible version.
fn check_types(
    target: &Target,
    schemas: &[&Schema],
    strategy: Option<&str>,
    report: &mut Findings,
) {
    let type_of = |schema: &&Schema| {
        let half = |side| schema.properties.get(&format!("{side}.schema.name"));
        match half(Side::Key).zip(half(Side::Value)) {
            Some((key, value)) => format!("{key} with {value}"),
            None => schema.name.clone(),
        }
    };
    let types = Vec::from_iter(schemas.iter().map(type_of).unique());
    if types.len() < 2 || strategy == Some("ALWAYS_COMPATIBLE") {
        return;
    }
    let (topic, types) = (&target.topic, types.join(", "));
    let message = |verb| {
        format!("{topic} would get several record types ({types}), and {verb} all but the first")
    };
    match strategy {
        Some(_) => report.fail(message("refuse"), relaxing(target)),
        None => report.warn(message("by default refuses"), relaxing(target)),
    }
}

async fn check_schemas(
    target: &Target<'_>,
    schemas: &[&Schema],
    strategy: Option<&str>,
    report: &mut Findings<'_>,
) -> Result<(), Error> {
    let topic = &target.topic;
    let stored = match target.partitions {
        Some(_) => target.client.schema(topic, None).await?,
        None => None,
    };
    for ours in schemas {
        let refusal =
            |why: &str| format!("{topic} would refuse the schema ({}): {why}", ours.origin);
        let same_kind = stored.as_ref().filter(|stored| stored.kind == ours.kind);
        if let Some(stored) = same_kind.filter(|stored| stored.data == ours.data) {
            // The broker tells KeyValue schemas apart by their data alone.
            let (theirs, ours) = (key_value_shape(stored), key_value_shape(ours));
            if theirs != ours {
                let why = format!("it holds {theirs}, and ours is {ours}");
                report.fail(refusal(&why), "use another topic, or the formats that this one has");
            }
            continue;
        }
        let why = match (target.client.admin(), &stored) {
            (_, None) => None,
            _ if strategy == Some("ALWAYS_COMPATIBLE") => None,
            (_, Some(stored)) if same_kind.is_none() => Some(format!(
                "it holds {}, and ours is {}",
                stored.kind.java_name(),
                ours.kind.java_name()
            )),
            (Some(admin), Some(stored)) => {
                let objection = brokers_objection(admin, topic, ours).await?;
                objection.map(|why| difference(stored, ours).unwrap_or(why))
            }
            (None, _) => None,
        };
        if let Some(why) = why {
            report.fail(refusal(&why), format!("use another topic, or run {}", relax(topic)));
        } else if target.policy(Policy::SchemaUpdates, report).await? == Some(false.into()) {
            report.fail(
                refusal("its namespace takes no new schema from producers"),
                format!(
                    "upload the schema, or run pulsar-admin namespaces \
                     set-is-allow-auto-update-schema --enable {}",
                    shell_word(topic.full_namespace())
                ),
            );
        }
    }
    Ok(())
}

/// Runs the broker's own test, which stores nothing. It fails with a 500 and its reason.
async fn brokers_objection(
    admin: &Admin,
    topic: &TopicName,
    schema: &Schema,
) -> Result<Option<String>, Error> {
    let body = json!({
        "type": schema.kind.java_name(),
        "schema": admin_text(schema),
        "properties": schema.properties,
    });
    let ask = async |what: &str| {
        admin
            .call(Method::POST, &format!("schemas/{}/{what}", escaped_name(topic)), Some(&body))
            .await
    };
    // Any stored version is taken without a test.
    if ask("version").await?.json["version"].as_i64().is_some_and(|version| version >= 0) {
        return Ok(None);
    }
    let reply = ask("compatibility").await?;
    let is_incompatible = reply.json["compatibility"] == false
        || reply.json["reason"].as_str().is_some_and(|why| why.contains("IncompatibleSchema"));
    let reason = reply.reason().unwrap_or_else(|| "it is not compatible".into());
    // What follows is the start of a schema that was printed over many lines.
    Ok(is_incompatible.then(|| reason.split(": org.apache").next().unwrap_or_default().into()))
}

/// The admin API wants KeyValue as JSON, where the binary protocol has two sized parts.
fn admin_text(schema: &Schema) -> String {
    if schema.kind != SchemaKind::KeyValue {
        return String::from_utf8_lossy(&schema.data).into();
    }
    let mut rest = &schema.data[..];
    let mut part = || {
        let length = u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?);
        serde_json::from_slice::<Value>(rest.split_off(..length as usize)?).ok()
    };
    let (key, value) = (part().unwrap_or("".into()), part().unwrap_or("".into()));
    json!({"key": key, "value": value}).to_string()
}

async fn compare_rules(
    target: &Target<'_>,
    sources: &[&Source],
    strategy: &str,
    registry: &Registry,
    report: &mut Findings<'_>,
) {
    let (topic, formats) = (&target.topic, target.connector.output_formats(target.settings));
    // A join and an envelope write schemas of their own making, which the registry does not rule.
    match target.connector.table.as_ref().map(|plan| &plan.settings.operator) {
        None => {}
        Some(OperatorSettings::Changelog(it)) if it.envelope == Envelope::None => {}
        Some(_) => return,
    }
    // Pulsar compares Protobuf schemas only by their root's name.
    let evolves = |format| {
        format == Format::Avro || (format == Format::Protobuf && strategy == "ALWAYS_INCOMPATIBLE")
    };
    let sides = [(Side::Key, formats.key), (Side::Value, formats.value)];
    for (side, _) in sides.into_iter().filter(|(_, format)| evolves(*format)) {
        for subject in sources.iter().map(|source| side.subject(&source.topic)) {
            let rule = match registry.compatibility(&subject).await {
                Ok(Some(rule)) => rule,
                // Confluent's default, for a registry that does not tell.
                Ok(None) | Err(_) => "BACKWARD".into(),
            };
            if is_stricter(strategy, &rule) {
                report.warn(
                    format!(
                        "the compatibility rule of {topic} ({strategy}) is stricter than the \
                         registry's for {subject} ({rule}): a new version may stop the connector"
                    ),
                    relaxing(target),
                );
            }
        }
    }
}

fn relaxing(target: &Target) -> String {
    match target.creation() {
        Some(_) => "set createTopic.schemaCompatibility: ALWAYS_COMPATIBLE".into(),
        None => relax(&target.topic),
    }
}

fn relax(topic: &TopicName) -> String {
    format!(
        "pulsar-admin topicPolicies set-schema-compatibility-strategy -s ALWAYS_COMPATIBLE {}",
        shell_word(topic)
    )
}

/// Whether Pulsar's `strategy` demands anything that the registry's `rule` does not.
fn is_stricter(strategy: &str, rule: &str) -> bool {
    let demands = |name: &str| {
        let either = |direction| name.starts_with(direction) || name.starts_with("FULL");
        [
            either("BACKWARD"),
            either("FORWARD"),
            name.ends_with("TRANSITIVE"),
            name == "ALWAYS_INCOMPATIBLE",
        ]
    };
    demands(strategy).into_iter().zip(demands(rule)).any(|(pulsar, registry)| pulsar && !registry)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_is_stricter_if_it_demands_anything_more() {
        for (strategy, rule, expected) in [
            ("FULL", "BACKWARD", true),
            ("FORWARD", "BACKWARD_TRANSITIVE", true),
            ("BACKWARD", "NONE", true),
            ("FULL_TRANSITIVE", "FULL", true),
            ("ALWAYS_INCOMPATIBLE", "FULL_TRANSITIVE", true),
            ("FULL", "FULL", false),
            ("BACKWARD", "FULL_TRANSITIVE", false),
            ("ALWAYS_COMPATIBLE", "NONE", false),
        ] {
            assert_eq!(is_stricter(strategy, rule), expected, "{strategy} {rule}");
        }
    }
}
