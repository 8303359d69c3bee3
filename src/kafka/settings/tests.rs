use rdkafka::ClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::*;

fn read(pairs: &[(&str, &str)]) -> (KafkaClientSettings, Vec<Finding>) {
    let all = [("bootstrap.servers", "kafka:9092")].iter().chain(pairs);
    KafkaClientSettings::from_java(&all.map(|(k, v)| (k.to_string(), v.to_string())).collect())
}

fn config(pairs: &[(&str, &str)], defaults: &[(&str, &str)]) -> ClientConfig {
    let (settings, findings) = read(pairs);
    assert!(findings.iter().all(|finding| !finding.is_error), "{findings:?}");
    settings.client_config(defaults).unwrap()
}

fn error(pairs: &[(&str, &str)]) -> String {
    read(pairs).1.into_iter().find(|finding| finding.is_error).expect("an error").message
}

#[test]
fn no_property_can_move_offsets_or_weaken_a_producer() {
    for name in [
        "enable.auto.commit",
        "auto.commit.enable",
        "enable.auto.offset.store",
        "auto.offset.reset",
        "topic.auto.offset.reset",
        "enable.partition.eof",
        "topic.blacklist",
        "transactional.id",
        "enable.idempotence",
        "acks",
        "group.id",
    ] {
        let (settings, findings) = read(&[(name, "true")]);
        assert_eq!(settings.client_config(&[]).unwrap().get(name), None);
        assert!(matches!(&findings[..], [Finding { is_error: false, .. }]), "{name}");
    }
}

#[test]
fn buffers_can_be_lowered_but_not_raised() {
    let size = |asked| {
        let config = config(&[("fetch.max.bytes", asked)], &[("fetch.max.bytes", "4000000")]);
        config.get("fetch.max.bytes").unwrap().to_string()
    };
    assert_eq!([size("9000000"), size("2000000"), size("10")], ["4000000", "2000000", "1000000"]);
}

#[test]
fn java_spellings_are_translated() {
    let config = config(
        &[
            ("bootstrap.servers", "PLAINTEXT://a:1, [::1]:2"),
            ("fetch.max.wait.ms", "20"),
            ("receive.buffer.bytes", "-1"),
            ("partition.assignment.strategy", "x.RangeAssignor, x.CooperativeStickyAssignor"),
        ],
        &[("fetch.wait.max.ms", "100")],
    );
    assert_eq!(config.get("bootstrap.servers"), Some("a:1,[::1]:2"));
    assert_eq!(config.get("fetch.wait.max.ms"), Some("20"));
    assert_eq!(config.get("socket.receive.buffer.bytes"), Some("0"));
    assert_eq!(config.get("partition.assignment.strategy"), Some("range"));
}

#[test]
fn the_new_group_protocol_drops_what_the_broker_decides() {
    let config = config(&[("group.protocol", "CONSUMER"), ("session.timeout.ms", "9000")], &[]);
    assert_eq!(config.get("session.timeout.ms"), None);
}

#[test]
fn jaas_text_beats_plain_properties_and_unused_stores_stay_shut() {
    let pairs = [
        ("security.protocol", "sasl_plaintext"),
        (
            "sasl.jaas.config",
            "a.PlainLoginModule required \nusername=\"alice\" \npassword=\"pw-1\";",
        ),
        ("sasl.username", "bob"),
        ("ssl.truststore.location", "/no/such/file"),
    ];
    assert_eq!(config(&pairs, &[]).get("sasl.username"), Some("alice"));
    assert!(!format!("{:?}", read(&pairs)).contains("pw-1"));
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let sasl = ("security.protocol", "SASL_SSL");
    for (option, hint) in [
        ("IAMLoginModule required awsRoleARN=a;", "awsRoleARN is not an option"),
        ("IAMLoginModule required awsMskRegionProvider=a.B;", "AWS_REGION"),
        ("IAMLoginModule required awsStsRegion=\"a/b\";", "not a region"),
        ("IAMLoginModule required awsRoleArn=\"\";", "needs its ARN"),
        ("IAMLoginModule required awsRoleAccessKeyId=a;", "awsRoleSecretAccessKey"),
        ("OAuthBearerLoginModule required extension_auth=a;", "SASL extension"),
    ] {
        assert!(error(&[sasl, ("sasl.jaas.config", option)]).contains(hint), "{option}");
    }
    assert!(error(&[sasl, ("sasl.jaas.config", "a.MyLoginModule required;")]).contains("MyLogin"));
    assert!(!error(&[sasl, ("sasl.jaas.config", "hunter2 required;")]).contains("hunter2"));
    let grant = "OAuthBearerLoginModule required oauth.refresh.token=a;";
    assert!(error(&[sasl, ("sasl.jaas.config", grant)]).contains("oauth.refresh.token"));
    assert!(error(&[("ssl.engine.factory.class", "a.B")]).contains("security"));
    assert!(error(&[("security.protocol", "TLS")]).contains("SASL_SSL"));
    assert!(error(&[("fetch.max.wait.ms", "10s")]).contains("whole number"));
    assert!(error(&[("isolation.level", "dirty")]).contains("dirty"));
    assert!(error(&[("bootstrap.servers", "a:port")]).contains("HOST:PORT"));
    assert!(error(&[sasl, ("ssl.enabled.protocols", "TLSv1.1")]).contains("TLSv1.2"));
    let store = [("security.protocol", "SSL"), ("ssl.truststore.location", "/no/such/file")];
    assert!(error(&store).contains("/no/such/file"));
}

#[test]
fn the_issuers_store_is_opened_only_for_https() {
    let jaas = "OAuthBearerLoginModule required clientId=a clientSecret=b \
                ssl.truststore.location=\"/no/such/file\";";
    let login = |url| {
        [
            ("security.protocol", "SASL_PLAINTEXT"),
            ("sasl.jaas.config", jaas),
            ("sasl.oauthbearer.token.endpoint.url", url),
        ]
    };
    assert_eq!(read(&login("http://a")).1, []);
    assert!(error(&login("https://a")).contains("/no/such/file"));
}

#[test]
fn authorities_given_as_text_beat_a_directory() {
    let pairs = [("security.protocol", "SSL"), ("ssl.ca.location", "/"), ("ssl.ca.pem", "x")];
    assert!(error(&pairs).contains("cannot use the PEM text"));
}

#[test]
fn cipher_suites_take_their_openssl_names() {
    let suites = "TLS_AES_256_GCM_SHA384,TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384";
    let config = config(&[("security.protocol", "SSL"), ("ssl.cipher.suites", suites)], &[]);
    assert_eq!(config.get("ssl.cipher.suites"), Some("ECDHE-RSA-AES256-GCM-SHA384"));
}

#[test]
fn the_cause_of_a_silence_leaves_the_server_to_its_caller() {
    let context = read(&[]).0.context::<()>();
    for broker in ["kafka:9092/bootstrap", "GroupCoordinator: kafka:9092"] {
        let error = KafkaError::Global(RDKafkaErrorCode::BrokerTransportFailure);
        context.error(error, &format!("{broker}: Connect failed (after 0ms in state CONNECT)"));
        assert_eq!(context.last_error().as_deref(), Some("Connect failed"));
    }
}

#[test]
fn a_link_that_breaks_during_the_login_is_no_refusal() {
    let context = read(&[]).0.context::<()>();
    let fail = |cause: &str| {
        let reason = format!("sasl_ssl://b:1/2: {cause} (after 3ms in state AUTH_REQ)");
        context.error(KafkaError::Global(RDKafkaErrorCode::Authentication), &reason);
        context.take_refusal()
    };
    assert_eq!(fail("SASL handshake failed: Local: Broker transport failure"), None);
    assert_eq!(fail("error:0A000438:SSL routines::tlsv1 alert internal error: Local: SSL"), None);
    assert_eq!(fail("handshake failed: Broker: Request not valid in current SASL state"), None);
    assert_eq!(fail("[4f]: Too many connects"), None);
    assert_eq!(fail("Cannot change principals during re-authentication from IAM.a: IAM.b"), None);
    assert_eq!(fail("wrong").as_deref(), Some("Kafka at b:1 refused the login: wrong"));
}
