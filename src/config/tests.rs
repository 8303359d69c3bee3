//! Whole files, from text to connector or to messages.

use std::time::Duration;

use super::*;
use crate::convert::format::{Format, KeyValueEncoding};
use crate::model::{Batching, Guarantee, HeaderForm, Retention, Topics};
use crate::table::OperatorSettings;
use crate::wire::Compression;

const MINIMAL: &str =
    "topicName: out\nconfigs:\n  bootstrapServers: k:9092\n  groupId: g\n  topic: t\n";

fn load_with(text: impl AsRef<[u8]>, defaults: &str, flags: &[Flag]) -> Loaded {
    let folder = tempfile::tempdir().unwrap();
    let (file, defaults_file) =
        (folder.path().join("orders.yaml"), folder.path().join("base.yaml"));
    std::fs::write(&file, text).unwrap();
    std::fs::write(&defaults_file, defaults).unwrap();
    let environment =
        |name: &str| matches!(name, "SECRET" | "groupId").then(|| "hunter 2".to_owned());
    Loader { defaults: Some(&defaults_file), flags, environment: &environment }.load(&[file])
}

fn only(mut loaded: Loaded) -> Connector {
    assert_eq!(loaded.problems, []);
    loaded.connectors.remove(0).1
}

fn good(text: impl AsRef<[u8]>) -> Connector {
    only(load_with(text, "", &[]))
}

/// Each as "line: message".
fn problems(text: impl AsRef<[u8]>) -> Vec<String> {
    let line = |it: &Problem| format!("{}: {}", it.place.line.unwrap_or(0), it.message);
    load_with(text, "", &[]).problems.iter().map(line).collect()
}

#[test]
fn a_minimal_file_gets_the_defaults() {
    let it = good(MINIMAL);
    assert_eq!((it.name.as_str(), it.parallelism), ("orders", 1));
    assert_eq!(
        (it.settings.formats.key, it.settings.formats.value),
        (Format::String, Format::Bytes)
    );
    assert_eq!(it.guarantee, Guarantee::AtLeastOnce);
    assert_eq!(it.settings.metadata.headers, Some(HeaderForm::List));
    assert_eq!(it.settings.producer.batching, Some(Batching::default()));
    assert_eq!(it.settings.producer.properties["id"], "public/default/orders");
    assert_eq!(it.target_of("t").unwrap().to_string(), "persistent://public/default/out");
}

#[test]
fn loose_spellings_mean_the_same() {
    let text = "\u{feff}topicName: out\r\nprocessingGuarantees: effectively-once\r\nparallelism: '2.0'\r\n\
                configs:\r\n  bootstrapServers: [a:1, b:2]\r\n  groupId: 007\r\n  topics: a, b,a\r\n  \
                copyHeadersEnabled: 'True'\r\n  consumerConfigProperties: ''\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for it in [good(text), good(utf16)] {
        assert_eq!((it.guarantee, it.parallelism), (Guarantee::EffectivelyOnce, 2));
        assert_eq!(
            (it.source.client.bootstrap_servers(), &*it.source.group_id),
            ("a:1,b:2", "007")
        );
        assert!(matches!(&it.source.topics, Topics::Named(names) if names == &["a", "b"]));
        assert_eq!(it.settings.metadata.headers, Some(HeaderForm::Java));
    }
}

#[test]
fn only_a_delimiter_keeps_the_white_space_around_it() {
    let it = good(
        "name: ' '\ntopicName: out\nbootstrapServers: k:1\ngroupId: |\n  g\ntopicPattern: >\n  a.*\n\
         valueDeserializationClass: string\nraw.line-delimiter: ' '",
    );
    assert_eq!((&*it.name, &*it.source.group_id), ("orders", "g"));
    assert!(it.source.topics.includes("ab"));
    assert_eq!(it.settings.formats.line_delimiter.as_deref(), Some(" "));
}

#[test]
fn bare_json_takes_its_target_from_a_flag() {
    let text = "{\n\t\"bootstrapServers\":\"k:1\",\t\"groupId\":\t\"\\ud83d\\ude00\\/\\\\ud83d\",\"topic\":\"t\"}";
    let flag = Flag { name: "-o", path: "topicName", value: FlagValue::Text("x".into()) };
    let it = only(load_with(text, "", &[flag]));
    assert_eq!((&*it.source.group_id, &*it.settings.target.text), ("😀/\\ud83d", "x"));
}

#[test]
fn every_mistake_is_reported_once_with_its_line() {
    let text = "topicName: a/b\nparallelism: many\nconfigs:\n  bootstrapServer: k:1\n  groupId: g\n  \
                topic: t\n  routing: partiton\n  heartbeatIntervalMs: 30000\n  serviceUrl: x\n";
    let found = problems(text);
    let expected = [
        "1: topicName: \"a/b\" is not a Pulsar topic",
        "2: parallelism: \"many\" is not a whole number",
        "4: configs.bootstrapServer: unknown key. Did you mean `bootstrapServers`?",
        "7: configs.routing: \"partiton\" is not supported. Did you mean partition?",
        "8: configs.heartbeatIntervalMs: 30000 must be below",
        "9: configs.serviceUrl: unknown key. It belongs at `pulsar.serviceUrl`",
    ];
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (found, expected) in found.iter().zip(expected) {
        assert!(found.starts_with(expected), "{found}");
    }
}

#[test]
fn a_syntax_error_names_the_pasted_line_that_caused_it() {
    for (first_line, cause) in [
        ("name:\u{a0}a", "no-break space"),
        ("// orders", "starts with #"),
        ("```yaml", "code fence"),
        ("client.id=a", "`name: value`"),
    ] {
        let found = problems(format!("{first_line}\n{MINIMAL}"));
        assert!(found.iter().any(|it| it.starts_with("1: ") && it.contains(cause)), "{found:?}");
    }
}

#[test]
fn what_cannot_be_honoured_is_refused() {
    let cases = [
        ("processingGuarantees: MANUAL", "\"MANUAL\" is not supported"),
        ("className: org.apache.pulsar.io.kinesis.KinesisSource", "is not supported"),
        ("batchSourceConfig: {a: b}", "not supported"),
        ("producerConfig: {cryptoConfig: {encryptionKeys: [k]}}", "unencrypted"),
        ("  metadata: [headers, multi-headers]", "both `headers` and `header-list`"),
        ("  metadata: []\n  copyHeadersEnabled: false", "cannot be combined"),
        ("  topics: [u]", "only one of"),
        ("  topic: u", "given twice"),
        ("  raw.line-delimiter: ','", "only where"),
        ("  raw: {charset: UTF-16}", "`raw.charset`"),
        ("  valueDeserializationClass: avro", "schema.registry.url: missing"),
        (
            "  consumerConfigProperties: {auto.offset.reset: latest}",
            "Use `configs.autoOffsetReset`",
        ),
        ("  sslTruststorePassword: ${NOWHERE}", "NOWHERE is not set"),
        ("  sslTruststorePassword: !abc", "Quote a value"),
        ("  sslTruststorePassword: &abc", "Quote a value"),
        ("pulsar: {authPlugin: basic, authParams: 'userId:a,password:b,c'}", "holds a comma"),
        ("createTopic: {}", "pulsar.adminUrl: missing"),
        ("errors: {policy: dead-letter, deadLetterTopic: public/default/out}", "the target itself"),
        ("errors: {policy: dead-letter, deadLetterTopic: 'non-persistent://a/b/c'}", "ATMOST_ONCE"),
        ("errors: {policy: dead-letter, deadLetterTopic: 'x-{1}'}", "needs a `topicPattern`"),
        ("errors: {policy: dead-letter, deadLetterTopic: 'x-{name}'}", "unknown placeholder"),
        ("secrets: {sslTruststorePasword: x}", "Did you mean `sslTruststorePassword`"),
        ("changelog: {}\njoin: {}", "not both"),
        ("---\nname: second", "second document"),
        ("name: a\0b", "line 6"),
    ];
    for (more, expected) in cases {
        let found = problems(format!("{MINIMAL}{more}\n"));
        assert!(matches!(&found[..], [only] if only.contains(expected)), "{more}: {found:#?}");
    }
}

#[test]
fn accepting_any_certificate_is_warned_of() {
    let text = format!("{MINIMAL}pulsar: {{useTls: true, tlsAllowInsecureConnection: true}}\n");
    let loaded = load_with(text, "", &[]);
    assert!(!loaded.has_errors());
    assert!(matches!(&loaded.problems[..], [only] if only.message.contains("pose as the broker")));
}

#[test]
fn dead_letters_cannot_reach_the_target_through_a_placeholder() {
    let text = MINIMAL.replace("out", "'{topic}'");
    let found = problems(text + "errors: {policy: dead-letter, deadLetterTopic: t}");
    assert!(matches!(&found[..], [only] if only.contains("the target itself")), "{found:?}");
}

#[test]
fn no_message_holds_a_secret() {
    let cases = [
        "  sessionTimeoutMs: ${SECRET}",
        "  metadata: topic,${SECRET}",
        "  valueDeserializationClass: ${SECRET}",
        "  consumerConfigProperties: sasl.password=hunter2",
        "  consumerConfigProperties: {sasl.password:hunter2}",
        "  consumerConfigProperties: {sasl.password:a/hunter2}",
        "  securityProtocol: ${SECRET}",
        "  securityProtocol: SASL_SSL\n  saslMechanism: M required password=hunter2;",
        "pulsar: {authPlugin: 'token:hunter2', authParams: AuthenticationToken}",
        "  sslTruststorePasword: hunter2",
        "  sslTruststorePassword: [hunter2]",
        "  sslTruststorePassword: 'hunter2",
        "  sslTruststorePassword: *hunter2",
        "pulsar: {authParams:hunter2}",
        "pulsar: {serviceUrl: '${SECRET}'}",
        "secrets: hunter2",
    ];
    for more in cases {
        let found = problems(format!("{MINIMAL}{more}\n")).join("\n").to_lowercase();
        assert!(!found.is_empty() && !found.contains("hunter"), "{more}: {found}");
    }
}

#[test]
fn secrets_beat_plain_values() {
    assert_eq!(good(format!("{MINIMAL}secrets: {{groupId: s}}")).source.group_id, "s");
    assert_eq!(
        good(format!("{MINIMAL}secrets: {{groupId: {{path: p}}}}")).source.group_id,
        "hunter 2"
    );
}

#[test]
fn defaults_lie_under_the_file() {
    let defaults = "topicName: a/b/{1}\nconfigs: {bootstrapServers: 'k:1', topic: d, groupId: '${UNSET}'}\n\
                    errors: {policy: dead-letter}";
    let it = only(load_with("groupId: g\ntopicPattern: shop\\.(.*)|x\nerrors:", defaults, &[]));
    assert!(it.source.topics.includes("shop.a") && !it.source.topics.includes("ax"));
    let dead_letters = it.dead_letter_topic_of("shop.orders").unwrap().unwrap();
    assert_eq!(dead_letters.to_string(), "persistent://a/b/orders-dlq");
}

#[test]
fn an_empty_key_hides_nothing() {
    let defaults = "pulsar: {serviceUrl: 'pulsar://p:1'}\n\
                    configs: {consumerConfigProperties: {security.protocol: SSL}}";
    let text = format!("{MINIMAL}  consumerConfigProperties: ''\npulsar: {{serviceUrl: ''}}");
    let it = only(load_with(text, defaults, &[]));
    assert_eq!((&*it.pulsar.service[0].host, &*it.settings.target.text), ("p", "out"));
    assert_eq!(it.source.client.client_config(&[]).unwrap().get("security.protocol"), Some("ssl"));
}

#[test]
fn a_key_that_is_blank_after_substitution_takes_the_default() {
    for blank in ["'${UNSET:-}'", "' '"] {
        let text = format!("{MINIMAL}processingGuarantees: {blank}");
        let it = only(load_with(text, "processingGuarantees: EFFECTIVELY_ONCE", &[]));
        assert_eq!(it.guarantee, Guarantee::EffectivelyOnce);
    }
}

#[test]
fn a_files_own_properties_beat_the_keys_of_the_defaults() {
    let defaults = "securityProtocol: SASL_PLAINTEXT\nsaslMechanism: PLAIN\n\
                    saslJaasConfig: PlainLoginModule required username=all password=x;\n\
                    consumerConfigProperties: {ssl.endpoint.identification.algorithm: https}";
    let own = "  consumerConfigProperties: {security.protocol: SASL_SSL, sasl.username: me, \
               sasl.password: y, ssl.endpoint.identification.algorithm: ''}";
    let loaded = load_with(format!("{MINIMAL}{own}"), defaults, &[]);
    assert!(matches!(&loaded.problems[..], [only] if only.message.contains("is not checked")));
    let config = loaded.connectors[0].1.source.client.client_config(&[]).unwrap();
    for (name, value) in [
        ("security.protocol", "sasl_ssl"),
        ("sasl.mechanism", "PLAIN"),
        ("sasl.username", "me"),
        ("ssl.endpoint.identification.algorithm", "none"),
    ] {
        assert_eq!(config.get(name), Some(value));
    }
}

#[test]
fn a_changelog_merges_with_that_of_the_defaults() {
    let defaults = "valueDeserializationClass: json\n\
                    changelog: {primary-key: id, changelog-producer.preserve-field-on-retract: a}";
    let own = "changelog: {changelog-producer.preserve-sequence-on-retract: b}";
    let table = only(load_with(format!("{MINIMAL}{own}"), defaults, &[])).table.unwrap().settings;
    let OperatorSettings::Changelog(it) = table.operator else { panic!("not a changelog") };
    assert_eq!(it.primary_key, ["id"]);
    assert_eq!(it.preserve_on_retract, ["b"]);
}

#[test]
fn producer_keys_work_as_in_java() {
    let it = good(format!(
        "{MINIMAL}  keyDeserializationClass: long\nclassName: org.apache.pulsar.io.kafka.KafkaStringSource\n\
         archive: ${{UNSET}}\nbatchBuilder: KEY_BASED\nproducerConfig:\n  batchBuilder: DEFAULT\n  \
         cryptoConfig: null\n  batchingConfig: {{batchingMaxMessages: 0, batchingMaxPublishDelayMs: 20}}"
    ));
    let max_delay = Duration::from_millis(20);
    assert_eq!(
        it.settings.producer.batching,
        Some(Batching { max_delay, key_based: Some(true), ..Batching::default() })
    );
    assert_eq!(
        (it.settings.formats.value, it.settings.formats.key_value_encoding),
        (Format::LossyString, KeyValueEncoding::None)
    );
}

#[test]
fn retention_is_in_pulsars_units() {
    let retention = |text: &str| {
        let more =
            format!("pulsar: {{adminUrl: 'http://p:8080'}}\ncreateTopic: {{retention: {text}}}");
        let it = good(format!("{MINIMAL}{more}"));
        let given = it.settings.create_topic.as_ref().and_then(|it| it.retention);
        let Some(super::OrKafka::Given(retention)) = given else { panic!("{given:?}") };
        retention
    };
    assert_eq!(retention("7d"), Retention { minutes: 10_080, megabytes: -1 });
    assert_eq!(retention("{time: 1s, size: 2GiB}"), Retention { minutes: 1, megabytes: 2048 });
}

#[test]
fn a_table_is_compressed_only_when_told_to() {
    let codec = |more: &str| {
        good(format!("{MINIMAL}  valueDeserializationClass: json\n{more}"))
            .settings
            .producer
            .compression
    };
    assert_eq!(codec(""), Compression::Lz4);
    assert_eq!(codec("changelog: {}"), Compression::None);
    assert_eq!(codec("changelog: {}\nproducerConfig: {compressionType: LZ4}"), Compression::Lz4);
}

#[test]
fn joined_tables_inherit_from_the_left() {
    let more = "  valueDeserializationClass: json\njoin:\n  with:\n  - &u {topic: u, foreignKey: f}\n  \
                - {<<: *u, topic: v, valueDeserializationClass: string}";
    let table = good(format!("{MINIMAL}{more}")).table.unwrap().settings;
    let OperatorSettings::Join(join) = table.operator else { panic!("not a join") };
    let tables: Vec<_> =
        join.tables().map(|it| (&*it.alias, it.value_format, it.foreign_key.as_deref())).collect();
    let expected = [
        ("t", Format::Json, None),
        ("u", Format::Json, Some("f")),
        ("v", Format::String, Some("f")),
    ];
    assert_eq!(tables, expected);
}

#[test]
fn documents_past_a_limit_are_refused() {
    let tenfold = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(10));
    let cases = [
        (format!("a0: &a0 x\n{}", (1..12).map(tenfold).collect::<String>()), "50000 values"),
        (format!("a0: &a0 {}\n{}", "x".repeat(500_000), tenfold(1)), "4 MiB"),
        (format!("a: {}{}", "[".repeat(40), "]".repeat(40)), "32 deep"),
        ("- ".repeat(100_000), "32 deep"),
        ("a: &a [*a]".into(), "inside the value"),
        ("#".repeat(2 << 20), "larger than 1 MiB"),
    ];
    for (text, expected) in cases {
        let found = problems(text);
        assert!(found[0].contains(expected), "{found:?}");
    }
}

/// Whatever is put under whichever key, `conform` leaves only what the types can hold.
#[test]
fn any_value_under_any_key_is_judged_by_name() {
    fn paths(shape: &shape::Shape, before: &str) -> Vec<String> {
        let below = |key: &shape::Key| {
            let path = format!("{before}{}", key.name);
            paths(&key.shape, &format!("{path}/")).into_iter().chain([path])
        };
        shape.keys().iter().flat_map(below).collect()
    }
    for path in paths(shape::Kind::Source.file(), "") {
        for value in ["x", "-1", "99999999999", "true", "[x, [y], {z: 1}, ~]", "{a: {b: c}}", "' '"]
        {
            let value = FlagValue::Document(value.into());
            let flag = Flag { name: "--flag", path: path.clone().leak(), value };
            let loaded = load_with(MINIMAL, "", &[flag]);
            assert_ne!(loaded.has_errors(), loaded.connectors.len() == 1, "{path}");
            let is_from_serde = |it: &Problem| it.message.starts_with("invalid ");
            assert!(!loaded.problems.iter().any(is_from_serde), "{:?}", loaded.problems);
        }
    }
}

const MANY: &str = "topicName: out-{1}\nconfigs:\n  bootstrapServers: k:1\n  groupId: g\n  \
                    topicPattern: in-(.*)\n";

#[test]
fn an_override_replaces_its_rivals_and_inherits_the_rest() {
    let it = good(format!(
        "{MANY}  valueDeserializationClass: string
  raw.line-delimiter: x
  copyHeadersEnabled: true
errors: {{policy: dead-letter}}
overrides:
  - {{topic: in-a, configs: {{valueDeserializationClass: json, metadata: []}}}}
  - {{topicPattern: 'in-.(.*)', topicName: 'own-{{1}}'}}"
    ));
    let (first, second) = (it.settings_of("in-a"), it.settings_of("in-ab"));
    assert_eq!((&first.formats.line_delimiter, first.metadata.headers), (&None, None));
    assert_eq!(second.formats.line_delimiter.as_deref(), Some("x"));
    let letters = |topic| it.dead_letter_topic_of(topic).unwrap().unwrap().name;
    assert_eq!([letters("in-a"), letters("in-ab")], ["out-a-dlq", "own-b-dlq"]);
}

#[test]
fn a_mistake_in_an_override_is_reported_there_and_once() {
    let text = format!(
        "{MANY}  keyDeserializationClass: lung
overrides:
  - {{topic: in-a, configs: {{groupId: h, valueDeserializationClass: jsno}}}}
  - {{topics: [other], keyHash: java}}
  - {{topicName: x}}
  - {{topics: [in-a], topicName: y}}"
    );
    let problems = load_with(text, "", &[]).problems;
    let said = Vec::from_iter(problems.iter().map(|it| (it.place.line, &*it.message)));
    let expected = [
        (6, "configs.keyDeserializationClass: "),
        (8, "overrides.0.configs.groupId: unknown key. `configs.groupId` holds for all"),
        (8, "overrides.0.configs.valueDeserializationClass: "),
        (9, "overrides.1.keyHash: unknown key. It belongs at `configs.keyHash` of this entry"),
        (9, "overrides.1.topics: the file does not read `other`"),
        (10, "overrides.2.topics: give one of"),
        (11, "overrides.3.topics: an earlier entry matches `in-a`"),
    ];
    assert_eq!(said.len(), expected.len(), "{said:#?}");
    for ((line, message), (at, start)) in said.into_iter().zip(expected) {
        assert!(line == Some(at) && message.starts_with(start), "{message}");
    }
}

#[test]
fn a_rate_has_its_unit() {
    use super::units::parse_rate;
    use crate::model::RateLimit::{Bytes, Records};
    assert_eq!(parse_rate("5_000 records / s"), Ok(Records(5000)));
    assert_eq!(parse_rate("1.5 MiB/s"), Ok(Bytes(3 << 19)));
    for wrong in ["5000", "20MiB", "20Mb/s", "5k/s", "0/s", "-1/s", "5/min", "/s"] {
        assert!(parse_rate(wrong).is_err(), "{wrong}");
    }
}
