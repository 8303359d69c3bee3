"""Every login on real brokers, each wrong one refused, and no secret in anything printed."""

import base64
import json
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)
from harness.servers import private_servers
from harness.sink import sink_file
from harness.support import LOOPBACK, eventually, unique
from secured.brokers import KAFKA_MODULES, LISTENERS, PASSWORD, PULSAR_PLUGINS, Brokers
from secured.certificates import KEY_PASSWORD, STORE_PASSWORD
from secured.issuer import CLIENT_ID, CLIENT_SECRET, Issuer, token

WRONG = "wrong-pw-20b6"
TOKEN = token("alice")
SECRETS = [PASSWORD, WRONG, STORE_PASSWORD, KEY_PASSWORD, CLIENT_SECRET, TOKEN, "PRIVATE KEY"]
ONLY_TLS_1_3 = {"ssl.enabled.protocols": "TLSv1.3"}
VERBOSE = ("--log-level", "trace")


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    with private_servers() as servers:
        brokers = Brokers(servers, tmp_path_factory.mktemp("certificates"))
        brokers.start()
        yield brokers


@pytest.fixture(scope="module")
def servers(brokers):
    return brokers.servers


@pytest.fixture(scope="module")
def pulsar(brokers):
    return brokers.pulsar


@pytest.fixture(scope="module")
def source(kafka):
    topic = kafka.topic()
    kafka.produce(topic, [b"one"])
    return topic


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture
def connector(bridge, brokers, source, pulsar):
    """Writes a file that reaches Kafka in the clear and Pulsar by token, unless told otherwise."""

    def write(properties=None, login=None, topic=source, **changes):
        properties = {"debug": "security,broker,conf", **(properties or {})}
        listener = properties.pop("listener", None)
        configs = {"consumerConfigProperties": properties}
        if listener:
            address = brokers.kafka_at[listener].replace(LOOPBACK, properties.pop("host", LOOPBACK))
            configs |= {"bootstrapServers": address, "securityProtocol": LISTENERS[listener]}
        login = plugin("Token", TOKEN) if login is None else login
        target = pulsar.name() if "createTopic" in changes else pulsar.topic()
        return bridge.connector(topic, target, configs=configs, pulsar=login, **changes)

    return write


def plugin(name, params):
    return {"authPlugin": f"{PULSAR_PLUGINS}.Authentication{name}", "authParams": params}


def over_tls(brokers, login):
    return {
        "serviceUrl": brokers.pulsar_tls,
        "tlsTrustCertsFilePath": brokers.authority.pem,
    } | login


def certificate_login(party):
    return plugin("Tls", f"tlsCertFile:{party.pem},tlsKeyFile:{party.key}")


def oauth2(issuer, secret=CLIENT_SECRET):
    key = base64.b64encode(json.dumps({"client_id": CLIENT_ID, "client_secret": secret}).encode())
    params = {
        "issuerUrl": issuer.url,
        "privateKey": f"data:application/json;base64,{key.decode()}",
        "audience": "pulsar",
    }
    return plugin("OAuth2", json.dumps(params)) | {
        "authPlugin": f"{PULSAR_PLUGINS}.oauth2.AuthenticationOAuth2"
    }


def store(side, path, kind, password=STORE_PASSWORD):
    found = {"location": path, "type": kind} | ({} if kind == "PEM" else {"password": password})
    return {f"ssl.{side}store.{name}": value for name, value in found.items()}


def trusting(brokers, listener):
    return {"listener": listener} | store("trust", brokers.authority.pem, "PEM")


def sasl(mechanism, password=PASSWORD):
    module = "plain.PlainLoginModule" if mechanism == "PLAIN" else "scram.ScramLoginModule"
    text = f'{KAFKA_MODULES}.{module} required\n  username="alice"\n  password="{password}";'
    return {"listener": "sasl", "sasl.mechanism": mechanism, "sasl.jaas.config": text}


def bearer(issuer, secret=CLIENT_SECRET, scope="kafka"):
    package = f"{KAFKA_MODULES}.oauthbearer"
    options = f'clientId="{CLIENT_ID}" clientSecret="{secret}" scope="{scope}"'
    return {
        "listener": "sasl",
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.jaas.config": f"{package}.OAuthBearerLoginModule required {options};",
        "sasl.login.callback.handler.class": f"{package}.OAuthBearerLoginCallbackHandler",
        "sasl.oauthbearer.token.endpoint.url": f"{issuer.url}/token",
    }


def fixed_token(text):
    module = f"{KAFKA_MODULES}.oauthbearer.OAuthBearerLoginModule"
    jaas = f'{module} required oauth.access.token="{text}";'
    return {"listener": "sasl", "sasl.mechanism": "OAUTHBEARER", "sasl.jaas.config": jaas}


def folded(path):
    """PEM as it comes out of a properties file."""
    return Path(path).read_text().replace("\n", " ")


def assert_no_secret(text, issuer):
    assert [secret for secret in SECRETS + issuer.issued if secret in text] == []


def payloads(pulsar, connector):
    return [message.payload for message in pulsar.read(connector.document["topicName"])]


def allow_only(kafka, user, right, kind, name, pattern="LITERAL"):
    """Once anybody has a right on a resource, all others have only what they are given."""
    place = (ResourceType[kind], name, ResourcePatternType[pattern])
    rule = AclBinding(*place, f"User:{user}", "*", AclOperation[right], AclPermissionType.ALLOW)
    kafka.admin.create_acls([rule])[rule].result(60)
    asked = AclBindingFilter(
        *place, f"User:{user}", None, AclOperation[right], AclPermissionType.ANY
    )
    eventually(lambda: kafka.admin.describe_acls(asked).result(60), "the broker to apply a rule")


def assert_refused(bridge, connector, issuer, server, cause):
    result = bridge.catch_up(connector, *VERBOSE, code=1)
    errors = [line for line in result.stderr.splitlines() if line.split()[1:2] == ["ERROR"]]
    assert len(errors) == 1 and server in errors[0] and cause in errors[0], errors
    assert_no_secret(result.stdout + result.stderr, issuer)


KAFKA_LOGINS = {
    "jks": lambda b, _: (
        {"listener": "mtls", "ssl.key.password": KEY_PASSWORD}
        | store("trust", b.authority.trust_store("JKS"), "JKS")
        | store("key", b.alice.jks, "JKS")
    ),
    "jks trust with no password": lambda b, _: (
        {"listener": "tls"} | store("trust", b.authority.trust_store("JKS"), "JKS", password="")
    ),
    "pkcs12": lambda b, _: (
        {"listener": "mtls"}
        | store("trust", b.authority.trust_store("PKCS12"), "PKCS12")
        | store("key", b.alice.pkcs12, "PKCS12")
    ),
    "pkcs12 of java 8": lambda b, _: (
        {"listener": "tls"}
        | store("trust", b.authority.trust_store("PKCS12", legacy=True), "PKCS12")
    ),
    "pem files": lambda b, _: (
        trusting(b, "mtls")
        | store("key", b.alice.pem_store, "PEM")
        | {"ssl.key.password": KEY_PASSWORD}
    ),
    "pem text": lambda b, _: {
        "listener": "mtls",
        "ssl.truststore.certificates": folded(b.authority.pem),
        "ssl.keystore.certificate.chain": folded(b.alice.pem),
        "ssl.keystore.key": folded(b.alice.key),
    },
    "librdkafka's names": lambda b, _: {
        "listener": "mtls",
        "ssl.ca.location": b.authority.pem,
        "ssl.certificate.location": b.alice.pem,
        "ssl.key.location": b.alice.key,
    },
    "no host name check": lambda b, _: (
        trusting(b, "tls") | {"host": "localhost", "ssl.endpoint.identification.algorithm": ""}
    ),
    "only tls 1.3": lambda b, _: sasl("PLAIN") | trusting(b, "sasltls") | ONLY_TLS_1_3,
    "plain": lambda *_: sasl("PLAIN"),
    "scram 256": lambda *_: sasl("SCRAM-SHA-256"),
    "scram 512 over tls": lambda b, _: sasl("SCRAM-SHA-512") | trusting(b, "sasltls"),
    "oauth over tls": lambda b, issuer: bearer(issuer) | trusting(b, "sasltls"),
    "fixed token": lambda *_: fixed_token(token("alice", key=None, scope="kafka")),
    "unsecured token": lambda *_: {
        "listener": "sasl",
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.jaas.config": f"{KAFKA_MODULES}.oauthbearer.OAuthBearerLoginModule required "
        'unsecuredLoginStringClaim_sub="alice" unsecuredLoginListClaim_scope="|a|kafka";',
    },
}

WRONG_KAFKA_LOGINS = {
    "plain": (lambda *_: sasl("PLAIN", WRONG), "refused the login"),
    "scram": (lambda *_: sasl("SCRAM-SHA-512", WRONG), "refused the login"),
    "token of another scope": (lambda _, issuer: bearer(issuer, scope="x"), "refused the login"),
    "expired token": (lambda *_: fixed_token(token("alice", -600, None)), "expired at"),
    "untrusted server": (
        lambda b, _: {"listener": "tls"} | store("trust", b.stranger.pem, "PEM"),
        "not trusted",
    ),
    "other host name": (lambda b, _: trusting(b, "tls") | {"host": "localhost"}, "host name"),
    "only tls 1.2 there": (lambda b, _: trusting(b, "tls") | ONLY_TLS_1_3, "or settings"),
    "no client certificate": (lambda b, _: trusting(b, "mtls"), "refused our TLS certificate"),
    "untrusted client": (
        lambda b, _: trusting(b, "mtls") | store("key", b.stranger.pkcs12, "PKCS12"),
        "refused our TLS certificate",
    ),
}

PULSAR_LOGINS = {
    "token": lambda *_: plugin("Token", f"token:{TOKEN}"),
    "basic": lambda *_: plugin("Basic", {"userId": "alice", "password": PASSWORD}),
    "certificate": lambda b, _: certificate_login(b.alice),
    "key store": lambda b, _: plugin(
        "KeyStoreTls", f"keyStorePath:{b.alice.pkcs12},keyStorePassword:{STORE_PASSWORD}"
    ),
    "oauth2": lambda _, issuer: oauth2(issuer),
    "insecure": lambda b, _: (
        plugin("Token", TOKEN)
        | {"tlsTrustCertsFilePath": b.stranger.pem, "tlsAllowInsecureConnection": True}
    ),
    "no host name check": lambda b, _: (
        plugin("Token", TOKEN)
        | {
            "serviceUrl": b.pulsar_tls.replace(LOOPBACK, "localhost"),
            "tlsHostnameVerificationEnable": False,
        }
    ),
}

WRONG_PULSAR_LOGINS = {
    "none": (lambda _: {}, "AuthenticationError"),
    "forged token": (
        lambda _: plugin("Token", token("alice", key=b"x" * 32)),
        "AuthenticationError",
    ),
    "expired token": (
        lambda _: plugin("Token", token("alice", lifetime=-600)),
        "AuthenticationError",
    ),
    "basic": (lambda _: plugin("Basic", f"userId:alice,password:{WRONG}"), "AuthenticationError"),
    "no right": (lambda _: plugin("Token", token("bob")), "AuthorizationError"),
    "untrusted client": (lambda b: certificate_login(b.stranger), "refused our TLS certificate"),
    "untrusted server": (
        lambda b: plugin("Token", TOKEN) | {"tlsTrustCertsFilePath": b.stranger.pem},
        "not trusted",
    ),
    "other host name": (
        lambda b: (
            plugin("Token", TOKEN) | {"serviceUrl": b.pulsar_tls.replace(LOOPBACK, "localhost")}
        ),
        "hostname mismatch",
    ),
}


@pytest.mark.parametrize("way", KAFKA_LOGINS)
def test_logs_in_to_kafka(way, bridge, brokers, connector, issuer, pulsar):
    file = connector(KAFKA_LOGINS[way](brokers, issuer))
    result = bridge.catch_up(file, *VERBOSE)
    assert payloads(pulsar, file) == [b"one"]
    assert_no_secret(result.stdout + result.stderr, issuer)


@pytest.mark.parametrize("way", WRONG_KAFKA_LOGINS)
def test_a_wrong_kafka_login_is_one_line(way, bridge, brokers, connector, issuer):
    properties, cause = WRONG_KAFKA_LOGINS[way]
    file = connector(properties(brokers, issuer))
    assert_refused(bridge, file, issuer, file.document["configs"]["bootstrapServers"], cause)


def test_a_sink_logs_in_to_both_over_tls(bridge, brokers, issuer, kafka, pulsar, connector):
    source = connector()
    bridge.catch_up(source)
    properties = bearer(issuer) | trusting(brokers, "sasltls")
    address = brokers.kafka_at[properties.pop("listener")]
    reach = {"bootstrapServers": address, "securityProtocol": "SASL_SSL"}
    sink = sink_file(
        bridge,
        source.document["topicName"],
        topic := kafka.topic(),
        configs=reach | {"producerConfigProperties": properties},
        pulsar=over_tls(brokers, plugin("Token", token("stranger"))),
        processingGuarantees="EFFECTIVELY_ONCE",
    )
    assert "Pulsar at" in bridge.catch_up(sink, code=1).stderr

    result = bridge.catch_up(sink.update(pulsar=plugin("Token", token("admin"))), *VERBOSE)

    assert [it.value() for it in kafka.consume(topic)] == [b"one"]
    assert_no_secret(result.stdout + result.stderr, issuer)


def test_a_slow_exit_is_no_crash_while_the_client_still_dials(bridge, connector, tmp_path):
    code, library = tmp_path / "linger.c", str(tmp_path / "linger.so")
    code.write_text("#include <unistd.h>\n__attribute__((destructor)) void linger() { sleep(2); }")
    subprocess.run(["cc", "-shared", "-fPIC", code, "-o", library], check=True)
    env = dict.fromkeys(["LD_PRELOAD", "DYLD_INSERT_LIBRARIES"], library)
    bridge.catch_up(connector(sasl("PLAIN", WRONG)), code=1, env=env)


@pytest.mark.parametrize("resource", ["TOPIC", "GROUP"])
def test_a_missing_kafka_right_is_one_line(resource, bridge, brokers, connector, issuer, kafka):
    file = connector(sasl("PLAIN"), topic=kafka.topic())
    name = file.group if resource == "GROUP" else file.document["configs"]["topic"]
    allow_only(kafka, "alice", "DESCRIBE", resource, name)
    assert_refused(bridge, file, issuer, brokers.kafka_at["sasl"], "uthorization")
    checked = bridge.run("check", file, "--connect")
    assert checked.code == 1 and re.search(f"error .*{name}", checked.stdout), checked.stdout


def test_a_table_needs_the_documented_rights_and_check_names_them(
    bridge, brokers, connector, issuer, kafka, pulsar
):
    topic, login = kafka.topic(), bearer(issuer) | trusting(brokers, "sasltls")
    kafka.produce(topic, [{"key": b"k", "value": b'{"id":1}'}])
    file = connector(login, topic=topic, changelog={"primary-key": "id"})
    file.update(configs={"valueDeserializationClass": "json"}, processingGuarantees="ATLEAST_ONCE")
    ours, outbox_group = f"__kafka2pulsar-{file.group}-", f"{file.group}-outbox"
    allow_only(kafka, "bob", "ALL", "BROKER", "kafka-cluster")
    allow_only(kafka, "alice", "READ", "TOPIC", topic)
    allow_only(kafka, "alice", "READ", "GROUP", file.group)
    allow_only(kafka, "bob", "READ", "GROUP", outbox_group)
    for kind in "TOPIC", "TRANSACTIONAL_ID":
        allow_only(kafka, "bob", "WRITE", kind, ours, "PREFIXED")
    checked = bridge.run("check", file, "--connect")
    assert checked.code == 1
    for resource in f"topic {ours}state", f"group {outbox_group}", "the transactional ids":
        assert re.search(f"denies .* on {resource}", checked.stdout), checked.stdout

    allow_only(kafka, "alice", "READ", "GROUP", outbox_group)
    allow_only(kafka, "alice", "WRITE", "TRANSACTIONAL_ID", ours, "PREFIXED")
    for right in "CREATE", "DESCRIBE_CONFIGS", "READ", "WRITE", "DELETE":
        allow_only(kafka, "alice", right, "TOPIC", ours, "PREFIXED")
    assert_no_secret(bridge.catch_up(file, *VERBOSE).stderr, issuer)
    assert payloads(pulsar, file) == [b'{"id":1}']
    checked = bridge.run("check", file, "--connect")
    assert checked.code == 0, checked.stdout


@pytest.mark.parametrize("way", PULSAR_LOGINS)
def test_logs_in_to_pulsar_and_its_admin_api(way, bridge, brokers, connector, issuer, pulsar):
    login = over_tls(brokers, PULSAR_LOGINS[way](brokers, issuer))
    # createTopic makes the run ask the admin API, where alice may look but not create.
    file = connector(login=login | {"adminUrl": brokers.admin_tls}, createTopic={"partitions": 0})
    pulsar.topic_admin("PUT", file.document["topicName"])
    result = bridge.catch_up(file, *VERBOSE)
    assert payloads(pulsar, file) == [b"one"]
    pulsar.topic_admin("POST", file.document["topicName"], "/permissions/alice", ["consume"])
    assert bridge.run("verify", file).code == 0
    assert_no_secret(result.stdout + result.stderr, issuer)


@pytest.mark.parametrize("way", WRONG_PULSAR_LOGINS)
def test_a_wrong_pulsar_login_is_one_line(way, bridge, brokers, connector, issuer):
    login, cause = WRONG_PULSAR_LOGINS[way]
    file = connector(login=over_tls(brokers, login(brokers)))
    assert_refused(bridge, file, issuer, file.document["pulsar"]["serviceUrl"], cause)


def test_creating_a_topic_takes_an_administrator(bridge, brokers, connector, issuer, pulsar):
    login = over_tls(brokers, plugin("Token", TOKEN) | {"adminUrl": brokers.admin_tls})
    file = connector(login=login, createTopic={"partitions": 2})
    assert_refused(bridge, file, issuer, brokers.admin_tls, "rights")
    bridge.catch_up(file.update(pulsar=plugin("Token", token("admin"))))
    assert pulsar.partitions(file.document["topicName"]) == 2


def test_a_login_that_may_not_subscribe_stops_before_it_creates_the_target(
    bridge, connector, pulsar
):
    target = pulsar.name()
    file = connector().update(topicName=target)  # alice may only produce
    assert "nothing would keep the messages" in bridge.catch_up(file, code=1).stderr
    checked = bridge.run("check", file, "--connect")
    assert checked.code == 1 and "nothing would keep the messages" in checked.stdout
    assert target not in pulsar.admin("GET", "persistent/public/default")
    pulsar.topic_admin("PUT", target)
    pulsar.keep(target)
    assert "cannot subscribe" in bridge.catch_up(file).stderr


@pytest.mark.parametrize("side", ["kafka", "pulsar"])
def test_a_wrong_client_secret_names_the_issuer(side, bridge, connector, issuer):
    file = (
        connector(bearer(issuer, WRONG))
        if side == "kafka"
        else connector({}, oauth2(issuer, WRONG))
    )
    assert_refused(bridge, file, issuer, issuer.url, "invalid_client")


@pytest.mark.parametrize("kind", ["JKS", "PKCS12"])
def test_a_wrong_store_password_is_found_offline(kind, bridge, brokers, connector, issuer):
    path = brokers.authority.trust_store(kind)
    result = bridge.run("check", connector({"listener": "tls"} | store("trust", path, kind, WRONG)))
    said = result.stdout + result.stderr
    assert result.code == 2 and path in said and "password is wrong" in said
    assert_no_secret(said, issuer)


def test_check_tries_each_login(bridge, brokers, connector, issuer):
    good = connector(bearer(issuer), over_tls(brokers, oauth2(issuer)))
    assert bridge.run("check", good, "--connect").code == 0
    bad = connector(sasl("PLAIN", WRONG), plugin("Token", token("bob")))
    result = bridge.run("check", bad, "--connect")
    assert result.code == 1
    assert "refused the login" in result.stdout and "AuthorizationError" in result.stdout
    assert_no_secret(result.stdout + result.stderr, issuer)


def test_a_listener_of_another_protocol_is_named(bridge, brokers, connector, servers):
    file = connector(
        login=over_tls(brokers, {"serviceUrl": servers.pulsar.replace(":", "+ssl:", 1)})
    )
    file.update(configs={"bootstrapServers": brokers.kafka_at["sasl"]})
    errors = re.findall("^  error .*", bridge.run("check", file, "--connect").stdout, re.MULTILINE)
    assert "check security.protocol" in errors[0] and "check the URL's scheme" in errors[1]


def test_tokens_are_renewed_and_an_issuer_that_is_down_is_waited_for(
    bridge, connector, issuer, kafka, pulsar
):
    issuer.lifetime = 4
    topic = kafka.topic()
    file = connector(bearer(issuer), oauth2(issuer), topic=topic)
    process = bridge.start(file).wait_until_ready()
    kafka.produce(topic, [b"before"])
    process.until(lambda: len(issuer.issued) >= 6, "both tokens to be renewed twice")
    issuer.is_down = True
    process.wait_for_log("invalid_token")
    issuer.lifetime, issuer.is_down = 3600, False
    kafka.produce(topic, [b"after"])
    process.until(lambda: kafka.caught_up(file.group, topic))
    assert payloads(pulsar, file) == [b"before", b"after"]
    assert process.metric("pulsar_source_system_exceptions_total") == 0
    assert_no_secret(process.log + process.get("/status")[1], issuer)


def test_a_token_file_is_read_again_when_the_broker_asks(
    bridge, connector, kafka, pulsar, tmp_path
):
    path, topic = tmp_path / "token", kafka.topic()
    file = connector(login=plugin("Token", path.as_uri()), topic=topic)
    kafka.produce(topic, [b"before"])
    expiry = time.time() + 6
    path.write_text(token("alice", lifetime=6))
    process = bridge.start(file).wait_until_ready()
    (tmp_path / "next").write_text(TOKEN)
    (tmp_path / "next").replace(path)
    process.until(lambda: time.time() > expiry + 2, "the broker to see the first token expire")
    kafka.produce(topic, [b"after"])
    process.until(lambda: kafka.caught_up(file.group, topic))
    assert payloads(pulsar, file) == [b"before", b"after"]
    assert process.metric("kafka2pulsar_reconnects_total") == 0


def test_kafkas_certificate_is_rotated_one_file_at_a_time(
    bridge, brokers, connector, kafka, pulsar, tmp_path
):
    certificate, key, topic = tmp_path / "crt", tmp_path / "key", kafka.topic()
    shutil.copy(brokers.alice.pem, certificate)
    shutil.copy(brokers.alice.key, key)
    identity = {"ssl.certificate.location": str(certificate), "ssl.key.location": str(key)}
    file = connector(trusting(brokers, "mtls") | identity, topic=topic)
    process = bridge.start(file).wait_until_ready()
    first = process.until(lambda: kafka.members(file.group)).keys()

    successor = brokers.authority.issue(unique("successor"))
    shutil.copy(successor.pem, certificate)
    process.wait_for_log("read earlier stay in use")
    shutil.copy(successor.key, key)
    process.until(lambda: kafka.members(file.group).keys() - first, "a new client")
    allow_only(kafka, f"CN={successor.name}", "READ", "TOPIC", topic)
    kafka.produce(topic, [b"after"])
    process.until(lambda: kafka.caught_up(file.group, topic))
    assert payloads(pulsar, file) == [b"after"]
    assert process.metric("pulsar_source_system_exceptions_total") == 0


def test_a_rotated_password_is_read_at_the_next_restart(bridge, connector, kafka, source, tmp_path):
    (secret := tmp_path / "password").write_text(WRONG)
    file = connector(sasl("SCRAM-SHA-512", f"${{file:{secret}}}"))
    process = bridge.start(file, "--keep-running")
    process.wait_for_log("refused the login")

    secret.write_text(PASSWORD)

    process.until(lambda: kafka.caught_up(file.group, source))


def test_pulsars_certificate_is_read_again_at_the_next_connection(
    bridge, brokers, connector, issuer, pulsar, tmp_path
):
    path = tmp_path / "client.p12"
    shutil.copy(brokers.stranger.pkcs12, path)
    login = plugin("KeyStoreTls", {"keyStorePath": str(path), "keyStorePassword": STORE_PASSWORD})
    file = connector(login=over_tls(brokers, login))
    # The second connector keeps the process alive while the first is refused.
    process = bridge.start(file, connector())
    process.until(lambda: "refused our TLS certificate" in process.get("/status")[1])
    assert_no_secret(process.get("/status")[1] + process.get("/readyz")[1], issuer)
    shutil.copy(brokers.alice.pkcs12, path)
    process.until(lambda: process.metric("pulsar_source_written_total", name=file.name))
    assert payloads(pulsar, file) == [b"one"]
