"""One broker with the logins of MSK, Confluent Cloud and Event Hubs, and Azure's limits."""

import json
import re
from pathlib import Path

import pytest
from harness import jvm
from harness.feed import Feed
from harness.route import EFFECTIVELY_ONCE, Route
from harness.servers import private_servers
from harness.sink import Sink, sink_file
from harness.support import LOOPBACK, unique
from secured.issuer import CLIENT_ID, CLIENT_SECRET, Issuer

from .aws import ROLE
from .gzip_only import GZIP, GzipOnly

IAM = "software.amazon.msk.auth.iam"
MODULES = "org.apache.kafka.common.security"
OAUTH = f"{MODULES}.oauthbearer.OAuthBearerLoginModule required"
CONNECTION_STRING = "Endpoint=sb://shop.example/;SharedAccessKeyName=a;SharedAccessKey=c2VjcmV0="
VERBOSE = ("--log-level", "trace")
JSON = {"valueDeserializationClass": "json"}


@pytest.fixture(scope="module")
def servers(servers, keys):
    """Its own Kafka, whose `secured` listener makes a connection log in every two seconds."""
    with private_servers() as own:
        own.secured = f"{LOOPBACK}:{own.ports.spare[0]}"
        own.settings["kafka"] = settings = {"offset.metadata.max.bytes": 1024}
        usual, prefix = own.defaults("kafka"), "listener.name.sasl_plaintext"
        for key in ("listeners", "advertised.listeners"):
            settings[key] = f"{usual[key]},SASL_PLAINTEXT://{own.secured}"
        settings |= {
            "sasl.enabled.mechanisms": "OAUTHBEARER,PLAIN",
            f"{prefix}.oauthbearer.sasl.jaas.config": f'{OAUTH} folder="{keys}" '
            'unsecuredLoginStringClaim_sub="broker";',
            f"{prefix}.oauthbearer.sasl.server.callback.handler.class": "Validator",
            f"{prefix}.oauthbearer.connections.max.reauth.ms": 2000,
            f"{prefix}.plain.sasl.jaas.config": f"{MODULES}.plain.PlainLoginModule required "
            f'user_$ConnectionString="{CONNECTION_STRING}";',
        }
        source = Path(__file__).parent / "java/Validator.java"
        own.engine.kafka_plugins = [jvm.compiled(source, jvm.classpath("kafka", jvm.KAFKA_VERSION))]
        own.start("kafka")
        own.pulsar, own.admin = servers.pulsar, servers.admin
        yield own


@pytest.fixture
def logins(keys):
    """Gives the broker's line for each login of this test."""
    (keys / "logins").write_text("")
    return lambda: (keys / "logins").read_text().splitlines()


def secured(servers, properties, kind="consumer", **more):
    reach = {"bootstrapServers": servers.secured, "securityProtocol": "SASL_PLAINTEXT"}
    return {**reach, f"{kind}ConfigProperties": properties, **more}


def iam(options=""):
    return {
        "sasl.mechanism": "AWS_MSK_IAM",
        "sasl.jaas.config": f"{IAM}.IAMLoginModule required {options};",
        "sasl.client.callback.handler.class": f"{IAM}.IAMClientCallbackHandler",
    }


def iam_over_oauth(options=""):
    handler = f"{IAM}.IAMOAuthBearerLoginCallbackHandler"
    return {
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.jaas.config": f"{OAUTH} {options};",
        "sasl.login.callback.handler.class": handler,
        "sasl.client.callback.handler.class": handler,
    }


def from_files(aws, folder, config):
    key, secret = aws.user("profile").values()
    (folder / "keys").write_text(f"[shop]\naws_access_key_id={key}\naws_secret_access_key={secret}")
    (folder / "config").write_text(config)
    return {"AWS_SHARED_CREDENTIALS_FILE": f"{folder}/keys", "AWS_CONFIG_FILE": f"{folder}/config"}


def from_process(aws, folder):
    key, secret = aws.user("process").values()
    output = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": secret}
    (folder / "output").write_text(json.dumps(output))
    return from_files(aws, folder, f"[default]\ncredential_process=cat {folder}/output")


def from_web_identity(_, folder):
    (folder / "jwt").write_text("a.b.c")
    names = {"AWS_ROLE_ARN": ROLE, "AWS_ROLE_SESSION_NAME": "pod"}
    return {**names, "AWS_WEB_IDENTITY_TOKEN_FILE": f"{folder}/jwt"}


# By the principal: the properties, and what gives the environment.
SOURCES = {
    "user": (iam("awsDebugCreds=true"), lambda aws, _: aws.user("user")),
    "other-spelling": (iam_over_oauth(), lambda aws, _: aws.user("other-spelling")),
    "profile": (
        iam('awsProfileName="shop"'),
        lambda aws, folder: aws.user("user") | from_files(aws, folder, ""),
    ),
    "process": (iam(), from_process),
    "bridge/aws-msk-iam-auth": (iam(f'awsRoleArn="{ROLE}"'), lambda aws, _: aws.user("user")),
    "bridge/named": (
        iam_over_oauth(
            f'awsRoleArn="{ROLE}" awsRoleSessionName="named" awsStsRegion="us-east-1" '
            'awsRoleExternalId="shop" awsRoleAccessKeyId="AKID" awsRoleSecretAccessKey="s3cret-key"'
        ),
        lambda *_: {},
    ),
    "bridge/pod": (iam(), from_web_identity),
    "container": (
        iam(),
        lambda aws, _: {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{aws.url}/container"},
    ),
    "instance": (
        iam(),
        lambda aws, _: {
            "AWS_EC2_METADATA_DISABLED": "false",
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": aws.url,
        },
    ),
}


def assert_no_secret(text, aws):
    """Every token starts alike."""
    assert [it for it in [*aws.secrets, "aHR0cHM6Ly9rYWZrYS5"] if it in text] == []


@pytest.mark.parametrize("principal", SOURCES)
def test_msk_takes_each_source_of_credentials(principal, new_route, servers, aws, logins, tmp_path):
    properties, environment = SOURCES[principal]
    route = new_route(configs=secured(servers, {**properties, "debug": "security,conf"}))
    route.feed.send(3)

    env = aws.environment | environment(aws, tmp_path)
    result = route.bridge.catch_up(route.connector, *VERBOSE, env=env)

    assert (route.numbers(), set(logins())) == ([0, 1, 2], {f"{principal} {{}}"})
    assert_no_secret(result.stderr, aws)


@pytest.mark.parametrize(
    ("options", "changes", "cause"),
    [
        ("", {"AWS_SECRET_ACCESS_KEY": "wrong-secret-1"}, "refused the login"),
        ("", {"AWS_REGION": "us-east-1"}, "kafka-cluster:Connect"),
        ("", {"AWS_REGION": "evil.example/"}, "is not a region"),
        ('awsProfileName="absent" awsAddDefaultProviders=false', {}, '"absent" has no credentials'),
        ("", None, "no AWS credentials were found"),
    ],
)
def test_a_wrong_msk_login_is_one_line(options, changes, cause, new_route, servers, aws):
    route = new_route(configs=secured(servers, iam(options)))
    env = aws.environment | ({} if changes is None else aws.user("user") | changes)

    log = route.bridge.catch_up(route.connector, *VERBOSE, env=env, code=1).stderr

    [error] = re.findall(r"^\S+ +ERROR .*", log, re.MULTILINE)
    assert cause in error and "wrong-secret-1" not in log
    assert_no_secret(log, aws)


def test_short_credentials_are_renewed_under_traffic_and_an_outage_is_waited_out(
    bridge, kafka, pulsar, servers, aws, logins
):
    aws.lifetime, configs = 6, secured(servers, iam(f'awsRoleArn="{ROLE}"'))
    route = Route(bridge, pulsar, Feed(kafka, 2), EFFECTIVELY_ONCE, configs=configs)
    bystander = Route(bridge, pulsar, Feed(kafka, 1), EFFECTIVELY_ONCE)
    env = aws.environment | aws.user("user")
    process = bridge.start(route.connector, bystander.connector, env=env).wait_until_ready()

    with route.feed.flowing(200):
        process.until(lambda: len(aws.secrets) > 6, "the role's third session")
        assert set(logins()) == {"bridge/aws-msk-iam-auth {}"} and len(logins()) > 8
        aws.answers.clear()
        process.until(lambda: "refused expired" in logins(), "the credentials to end")
        bystander.feed.send(3)
        bystander.await_caught_up(process)
        aws.lifetime = 3600
        aws.answers.set()
    route.await_caught_up(process)

    route.assert_promise_kept()
    assert " ERROR " not in process.log
    assert_no_secret(process.log + process.get("/status")[1], aws)


def test_a_process_that_prints_no_credentials_is_waited_for_and_not_repeated(
    new_route, servers, aws, tmp_path, logins
):
    route = new_route(configs=secured(servers, iam()))
    container = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{aws.url}/container"}
    env = aws.environment | from_process(aws, tmp_path) | container
    good = (output := tmp_path / "output").read_text()
    output.write_text(json.dumps(good))
    process = route.bridge.start(route.connector, *VERBOSE, env=env)

    process.wait_for_log("cat printed no credentials")
    output.write_text(good)
    process.wait_until_ready()

    assert set(logins()) == {"process {}"}
    assert_no_secret(process.log, aws)


def test_sinks_tables_and_commands_log_in_to_msk(bridge, kafka, pulsar, servers, aws, logins):
    env, topic, target = aws.environment | aws.user("user"), kafka.topic(), pulsar.topic(dedup=True)
    kafka.produce(topic, [{"key": b"1", "value": b'{"id":1}'}])
    table = bridge.connector(topic, target, configs=secured(servers, iam(), **JSON), changelog={})
    back = {"configs": secured(servers, iam(), "producer"), "createTopic": {}}
    sink = sink_file(bridge, target, name := unique("back"), **back)
    sink.update(processingGuarantees=EFFECTIVELY_ONCE)

    for file in table, sink:
        for command in ["check", "--connect"], ["run", "--until-caught-up"], ["status"]:
            assert bridge.run(command[0], file, *command[1:], env=env).code == 0, command

    assert [it.value() for it in kafka.consume(name)] == [b'{"id":1}']
    assert set(logins()) == {"user {}"}


def test_confluents_extensions_go_with_every_token(new_route, servers, logins):
    extensions = "extension_logicalCluster='lkc-1' extension_identityPoolId='pool-2'"
    with Issuer() as issuer:
        issuer.lifetime = 3
        properties = {
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.token.endpoint.url": f"{issuer.url}/token",
            "sasl.login.callback.handler.class": f"{MODULES}.oauthbearer.secured."
            "OAuthBearerLoginCallbackHandler",
            "sasl.jaas.config": f"{OAUTH} clientId='{CLIENT_ID}' clientSecret='{CLIENT_SECRET}' "
            f"scope='kafka' {extensions};",
        }
        route = new_route(configs=secured(servers, properties))
        process = route.start()
        with route.feed.flowing(100):
            process.until(lambda: len(issuer.issued) > 2, "two renewals")
        route.await_caught_up(process)

    route.assert_promise_kept()
    assert set(logins()) == {f"{CLIENT_ID} {{identityPoolId=pool-2, logicalCluster=lkc-1}}"}


def test_event_hubs_connection_string(new_route, servers):
    login = f'username="$ConnectionString" password="{CONNECTION_STRING}"'
    jaas = f"{MODULES}.plain.PlainLoginModule required {login};"
    route = new_route(configs=secured(servers, {}, saslMechanism="PLAIN", saslJaasConfig=jaas))
    route.feed.send(2)

    assert "c2VjcmV0" not in route.catch_up()
    assert route.numbers() == [0, 1]


@pytest.fixture
def codecs(kafka_proxy):
    seen = set()
    kafka_proxy.new_filter = lambda: GzipOnly(seen)
    return seen


def test_a_source_commits_within_1024_bytes(new_route, guarantee, kafka_proxy, codecs):
    route = new_route(guarantee, sources=2, target=64).behind(kafka=kafka_proxy)
    for _ in range(2):
        route.feed.send(2000)
        route.catch_up()

    route.assert_promise_kept()
    assert route.committed() == route.feed.kafka.ends(route.feed.topic)


@pytest.mark.parametrize("codec", [None, "gzip"])
def test_a_sink_writes_where_only_gzip_is_taken(
    codec, bridge, kafka, pulsar, guarantee, kafka_proxy, codecs
):
    configs = {"producerConfigProperties": {"compression.type": codec}}
    sink = Sink(bridge, kafka, pulsar, configs=configs, processingGuarantees=guarantee)
    sink.behind(kafka=kafka_proxy).send(500, padding=100)
    sink.catch_up()

    sink.assert_promise_kept()
    assert max(codecs) == (GZIP if codec else 0)


def test_a_refused_codec_stops_a_sink_and_a_table_does_without(
    bridge, kafka, pulsar, kafka_proxy, codecs
):
    configs = {"producerConfigProperties": {"compression.type": "lz4"}}
    sink = Sink(bridge, kafka, pulsar, configs=configs, errors={"policy": "skip"})
    sink.behind(kafka=kafka_proxy).send(50, padding=100)
    assert "Set compression.type to gzip or none" in sink.catch_up(code=1)
    assert sink.values() == [] and sink.backlog() > 0

    topic, target = kafka.topic(), pulsar.topic(dedup=True)
    kafka.produce(topic, [{"key": b"%d" % n, "value": b'{"a":"%500d"}' % n} for n in range(9)])
    configs = {**JSON, "bootstrapServers": kafka_proxy.address}
    bridge.catch_up(bridge.connector(topic, target, configs=configs, changelog={}))
    assert len(pulsar.read(target)) == 9


def test_check_refuses_what_event_hubs_cannot_do_before_it_connects(bridge):
    hubs = {"bootstrapServers": "shop.servicebus.windows.net.invalid:9093"}
    limits = {"groupId": "g" * 257, "autoCommitIntervalMs": 100}
    source = bridge.connector("in", "out", configs=hubs | limits)
    packed = {"producerConfigProperties": {"compression.type": "zstd"}}
    sink = sink_file(bridge, "out", "back", configs=hubs | packed)

    for file, causes in (source, ["256", "four commits"]), (sink, ["no zstd"]):
        result = bridge.run("check", file, "--connect")
        assert result.code == 1
        assert [it for it in [*causes, "SASL_SSL", "30 s"] if it not in result.stdout] == []
