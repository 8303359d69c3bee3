//! What an error means for a worker, and what the operator is told.

use crate::convert::message::ConvertError;
use crate::kafka;
use crate::model::text::shell_word;
use crate::model::{BadRecord, Schema, TopicName};
use crate::pulsar::{self, ServerError};

pub const PRODUCERS_NEEDED: &str = "Each member needs a producer on every partition, and under \
                                    EFFECTIVELY_ONCE each Kafka partition does";

pub enum Fault<'a> {
    Kafka(kafka::Error),
    /// `schema` is the one that the request carried.
    Pulsar {
        error: pulsar::Error,
        topic: &'a TopicName,
        schema: Option<&'a Schema>,
    },
    DeduplicationOff(&'a TopicName),
    Convert(ConvertError),
    TooLarge {
        bytes: usize,
        /// A topic's own limit is not announced.
        limit: Option<usize>,
        topic: &'a TopicName,
        may_chunk: bool,
    },
    TooManyLines {
        lines: usize,
        limit: usize,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// With what is waited for, unless the wait is an ordinary one.
    Retry(Option<String>),
    /// The record can never be sent as configured. `errors.policy` says what follows.
    Bad(BadRecord),
    Stop(String),
}

pub fn judge(fault: Fault<'_>) -> Verdict {
    match fault {
        Fault::Kafka(error) if !error.is_retriable() => Verdict::Stop(error.with_hint()),
        Fault::Kafka(error) => Verdict::Retry(Some(error.with_hint())),
        Fault::Pulsar { error, topic, schema } => judge_pulsar(&error, topic, schema),
        Fault::DeduplicationOff(topic) => Verdict::Stop(format!(
            "EFFECTIVELY_ONCE needs deduplication, which is off for {topic}. Turn it on: \
             pulsar-admin topicPolicies set-deduplication --enable {}",
            shell_word(topic)
        )),
        Fault::Convert(ConvertError::Pending { waiting_for }) => Verdict::Retry(waiting_for),
        Fault::Convert(ConvertError::Bad(bad)) => Verdict::Bad(bad),
        Fault::Convert(ConvertError::Fatal(cause)) => Verdict::Stop(cause),
        Fault::TooLarge { bytes, limit, topic, may_chunk } => {
            let cure = match may_chunk {
                true => "Chunks do not help, as each repeats the key and properties. Raise",
                false => "Set producerConfig.chunkingEnabled, or raise",
            };
            let limit =
                limit.map_or("has refused that size".into(), |it| format!("takes at most {it}"));
            Verdict::Bad(BadRecord::new(
                "too_large",
                format!(
                    "its message is too large: {bytes} bytes, and {topic} {limit}. \
                     {cure} Pulsar's maxMessageSize"
                ),
            ))
        }
        Fault::TooManyLines { lines, limit } => Verdict::Bad(BadRecord::new(
            "too_many_lines",
            format!("it has {lines} lines, and a record may have {limit}. Split it in Kafka"),
        )),
    }
}

fn judge_pulsar(error: &pulsar::Error, topic: &TopicName, schema: Option<&Schema>) -> Verdict {
    let stop = |cure: &str| Verdict::Stop(format!("cannot write to {topic}: {error}. {cure}"));
    let retry =
        |hint: &str| Verdict::Retry(Some(format!("cannot write to {topic}: {error}{hint}")));
    let refuse_schema = |cure: String| {
        let origin = schema.map_or("messages without a schema", |schema| &schema.origin);
        Verdict::Stop(format!("{topic} refuses {origin}: {error}. {cure}"))
    };
    let (name, namespace) = (shell_word(topic), shell_word(topic.full_namespace()));
    let code = match error {
        pulsar::Error::Unreachable(why) => return Verdict::Retry(Some(why.clone())),
        pulsar::Error::Refused(why) => return Verdict::Stop(why.clone()),
        pulsar::Error::Migrated { .. } => {
            return Verdict::Stop(format!("cannot write to {topic}: {error}"));
        }
        pulsar::Error::SchemaMistaken { .. } => {
            return refuse_schema(format!(
                "Pulsar would mislabel our messages. Write to another topic, or drop its schemas: \
                 pulsar-admin schemas delete {name}"
            ));
        }
        pulsar::Error::Server { code, .. } => *code,
    };
    let lacks_namespace = ["namespace not found", "policies not found", "namespace does not exist"];
    match code {
        _ if lacks_namespace.iter().any(|sign| error.says(sign)) => {
            stop(&format!("Create its namespace: pulsar-admin namespaces create {namespace}"))
        }
        ServerError::IncompatibleSchema if schema.is_none() => refuse_schema(format!(
            "Use a format with the topic's schema, or run: pulsar-admin namespaces \
             set-schema-validation-enforce --disable {namespace}"
        )),
        ServerError::IncompatibleSchema if error.says("auto updating is disabled") => {
            refuse_schema(format!(
                "To let it in, run: pulsar-admin namespaces set-is-allow-auto-update-schema \
                 --enable {namespace}"
            ))
        }
        ServerError::IncompatibleSchema if error.says("invalid schema definition") => {
            refuse_schema("Set its format to bytes to copy such records as they are".into())
        }
        ServerError::IncompatibleSchema => refuse_schema(format!(
            "To let it in, run: pulsar-admin topicPolicies set-schema-compatibility-strategy \
             -s ALWAYS_COMPATIBLE {name}"
        )),
        ServerError::UnknownError if schema.is_some() && error.says("org.apache.avro") => {
            refuse_schema(format!(
                "Pulsar cannot parse this schema or one that the topic holds. To drop those: \
                 pulsar-admin schemas delete {name}"
            ))
        }
        ServerError::TopicNotFound => {
            stop(&format!("Set createTopic, or run: pulsar-admin topics create {name}"))
        }
        ServerError::TopicTerminatedError => stop("It is terminated: write to another topic"),
        ServerError::AuthenticationError => stop("Check pulsar.authPlugin and authParams"),
        ServerError::AuthorizationError if error.is_denial() => stop(&format!(
            "Grant the right (and consume too, for an initialSubscriptionName): pulsar-admin \
             topics grant-permission --actions produce --role ROLE {name}"
        )),
        ServerError::AuthorizationError => retry(
            ". The broker failed to look up our rights. If that lasts, check that the tenant and \
             the namespace exist, and see the broker's log",
        ),
        // The places may be those of a member that has died, so this does not stop.
        ServerError::ProducerBusy if error.says("max producers") => retry(&format!(
            ". {PRODUCERS_NEEDED}. Raise maxProducersPerTopic: {}",
            lift_producer_limit(topic)
        )),
        ServerError::MetadataError if error.says("encryption is required") => stop(&format!(
            "The bridge does not encrypt messages. Write to another namespace, or run: \
             pulsar-admin namespaces set-encryption-required --disable {namespace}"
        )),
        ServerError::NotAllowedError if is_about_size(error) => retry(""),
        ServerError::NotAllowedError
        | ServerError::InvalidTopicName
        | ServerError::UnsupportedVersionError => stop("Check the topic's name and policies"),
        _ if error.is_over_quota() => {
            retry(". Let its subscriptions catch up, or raise its backlog quota")
        }
        _ => retry(""),
    }
}

pub fn lift_producer_limit(topic: &TopicName) -> String {
    format!("pulsar-admin topicPolicies set-max-producers -p 0 {}", shell_word(topic))
}

/// A topic's own size limit is never announced, and shows only in this refusal.
pub fn is_about_size(error: &pulsar::Error) -> bool {
    matches!(
        error,
        pulsar::Error::Server { code: ServerError::NotAllowedError, message, .. }
            if message.contains("message size")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(code: ServerError, message: &str) -> Verdict {
        let error = pulsar::Error::Server { broker: "b".into(), code, message: message.into() };
        judge(Fault::Pulsar { error, topic: &"orders".parse().unwrap(), schema: None })
    }

    #[test]
    fn no_answer_of_a_broker_makes_a_record_bad() {
        for code in (0..32).filter_map(|code| ServerError::try_from(code).ok()) {
            assert!(!matches!(answer(code, ""), Verdict::Bad(_)), "{code:?}");
        }
    }

    #[test]
    fn what_passes_is_retried_and_what_lasts_names_its_cure() {
        for (code, message) in [
            (ServerError::ProducerBlockedQuotaExceededException, ""),
            (ServerError::ProducerBusy, ""),
            (ServerError::ServiceNotReady, ""),
            (
                ServerError::AuthorizationError,
                "Exception occurred while trying to authorize lookup",
            ),
            (ServerError::NotAllowedError, "Exceed maximum message size"),
        ] {
            assert!(matches!(answer(code, message), Verdict::Retry(Some(_))), "{code:?}");
        }
        for (code, message, cure) in [
            (ServerError::TopicNotFound, "", "topics create persistent://public/default/orders"),
            (ServerError::MetadataError, "Namespace not found", "namespaces create public/default"),
            (
                ServerError::AuthorizationError,
                "Client is not authorized to Produce",
                "grant-permission",
            ),
        ] {
            assert!(matches!(answer(code, message), Verdict::Stop(why) if why.contains(cure)));
        }
    }
}
