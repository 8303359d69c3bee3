//! Pulsar's error in words for the operator, with a hint at what to do.

use crate::model::text::shell_word;
use crate::model::{Awaited, RunError, Schema, TopicName};
use crate::pulsar;
use crate::pulsar::ServerError;

pub const PRODUCERS_NEEDED: &str = "Each member needs a producer on every partition, and under \
                                    EFFECTIVELY_ONCE each Kafka partition does";

impl RunError {
    /// `schema` is the one that the request carried.
    pub fn pulsar(error: &pulsar::Error, topic: &TopicName, schema: Option<&Schema>) -> Self {
        let text = match error {
            pulsar::Error::Unreachable(why) | pulsar::Error::Refused(why) => why.clone(),
            _ if error.is_about_schema() => {
                let origin = schema.map_or("messages without a schema", |schema| &schema.origin);
                let hint = schema_hint(error, topic, schema.is_some());
                format!("{topic} refuses {origin}: {error}. {hint}")
            }
            _ => match write_hint(error, topic) {
                Some(hint) => format!("cannot write to {topic}: {error}. {hint}"),
                None => format!("cannot write to {topic}: {error}"),
            },
        };
        let awaited = if error.is_about_schema() { Awaited::Schema } else { Awaited::Pulsar };
        Self::new(error.class(), text).awaiting(awaited)
    }
}

pub fn needs_deduplication(topic: &TopicName) -> String {
    format!(
        "EFFECTIVELY_ONCE needs deduplication, which is off for {topic}. Turn it on: pulsar-admin \
         topicPolicies set-deduplication --enable {}",
        shell_word(topic)
    )
}

fn schema_hint(error: &pulsar::Error, topic: &TopicName, has_schema: bool) -> String {
    let (name, namespace) = (shell_word(topic), shell_word(topic.full_namespace()));
    match error.code() {
        None => format!(
            "Pulsar would mislabel our messages. Write to another topic, or drop its schemas: \
             pulsar-admin schemas delete {name}"
        ),
        Some(ServerError::UnknownError) => format!(
            "Pulsar cannot parse this schema or one that the topic holds. To drop those: \
             pulsar-admin schemas delete {name}"
        ),
        _ if !has_schema => format!(
            "Use a format with the topic's schema, or run: pulsar-admin namespaces \
             set-schema-validation-enforce --disable {namespace}"
        ),
        _ if error.says("auto updating is disabled") => format!(
            "To let it in, run: pulsar-admin namespaces set-is-allow-auto-update-schema --enable \
             {namespace}"
        ),
        _ if error.says("invalid schema definition") => {
            "Set its format to bytes to copy such records as they are".into()
        }
        _ => format!(
            "To let it in, run: pulsar-admin topicPolicies set-schema-compatibility-strategy -s \
             ALWAYS_COMPATIBLE {name}"
        ),
    }
}

fn write_hint(error: &pulsar::Error, topic: &TopicName) -> Option<String> {
    use ServerError::*;
    let (name, namespace) = (shell_word(topic), shell_word(topic.full_namespace()));
    Some(match error.code()? {
        _ if error.lacks_namespace() => {
            format!("Create its namespace: pulsar-admin namespaces create {namespace}")
        }
        TopicNotFound => format!("Set createTopic, or run: pulsar-admin topics create {name}"),
        TopicTerminatedError => "It is terminated: write to another topic".into(),
        AuthenticationError => "Check pulsar.authPlugin and authParams".into(),
        AuthorizationError if error.is_denial() => format!(
            "Grant the right (and consume too, for an initialSubscriptionName): pulsar-admin \
             topics grant-permission --actions produce --role ROLE {name}"
        ),
        AuthorizationError => "The broker failed to look up our rights. If that lasts, check that \
                               the tenant and the namespace exist, and see the broker's log"
            .into(),
        // The places may be those of a member that has died, so this is waited out.
        ProducerBusy if error.says("max producers") => {
            format!(
                "{PRODUCERS_NEEDED}. Raise maxProducersPerTopic: {}",
                lift_producer_limit(topic)
            )
        }
        MetadataError if error.says("encryption is required") => format!(
            "The bridge does not encrypt messages. Write to another namespace, or run: \
             pulsar-admin namespaces set-encryption-required --disable {namespace}"
        ),
        _ if error.is_over_quota() => {
            "Let its subscriptions catch up, or raise its backlog quota".into()
        }
        _ if error.is_retriable() => return None,
        _ => "Check the topic's name and policies".into(),
    })
}

pub fn lift_producer_limit(topic: &TopicName) -> String {
    format!("pulsar-admin topicPolicies set-max-producers -p 0 {}", shell_word(topic))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ErrorClass;

    fn answer(code: ServerError, message: &str) -> RunError {
        let error = pulsar::Error::Server { broker: "b".into(), code, message: message.into() };
        RunError::pulsar(&error, &"orders".parse().unwrap(), None)
    }

    #[test]
    fn what_passes_is_retried_and_what_lasts_has_a_hint() {
        use ServerError::*;
        for (code, message) in [
            (ProducerBlockedQuotaExceededException, ""),
            (ProducerBusy, ""),
            (ServiceNotReady, ""),
            (UnknownError, ""),
            (AuthorizationError, "Exception occurred while trying to authorize lookup"),
            (NotAllowedError, "Exceed maximum message size"),
        ] {
            assert_eq!(answer(code, message).class, ErrorClass::Retry, "{code:?}");
        }
        for (code, message, hint) in [
            (TopicNotFound, "", "topics create persistent://public/default/orders"),
            (MetadataError, "Namespace not found", "namespaces create public/default"),
            (AuthorizationError, "Client is not authorized to Produce", "grant-permission"),
        ] {
            let error = answer(code, message);
            assert_eq!((error.class, error.text.contains(hint)), (ErrorClass::Stop, true));
        }
    }
}
