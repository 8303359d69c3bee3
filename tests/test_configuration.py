"""What is refused, warned of and taken in files and flags."""

import pytest
import yaml
from harness.bridge import merged
from secured.certificates import Party

BASE = {
    "topicName": "out",
    "configs": {"bootstrapServers": "127.0.0.1:9092", "groupId": "g", "topic": "t"},
}
TOKEN = {"authPlugin": "AuthenticationToken", "authParams": "token:abc"}
SCRAM = {"sasl.mechanism": "SCRAM-SHA-512", "sasl.username": "me", "sasl.password": "pw"}
REGISTRY_LOGIN = {"basic.auth.user.info": "me:pw"}
CA = "ca.crt"


@pytest.fixture
def check(bridge):
    """Checks one file for each map of changes. Words are passed on as flags."""
    Party(bridge.folder, "ca", is_authority=True).pem  # noqa: B018 - writes ca.crt

    def run(*parts, env=None):
        arguments = []
        for index, part in enumerate(parts):
            arguments.append(part if isinstance(part, str) else f"file{index}.yaml")
            if not isinstance(part, str):
                (bridge.folder / arguments[-1]).write_text(yaml.safe_dump(merged(BASE, part)))
        return bridge.run("check", *arguments, env=env)

    return run


def test_a_pattern_is_printed_as_the_file_has_it(check):
    result = check({"configs": {"topic": None, "topicPattern": "shop-.*"}})

    assert " shop-.* " in result.stdout


def properties(names, **configs):
    return {"configs": {"consumerConfigProperties": names, **configs}}


def kafka_issuer(url, options=""):
    jaas = f"OAuthBearerLoginModule required clientId=a clientSecret=b {options};"
    names = {"sasl.jaas.config": jaas, "sasl.oauthbearer.token.endpoint.url": url}
    return properties(names, securityProtocol="SASL_SSL")


def pulsar_issuer(url, **more):
    params = {"issuerUrl": url, "privateKey": "file:///key.json", **more}
    return {"pulsar": {"useTls": True, "authPlugin": "AuthenticationOAuth2", "authParams": params}}


CLEAR_DESPITE_TLS = {
    "pulsar, trust": {"pulsar": TOKEN | {"tlsTrustCertsFilePath": CA}},
    "pulsar, certificate": {
        "pulsar": TOKEN | {"tlsCertificateFilePath": CA, "tlsKeyFilePath": "ca.key"}
    },
    "pulsar, admin": {"pulsar": TOKEN | {"useTls": True, "adminUrl": "http://127.0.0.1:8080"}},
    "pulsar, brokers": {"pulsar": TOKEN | {"adminUrl": "https://127.0.0.1:8443"}},
    "pulsar, issuer": pulsar_issuer("http://127.0.0.1:1", trustCertsFilePath=CA),
    "kafka": properties(SCRAM, securityProtocol="SASL_PLAINTEXT", sslTruststoreLocation=CA),
    "kafka, issuer": kafka_issuer("http://127.0.0.1:1", f'ssl.truststore.location="{CA}"'),
    "registry, trust": properties(
        REGISTRY_LOGIN
        | {"schema.registry.url": "http://localhost", "schema.registry.ssl.truststore.location": CA}
    ),
    "registry, second url": properties(
        {"schema.registry.url": "https://a,http://b", "request.header.X-Api-Key": "abc"}
    ),
}
CLEAR = {
    "pulsar": {"pulsar": TOKEN | {"serviceUrl": "pulsar://pulsar"}},
    "pulsar, issuer": pulsar_issuer("http://issuer"),
    "kafka": properties(SCRAM, securityProtocol="SASL_PLAINTEXT", bootstrapServers="kafka:9092"),
    "kafka, issuer": kafka_issuer("http://issuer"),
    "registry": properties({"schema.registry.url": "http://me:pw@registry"}),
    "registry, proxy": properties(
        REGISTRY_LOGIN
        | {"schema.registry.url": "http://localhost", "proxy.host": "proxy", "proxy.port": 3128}
    ),
}


@pytest.mark.parametrize("way", CLEAR_DESPITE_TLS)
def test_a_login_in_clear_beside_tls_settings_is_refused_unless_allowed(way, check):
    result = check(CLEAR_DESPITE_TLS[way])
    assert (result.code, "in clear" in result.stderr) == (2, True)
    allowed = check(CLEAR_DESPITE_TLS[way] | {"allowClearLogin": True})
    assert (allowed.code, allowed.stderr) == (0, "")


@pytest.mark.parametrize("way", CLEAR)
def test_a_login_in_clear_beyond_this_host_is_warned_of(way, check):
    result = check(CLEAR[way])
    assert (result.code, result.stderr.count("in clear")) == (0, 1)


def test_a_login_on_loopback_or_over_tls_needs_no_word(check):
    as_java_prints = {"tlsAllowInsecureConnection": False, "tlsHostnameVerificationEnable": False}
    for changes in (
        {"pulsar": TOKEN | as_java_prints},
        {"pulsar": TOKEN | {"serviceUrl": "pulsar+ssl://p", "adminUrl": "https://p"}},
        properties(SCRAM, securityProtocol="SASL_PLAINTEXT"),
        properties({"schema.registry.url": "https://me:pw@a,http://b"}),
    ):
        result = check(changes)
        assert (result.code, result.stderr) == (0, "")


NO_NAME_CHECK = "ssl.endpoint.identification.algorithm"


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"pulsar": {"tlsTrustCertsFilePath": CA}}, "has no effect"),
        ({"configs": {"sslTruststoreLocation": CA}}, "has no effect"),
        ({"pulsar": {"useTls": True, "tlsHostnameVerificationEnable": False}}, "host name"),
        (properties({NO_NAME_CHECK: "${UNSET:-}"}, securityProtocol="SSL"), "host name"),
        (kafka_issuer("https://issuer", f'{NO_NAME_CHECK}=""'), "host name"),
        (
            properties(
                {"schema.registry.url": "https://r", f"schema.registry.{NO_NAME_CHECK}": ""}
            ),
            "host name",
        ),
    ],
)
def test_tls_that_is_unused_or_weakened_is_warned_of(changes, warning, check):
    result = check(changes)
    assert (result.code, warning in result.stderr) == (0, True)


@pytest.mark.parametrize("blank", ["", " "])
def test_an_empty_variable_is_an_error_unless_it_has_a_default(blank, check):
    for changes in (
        {"pulsar": {"serviceUrl": "${BLANK}"}},
        {"processingGuarantees": "${BLANK}"},
        properties({"security.protocol": "${BLANK}"}),
    ):
        result = check(changes, env={"BLANK": blank})
        assert (result.code, "BLANK" in result.stderr) == (2, True)
    assert check({"processingGuarantees": "${BLANK:-}"}, env={"BLANK": blank}).code == 0


def test_a_delimiter_from_a_variable_may_be_white_space(check):
    configs = {"valueDeserializationClass": "string", "raw.line-delimiter": "${END}"}
    assert check({"configs": configs}, env={"END": "\n"}).code == 0


@pytest.mark.parametrize(
    "line",
    [
        "check c.yaml --pulsar-url",
        "check c.yaml --destination-topic-name",
        "check c.yaml --log-level",
        "offsets c.yaml --to earliest --dry-run --topic",
        "localrun --source-config-file missing.yaml --client-auth-plugin",
    ],
)
def test_an_empty_flag_is_an_error(line, bridge):
    (bridge.folder / "c.yaml").write_text("{")
    for blank in "", " ":
        result = bridge.run(*line.split(), blank)
        assert (result.code, f"{line.split()[-1]} is empty" in result.stderr) == (2, True)


def test_kafkas_config_providers_are_read(check, bridge):
    (bridge.folder / "kafka.properties").write_text(
        "# The last counts\ngroup=old\ngroup : größe\\u002d\\\n   one\nempty=\n", "utf-8"
    )
    (bridge.folder / "group").write_text("two\n")
    (bridge.folder / "a:b").write_text("three\n")
    for written, group in {
        "${file:kafka.properties:group}": "größe-one",
        "${dir:.:group}": "two",
        "${file:a:b}": "three",
        "${env:GROUP}": "four",
    }.items():
        report = check({"configs": {"groupId": written}}, "--json", env={"GROUP": "four"}).json()
        assert report["connectors"][0]["group"] == group
    for key in "empty", "absent":
        result = check({"pulsar": {"serviceUrl": f"${{file:kafka.properties:{key}}}"}})
        assert (result.code, f"no value for `{key}`" in result.stderr) == (2, True)


def reading(pattern=None, group="g", to="{topic}", **configs):
    topics = {"topic": None, "topicPattern": pattern} if pattern else {}
    return {"topicName": to, "configs": {"groupId": group, **topics, **configs}}


def letters(topic=None):
    return {"errors": {"policy": "dead-letter", "deadLetterTopic": topic}}


CLASHES = {
    "patterns in one group": (reading("orders.*"), reading(".*-eu", to="b"), "such as orders-eu"),
    "servers spelt otherwise": (
        reading(bootstrapServers="Kafka-1:9092,kafka-2:9092"),
        reading(bootstrapServers="PLAINTEXT://kafka-3:9092, kafka-1", to="b"),
        "in the same group",
    ),
    "loopback spelt otherwise": (
        reading(),
        reading(bootstrapServers="localhost:9092", to="b"),
        "in the same group",
    ),
    "one target": (reading(to="x"), reading(group="h", to="public/default/x"), "twice"),
    "a name and a pattern": (reading(to="t"), reading(".*", "h"), "twice"),
    "two patterns": (reading(r"a\.(.*)", to="{1}"), reading(r".\.(.*)", "h", "{1}"), "twice"),
    "a template and a name": (reading("o.*", to="orders"), reading(".*", "h"), "twice"),
    "letters in another's target": (
        reading(to="a") | letters(),
        reading(group="h", topic="u", to="a-dlq"),
        "dead letters and data",
    ),
    "letters of a pattern": (
        reading(".*", to="x-{topic}"),
        reading(".*", "h") | letters("x-{topic}"),
        "dead letters and data",
    ),
}


@pytest.mark.parametrize("clash", CLASHES)
def test_files_that_would_split_repeat_or_mix_records_are_refused(clash, check, bridge):
    one, other, cause = CLASHES[clash]
    for result in check(one, other), check(other, one):
        assert (result.code, cause in result.stderr) == (2, True)
    assert bridge.run("run", "file0.yaml", "file1.yaml", timeout=60).code == 2


def test_a_files_letters_may_not_reach_the_target_of_its_other_topic(check):
    result = check(reading(topic=None, topics=["a", "a-dlq"]) | letters())
    assert (result.code, "dead letters and data" in result.stderr) == (2, True)


def test_a_run_stops_where_two_topics_of_its_pattern_mix_letters_and_data(bridge, kafka, pulsar):
    topic = kafka.topic()
    kafka.topic(name=f"{topic}-dlq")
    target = pulsar.name() + "-{topic}"
    configs = {"topicPattern": f"{topic}.*"}
    connector = bridge.connector(None, target, configs=configs, errors={"policy": "dead-letter"})
    assert "dead letters and data" in bridge.catch_up(connector, code=1).stderr


def test_files_that_only_look_alike_run_together(check):
    for one, other in [
        (reading(r"shop\..*"), reading("shop-.*")),
        (reading(".*[02468]", to="all"), reading(".*[13579]", to="all")),
        (reading(".*") | letters(), reading(".*", "h", "copy-{topic}") | letters("dead")),
        (reading(), reading(bootstrapServers="127.0.0.1:9093")),
        (reading(), reading(group="h") | {"pulsar": {"serviceUrl": "pulsar://other"}}),
        (reading() | letters("dead"), reading(topic="u") | letters("dead")),
    ]:
        result = check(one, other)
        assert (result.code, result.stderr) == (0, "")


@pytest.mark.parametrize("line", ["{}", "check c.yaml {}", "run {}", "preview c.yaml {}"])
def test_a_stray_secret_is_not_repeated(line, bridge):
    for secret in "hunter2", "eyJhbGciOiJub25lIn0.e30.c2ln", "token:a/B3x+Qz91":
        result = bridge.run(*line.format(secret).split())
        assert (result.code, secret in result.stdout + result.stderr) == (2, False)


def test_a_misspelt_command_and_a_second_file_are_named(bridge):
    assert "'migrate-groups'" in bridge.run("migrate-groups").stderr
    said = bridge.run("preview", "a.yaml", "orders-2.yaml").stderr
    assert "orders-2.yaml" in said and "takes one connector's file" in said


def test_an_unknown_key_gets_no_far_fetched_suggestion(check):
    assert "raw.line-delimiter" not in check({"configs": {"rateLimit": 5}}).stderr
    assert "`bootstrapServers`" in check({"configs": {"servers": "a"}}).stderr


def test_a_resource_of_another_runtime_is_one_error_that_says_what_it_is(bridge):
    mesh = {"apiVersion": "compute.functionmesh.io/v1alpha1", "kind": "Source", "spec": {}}
    connect = {"name": "a", "config": {"connector.class": "B"}}
    for document, what in (mesh, "Function Mesh"), (connect, "Kafka Connect"):
        (bridge.folder / "c.yaml").write_text(yaml.safe_dump(document))
        [problem] = bridge.run("check", "c.yaml", "--json").json()["problems"]
        assert what in problem["message"]


def test_a_proxys_host_is_only_a_host(check):
    def code(host):
        names = {"schema.registry.url": "http://r", "proxy.host": host, "proxy.port": 3128}
        return check(properties(names)).code

    assert [code(host) for host in ("a/b", "a#", "me@a", "a", "::1", "[::1]")] == [2, 2, 2, 0, 0, 0]


def test_values_that_javas_client_takes_run_with_a_warning(bridge, kafka, pulsar):
    topic, target = kafka.topic(), pulsar.topic()
    kafka.produce(topic, [b"one"])
    beyond = {
        "max.poll.interval.ms": 2**31 - 1,
        "request.timeout.ms": 600_000,
        "metadata.max.age.ms": 2**63 - 1,
        "connections.max.idle.ms": 2**63 - 1,
        "max.partition.fetch.bytes": 2**31 - 1,
        "fetch.max.bytes": 2**31 - 1,
        "retry.backoff.ms": 0,
        "socket.connection.setup.timeout.ms": 999,
    }
    log = bridge.catch_up(bridge.connector(topic, target, **properties(beyond))).stderr
    assert [name for name in beyond if f"{name}: acts as" not in log] == []
    assert "max.poll.interval.ms: acts as 86400000" in log
    assert [message.payload for message in pulsar.read(target)] == [b"one"]


def test_with_no_offset_reset_a_group_runs_only_from_its_offsets(new_route, bridge):
    route = new_route(configs={"autoOffsetReset": "none"})
    sent = route.feed.send(5)
    assert "has no offsets, and autoOffsetReset is none" in route.catch_up(code=1)
    assert bridge.run("offsets", route.connector, "--to", "2").code == 0
    route.catch_up()
    assert route.numbers() == sent[2:]
