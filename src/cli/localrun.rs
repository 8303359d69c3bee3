//! `localrun`: the flags of `pulsar-admin sources localrun` and `sinks localrun`, each as a key of the file.

use std::path::PathBuf;

use clap::Args;

use super::common::text_flag;
use super::run::RunFlags;
use super::{Common, Failure};
use crate::config::{Flag, FlagValue};
use crate::observe;

const SECRETS_PROVIDERS: [&str; 2] = [
    "org.apache.pulsar.functions.secretsprovider.ClearTextSecretsProvider",
    "org.apache.pulsar.functions.secretsprovider.EnvironmentBasedSecretsProvider",
];

#[derive(Args)]
pub struct Localrun {
    /// The connector's file
    #[arg(long, value_name = "FILE", alias = "sourceConfigFile")]
    #[arg(visible_alias = "sink-config-file", alias = "sinkConfigFile")]
    source_config_file: Option<PathBuf>,
    /// Replaces the whole of configs
    #[arg(long, value_name = "JSON", alias = "sourceConfig")]
    #[arg(visible_alias = "sink-config", alias = "sinkConfig")]
    source_config: Option<String>,
    /// Replaces the whole of producerConfig
    #[arg(long, value_name = "JSON")]
    producer_config: Option<String>,
    /// Replaces the whole of secrets
    #[arg(long, value_name = "JSON")]
    secrets: Option<String>,
    /// Replaces tenant
    #[arg(long)]
    tenant: Option<String>,
    /// Replaces namespace
    #[arg(long)]
    namespace: Option<String>,
    /// Replaces name
    #[arg(long)]
    name: Option<String>,
    /// Replaces parallelism
    #[arg(long, value_name = "N")]
    parallelism: Option<String>,
    /// Replaces processingGuarantees
    #[arg(long, value_name = "GUARANTEE", alias = "processingGuarantees")]
    processing_guarantees: Option<String>,
    /// Replaces className
    #[arg(long, value_name = "CLASS", alias = "className")]
    classname: Option<String>,
    /// Replaces batchBuilder
    #[arg(long, value_name = "BUILDER")]
    batch_builder: Option<String>,
    /// Replaces pulsar.authPlugin
    #[arg(long, value_name = "CLASS", alias = "clientAuthPlugin")]
    client_auth_plugin: Option<String>,
    /// Replaces pulsar.authParams
    #[arg(long, value_name = "PARAMS", alias = "clientAuthParams")]
    client_auth_params: Option<String>,
    /// Replaces pulsar.useTls
    #[arg(long, value_name = "BOOL", alias = "use_tls")]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    use_tls: Option<String>,
    /// Replaces pulsar.tlsAllowInsecureConnection
    #[arg(long, value_name = "BOOL", alias = "tls_allow_insecure")]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    tls_allow_insecure: Option<String>,
    /// Replaces pulsar.tlsHostnameVerificationEnable
    #[arg(long, value_name = "BOOL", alias = "hostname_verification_enabled")]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    hostname_verification_enabled: Option<String>,
    /// Replaces pulsar.tlsTrustCertsFilePath
    #[arg(long, value_name = "FILE", alias = "tls_trust_cert_path")]
    tls_trust_cert_path: Option<String>,
    /// The same as --http :PORT
    #[arg(long, value_name = "PORT", conflicts_with = "http")]
    metrics_port_start: Option<u16>,
    #[arg(long, hide = true)]
    batch_source_config: Option<String>,
    #[arg(long, hide = true, value_parser = SECRETS_PROVIDERS)]
    secrets_provider_classname: Option<String>,
    /// Flags that matter only to a Pulsar Functions worker.
    #[arg(
        long = "archive",
        short = 'a',
        short_alias = 't',
        hide = true,
        allow_hyphen_values = true
    )]
    #[arg(aliases = [
        "source-type", "schema-type", "deserialization-classname", "deserializationClassName",
        "cpu", "ram", "disk", "custom-runtime-options", "runtime", "runtime-flags", "log-topic",
        "secrets-provider-config", "state-storage-service-url", "sink-type", "timeout-ms",
        "negative-ack-redelivery-delay-ms", "transform-function-classname",
        "transform-function-config",
    ])]
    _unused: Vec<String>,
    #[command(flatten)]
    sink: SinkFlags,
    #[command(flatten)]
    flags: RunFlags,
}

#[derive(Args)]
struct SinkFlags {
    /// Replaces a sink's inputs. Commas separate them
    #[arg(long, short = 'i', value_name = "TOPICS")]
    inputs: Option<String>,
    /// Replaces topicsPattern
    #[arg(long, value_name = "PATTERN", alias = "topicsPattern")]
    topics_pattern: Option<String>,
    /// Replaces the whole of inputSpecs
    #[arg(long, value_name = "JSON")]
    input_specs: Option<String>,
    /// Replaces topicToSchemaType
    #[arg(long, value_name = "JSON")]
    custom_schema_inputs: Option<String>,
    /// Replaces topicToSerdeClassName
    #[arg(long, value_name = "JSON", alias = "customSerdeInputs")]
    custom_serde_inputs: Option<String>,
    /// Replaces sourceSubscriptionName
    #[arg(long, value_name = "NAME", alias = "subsName")]
    subs_name: Option<String>,
    /// Replaces sourceSubscriptionPosition
    #[arg(long, value_name = "POSITION")]
    subs_position: Option<String>,
    /// Replaces maxMessageRetries
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    max_redeliver_count: Option<String>,
    /// Replaces deadLetterTopic
    #[arg(long, value_name = "TOPIC")]
    dead_letter_topic: Option<String>,
    #[arg(long, hide = true)]
    transform_function: Option<String>,
    /// Flags that ask for no more than a sink does anyway.
    #[arg(long = "retain-ordering", hide = true, num_args = 0..=1)]
    #[arg(aliases = ["retainOrdering", "retain-key-ordering", "auto-ack", "cleanup-subscription"])]
    _unused_switches: Vec<String>,
}

impl Localrun {
    pub(super) fn execute(mut self, common: &Common) -> Result<(), Failure> {
        if let Some(port) = self.metrics_port_start {
            self.flags.http = Some(observe::everywhere(port));
        }
        let flags = Vec::from_iter(self.keys().into_iter().chain(common.flags()));
        self.flags.run(common, self.source_config_file.as_slice(), &flags)
    }

    fn keys(&self) -> Vec<Flag> {
        let document = |name, path, value: &Option<String>| {
            Some(Flag { name, path, value: FlagValue::Document(value.clone()?) })
        };
        let sink = &self.sink;
        let flags = [
            document("--source-config", "configs", &self.source_config),
            document("--producer-config", "producerConfig", &self.producer_config),
            document("--secrets", "secrets", &self.secrets),
            text_flag("--batch-source-config", "batchSourceConfig", &self.batch_source_config),
            text_flag("--inputs", "inputs", &sink.inputs),
            text_flag("--topics-pattern", "topicsPattern", &sink.topics_pattern),
            document("--input-specs", "inputSpecs", &sink.input_specs),
            document("--custom-schema-inputs", "topicToSchemaType", &sink.custom_schema_inputs),
            document("--custom-serde-inputs", "topicToSerdeClassName", &sink.custom_serde_inputs),
            text_flag("--subs-name", "sourceSubscriptionName", &sink.subs_name),
            text_flag("--subs-position", "sourceSubscriptionPosition", &sink.subs_position),
            text_flag("--max-redeliver-count", "maxMessageRetries", &sink.max_redeliver_count),
            text_flag("--dead-letter-topic", "deadLetterTopic", &sink.dead_letter_topic),
            text_flag("--transform-function", "transformFunction", &sink.transform_function),
            text_flag("--tenant", "tenant", &self.tenant),
            text_flag("--namespace", "namespace", &self.namespace),
            text_flag("--name", "name", &self.name),
            text_flag("--parallelism", "parallelism", &self.parallelism),
            text_flag(
                "--processing-guarantees",
                "processingGuarantees",
                &self.processing_guarantees,
            ),
            text_flag("--classname", "className", &self.classname),
            text_flag("--batch-builder", "batchBuilder", &self.batch_builder),
            text_flag("--client-auth-plugin", "pulsar/authPlugin", &self.client_auth_plugin),
            text_flag("--client-auth-params", "pulsar/authParams", &self.client_auth_params),
            text_flag("--use-tls", "pulsar/useTls", &self.use_tls),
            text_flag(
                "--tls-allow-insecure",
                "pulsar/tlsAllowInsecureConnection",
                &self.tls_allow_insecure,
            ),
            text_flag(
                "--hostname-verification-enabled",
                "pulsar/tlsHostnameVerificationEnable",
                &self.hostname_verification_enabled,
            ),
            text_flag(
                "--tls-trust-cert-path",
                "pulsar/tlsTrustCertsFilePath",
                &self.tls_trust_cert_path,
            ),
        ];
        flags.into_iter().flatten().collect()
    }
}
