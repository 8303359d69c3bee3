"""The registry's client: where ids are found, logins, outages, and what is refused."""

import base64
import random
import ssl
import time
import uuid

import pytest
from harness.registry import framed
from harness.support import LOOPBACK, free_port
from secured.certificates import STORE_PASSWORD, Party
from secured.issuer import CLIENT_ID, CLIENT_SECRET, Issuer

from .copying import DEAD_LETTERS
from .encoding import record, registered_avro
from .stand_in import Reply, StandIn, error, schema_reply

ROW = record("Row", n="int")
BY_ID = "/schemas/ids/1"
ONE = framed(1, b"\2")
SKIP = {"policy": "skip"}


def properties(names):
    return {"consumerConfigProperties": names}


def serving_row(stand_in):
    stand_in.replies[BY_ID] = schema_reply(ROW)
    return stand_in


def test_an_id_is_a_number_or_a_guid_in_the_prefix_or_a_header(copy, stand_in):
    guid = uuid.uuid4()
    serving_row(stand_in).replies[f"/schemas/guids/{guid}"] = schema_reply(ROW)
    prefixes = [framed(1, b""), b"\1" + guid.bytes]
    records = [prefix + b"\2" for prefix in prefixes]
    records += [{"value": b"\2", "headers": [("__value_schema_id", one)]} for one in prefixes]
    copied = copy(records, "avro", registry=stand_in.url)
    assert copied.values == [{"n": 1}] * 4
    ids = [message.properties["__kafka_value_schema_id"] for message in copied.messages]
    assert ids == ["1", str(guid)] * 2


def test_a_context_and_a_deleted_reference_are_followed(copy, stand_in):
    topic = copy.topic([ONE])
    stand_in.replies[BY_ID] = schema_reply(record("OfTheDefaultContext", wrong="int"))
    stand_in.replies[f"{BY_ID}?subject={topic}-value"] = schema_reply(
        record("Outer", row="Row"),
        subject=f":.eu:{topic}-value",
        references=[{"name": "Row", "subject": "a/b?c", "version": 3}],
    )
    stand_in.replies["/subjects/:.eu:a%2Fb%3Fc/versions/3?deleted=true"] = schema_reply(ROW)
    assert copy(topic, "avro", registry=stand_in.url).values == [{"row": {"n": 1}}]


def test_the_next_url_is_tried_when_one_is_down_or_lags(copy, stand_in):
    with StandIn() as lagging:
        urls = f"http://{LOOPBACK}:{free_port()}, {lagging.url},{serving_row(stand_in).url}"
        assert copy([ONE], "avro", registry=urls).values == [{"n": 1}]


def test_a_miss_at_one_url_waits_for_another_that_is_down(copy, stand_in):
    faults = iter([error(50301)] * 4)
    serving_row(stand_in).gate = lambda request: (
        next(faults, None) if "ids" in request.path else None
    )
    with StandIn() as lagging:
        urls = f"{lagging.url},{stand_in.url}"
        assert copy([ONE], "avro", registry=urls, errors=SKIP).values == [{"n": 1}]


def test_an_outage_never_makes_a_record_bad(copy, stand_in):
    limited = Reply(429, headers={"Retry-After": "2"})
    pages = [Reply(200, "<html>Back soon</html>"), Reply(404, "no such backend")]
    faults = iter([limited, error(50001), Reply(0), *pages])
    serving_row(stand_in).gate = lambda request: (
        next(faults, None) if "ids" in request.path else None
    )
    copied = copy([ONE, ONE], "avro", registry=stand_in.url, errors=SKIP)
    assert copied.values == [{"n": 1}] * 2
    assert f"the schema registry at {stand_in.url} answered" in copied.log
    first, second, *_ = stand_in.asked(BY_ID)
    assert second.time - first.time >= 2


def test_it_is_not_ready_while_it_waits_for_a_schema(copy, stand_in):
    serving_row(stand_in).gate = lambda _: error(50301)
    copied = copy.prepare([ONE], "avro", registry=stand_in.url, errors=SKIP)
    process = copy.bridge.start(copied)
    process.wait_for_log("503 Service Unavailable")
    assert not process.ready
    assert copy.committed(copied) == 0
    stand_in.gate = lambda _: None
    process.until(lambda: copy.committed(copied) == 1, "the commit")
    assert process.wait_until_ready().stop() == 0
    assert copied.values == [{"n": 1}]


def test_it_is_ready_behind_a_gateway_that_only_gives_schemas(copy, stand_in):
    serving_row(stand_in).gate = lambda request: None if "ids" in request.path else Reply(404, "")
    copy.bridge.start(copy.prepare([ONE], "avro", registry=stand_in.url)).wait_until_ready()


def test_a_refused_login_fails_it_before_any_record(copy, stand_in):
    stand_in.gate = lambda _: error(40101)
    process = copy.bridge.start(copy.prepare([], "avro", registry=stand_in.url))
    assert process.wait() == 1
    assert "401" in process.log


def test_an_id_is_asked_for_once_however_many_records_and_workers_need_it(copy, stand_in):
    topic = copy.kafka.topic(4)
    values = [ONE, framed(2, b"")] * 50
    copy.kafka.produce(topic, [{"value": v, "partition": p} for p in range(4) for v in values])
    url = serving_row(stand_in).url
    copied = copy(topic, "avro", registry=url, parallelism=2, errors=SKIP)
    places = {
        (m.properties["__kafka_partition"], m.properties["__kafka_offset"]) for m in copied.messages
    }
    assert len(places) == 200
    assert len(stand_in.asked(BY_ID)) == 1
    # A miss is asked again for a while, but not for each of its 200 records.
    assert 4 <= len(stand_in.asked("/schemas/ids/2")) < 100


def lagging(stand_in, path, seconds):
    """It lacks `path` for that long after it was first asked for it."""

    def gate(request):
        is_behind = (asked := stand_in.asked(path)) and request.time < asked[0].time + seconds
        return error(40403) if is_behind and request in asked else None

    stand_in.gate = gate
    return stand_in.url


def test_a_node_that_lags_makes_no_record_bad(copy, stand_in):
    url = lagging(serving_row(stand_in), BY_ID, 4)
    copied = copy([ONE] * 500, "avro", registry=url, errors=SKIP)
    assert copied.values == [{"n": 1}] * 500
    assert "lacks schema id 1. Asking again" in copied.log


def test_a_reference_that_a_node_lacks_as_yet_is_waited_for(copy, stand_in):
    version = "/subjects/row/versions/1"
    references = [{"name": "Row", "subject": "row", "version": 1}]
    stand_in.replies[BY_ID] = schema_reply(record("Outer", row="Row"), references=references)
    stand_in.replies[version] = schema_reply(ROW)
    url = lagging(stand_in, version, 1)
    assert copy([ONE], "avro", registry=url).values == [{"row": {"n": 1}}]


def test_a_miss_is_not_believed_while_another_url_refuses_the_login(copy, stand_in):
    stand_in.gate = lambda _: error(40101)
    with StandIn() as behind:
        urls = f"{behind.url},{stand_in.url}"
        copied = copy([ONE], "avro", registry=urls, errors=SKIP, code=1)
    assert copy.committed(copied) == 0


def test_many_unknown_ids_are_asked_slowly_and_leave_a_real_id_its_wait(copy, stand_in):
    garbage = [framed(n, b"") for n in random.Random(1).sample(range(2**24, 2**31), 100)]
    url = lagging(serving_row(stand_in), BY_ID, 4)
    # With the whole wait for each, this run would outlast its time-out.
    assert copy([*garbage, ONE], "avro", registry=url, errors=SKIP).values == [{"n": 1}]
    times = [request.time for request in stand_in.requests]
    assert len(times) < 10 * len(garbage)
    assert max(sum(start <= one < start + 1 for one in times) for start in times) <= 75


def test_an_id_that_is_registered_after_its_miss_is_found(copy, stand_in):
    copied = copy.prepare([ONE], "avro", registry=stand_in.url, errors=SKIP)
    process = copy.bridge.start(copied)
    process.until(lambda: copy.committed(copied) == 1, "the skip")
    serving_row(stand_in)
    time.sleep(1.5)
    copy.kafka.produce(copied.topic, [ONE])
    process.until(lambda: copy.committed(copied) == 2, "the commit")
    assert process.stop() == 0
    assert copied.values == [{"n": 1}]


@pytest.mark.parametrize("falls_back", ["the bridge", "the registry"])
def test_an_id_is_not_taken_from_the_default_context_for_a_subject_of_another(
    falls_back, copy, stand_in
):
    topic = copy.topic([ONE])
    stand_in.replies |= {
        BY_ID: schema_reply(record("OfTheDefaultContext", wrong="int")),
        f"{BY_ID}?subject=%3A.eu%3A": schema_reply(ROW),
        f"/subjects/{topic}-value/versions/latest": schema_reply(
            ROW, subject=f":.eu:{topic}-value"
        ),
    }
    if falls_back == "the bridge":
        stand_in.replies[f"{BY_ID}?subject={topic}-value"] = error(40403)
    assert copy(topic, "avro", registry=stand_in.url).values == [{"n": 1}]


def test_an_id_of_another_subject_in_the_default_context_is_found(copy, stand_in):
    topic = copy.topic([ONE])
    serving_row(stand_in).replies[f"{BY_ID}?subject={topic}-value"] = error(40403)
    assert copy(topic, "avro", registry=stand_in.url).values == [{"n": 1}]


def test_references_past_their_total_size_are_refused_without_fetching_the_rest(copy, stand_in):
    references = [{"name": f"R{n}", "subject": "large", "version": n} for n in range(20)]
    stand_in.replies[BY_ID] = schema_reply(ROW, references=references)
    large = schema_reply(record("Large") | {"doc": "x" * 6_000_000})
    stand_in.gate = lambda request: large if "/large/" in request.path else None
    copied = copy([ONE], "avro", registry=stand_in.url, errors=SKIP, code=1)
    assert "over 16 MiB of text" in copied.log
    assert sum("/large/" in request.path for request in stand_in.requests) == 3


@pytest.mark.parametrize(
    "login",
    [{"request.header.Authorization": "Key k3y-of-ours"}, {"basic.auth.user.info": "me:pw"}],
    ids=["header", "basic"],
)
def test_a_login_that_the_registry_repeats_is_hidden(login, copy, stand_in):
    stand_in.gate = lambda request: error(40101, f"bad: {request.headers['Authorization']}")
    copied = copy([ONE], "avro", registry=stand_in.url, configs=properties(login), code=1)
    assert "[hidden]" in copied.log
    assert stand_in.requests[0].headers["Authorization"].split()[1] not in copied.log


def test_what_the_registry_cannot_explain_is_a_bad_record(copy, registry):
    [good] = registered_avro(registry, ROW, {"n": 1})
    protobuf = registry.register('syntax = "proto3"; message M {}', "PROTOBUF")
    guid = uuid.uuid4()
    bad = {
        framed(2**31 - 1, b""): "the registry does not know value schema id 2147483647",
        b"\1" + guid.bytes: f"the registry does not know value schema id {guid}",
        b"\3\0" + guid.bytes + b"\2": "AWS Glue",
        b'{"n": 1}': "with a schema id",
        framed(protobuf, b"\0"): "is protobuf, but valueDeserializationClass is avro",
    }
    copied = copy([*bad, good], "avro", errors=DEAD_LETTERS)
    assert copied.values == [{"n": 1}]
    for expected, cause in zip(bad.values(), copied.causes, strict=True):
        assert expected in cause


def test_a_rule_that_encrypts_is_refused_by_name(copy, stand_in):
    rules = [
        {"domainRules": [{"name": "positive", "type": "CEL"}]},
        {"domainRules": [{"name": "hidePII", "type": "ENCRYPT"}]},
        {"encodingRules": [{"name": "hideAll", "type": "ENCRYPT_PAYLOAD"}]},
    ]
    for schema_id, rule_set in enumerate(rules):
        stand_in.replies[f"/schemas/ids/{schema_id}"] = schema_reply(ROW, ruleSet=rule_set)
    records = [framed(schema_id, b"\2") for schema_id in range(3)]
    copied = copy(records, "avro", registry=stand_in.url, errors=DEAD_LETTERS)
    assert copied.values == [{"n": 1}]
    fields, whole = copied.causes
    assert 'the rule "hidePII" of type "ENCRYPT"' in fields
    assert 'the rule "hideAll" of type "ENCRYPT_PAYLOAD"' in whole


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (error(40101, "Unauthorized"), "401 Unauthorized"),
        (schema_reply(record("R", x="Gone")), "value schema id 1 is unusable"),
        (
            schema_reply(ROW, references=[{"name": "X", "subject": "x", "version": 1}]),
            "lacks version 1 of subject",
        ),
    ],
    ids=["login", "schema", "reference"],
)
def test_a_fault_that_is_not_the_records_stops_under_any_policy(reply, cause, copy, stand_in):
    stand_in.replies[BY_ID] = reply
    login = properties({"basic.auth.user.info": "me:secret-4c1d"})
    copied = copy([ONE], "avro", registry=stand_in.url, configs=login, errors=SKIP, code=1)
    assert cause in copied.log
    assert "secret-4c1d" not in copied.log
    assert copy.committed(copied) == 0


def test_each_login_is_sent(copy, stand_in):
    basic = "Basic " + base64.b64encode(b"me:p@ss:1").decode()
    bearer = {"bearer.auth.token": "abc", "bearer.auth.logical.cluster": "lsrc-1"}
    logins = [
        ({"schema.registry.url": stand_in.url.replace("//", "//me:p%40ss%3A1@")}, basic, None),
        ({"basic.auth.user.info": "me:p@ss:1"}, basic, None),
        (bearer, "Bearer abc", "lsrc-1"),
    ]
    url = serving_row(stand_in).url
    copies = [
        copy.prepare([ONE], "avro", registry=url, configs=properties(login))
        for login, _, _ in logins
    ]
    copy.run(*copies)
    for copied, (_, *expected) in zip(copies, logins, strict=True):
        [request] = [one for one in stand_in.asked(BY_ID) if copied.topic in one.path]
        assert [request.headers["Authorization"], request.headers["target-sr-cluster"]] == expected


def test_a_revoked_oauth_token_is_replaced(copy, stand_in):
    with Issuer() as issuer:
        serving_row(stand_in).gate = lambda _: error(401) if len(issuer.issued) < 2 else None
        login = {
            "bearer.auth.credentials.source": "OAUTHBEARER",
            "bearer.auth.issuer.endpoint.url": f"{issuer.url}/token",
            "bearer.auth.client.id": CLIENT_ID,
            "bearer.auth.client.secret": CLIENT_SECRET,
        }
        copied = copy([ONE], "avro", registry=stand_in.url, configs=properties(login))
    assert copied.values == [{"n": 1}]
    assert stand_in.requests[-1].headers["Authorization"] == f"Bearer {issuer.issued[1]}"


def test_tls_checks_the_server_and_shows_our_certificate(copy, tmp_path):
    authority = Party(tmp_path, "authority", is_authority=True)
    server, client = authority.issue("server"), authority.issue("client")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.pem)
    tls.load_cert_chain(server.pem, server.key)
    tls.verify_mode = ssl.CERT_REQUIRED
    identity = {
        "schema.registry.ssl.keystore.location": client.pkcs12,
        "schema.registry.ssl.keystore.type": "PKCS12",
        "schema.registry.ssl.keystore.password": STORE_PASSWORD,
    }
    trust = {
        "schema.registry.ssl.truststore.location": authority.pem,
        "schema.registry.ssl.truststore.type": "PEM",
    }
    with StandIn(tls) as stand_in:
        url = serving_row(stand_in).url
        copied = copy([ONE], "avro", registry=url, configs=properties(identity), code=1)
        assert f"TLS with the schema registry at {url} failed" in copied.log
        copied.connector.update(configs=properties(trust))
        copy.run(copied)
    assert copied.values == [{"n": 1}]
