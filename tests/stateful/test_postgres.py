"""Real Debezium on real PostgreSQL. What compaction leaves must be what SQL says."""

import json
from decimal import Decimal

import pytest
from harness.debezium import capturing, postgres
from harness.support import eventually, unique

from .scene import changes, value

pytestmark = pytest.mark.slow

# Hashes do not compress, so PostgreSQL stores this apart and leaves it out of an update's log.
LARGE = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 500) n)"
BEFORE_THE_SNAPSHOT = f"""
    CREATE TABLE customers (id int PRIMARY KEY, name text, bio text);
    CREATE TABLE orders (id int PRIMARY KEY, customer_id int, total numeric(10, 2), note text);
    INSERT INTO customers VALUES (1, 'Ada', {LARGE}), (2, 'Zoë', 'short'), (3, 'Cy', {LARGE});
    INSERT INTO orders VALUES (10, 1, 1873.75, {LARGE}), (11, 2, -0.05, NULL), (12, 3, 3, 'c');

    CREATE TABLE products (id int PRIMARY KEY, code text, at timestamptz, version text);
    INSERT INTO products VALUES (1, 'a', '2026-03-01 09:00:00Z', '9');

    CREATE EXTENSION hstore;
    CREATE TABLE blobs (id int PRIMARY KEY, n int, b bytea, j jsonb, t text[], i int[], h hstore);
    INSERT INTO blobs SELECT 1, 0, convert_to(big, 'UTF8'), to_jsonb(big), ARRAY[big], numbers,
        hstore('k', big)
    FROM (SELECT {LARGE} AS big) large,
        (SELECT array_agg(hashint4(n)) AS numbers FROM generate_series(1, 3000) n) many;
"""
AFTER_THE_SNAPSHOT = f"""
    UPDATE customers SET name = 'Ada L' WHERE id = 1;
    UPDATE orders SET total = total + 0.25 WHERE id = 10;
    INSERT INTO orders VALUES (13, 4, 99999999.99, {LARGE}), (14, 1, NULL, ''), (15, NULL, 0, 'x');
    UPDATE customers SET id = 4 WHERE id = 3;
    UPDATE orders SET id = 23 WHERE id = 13;
    UPDATE orders SET customer_id = 2 WHERE id = 14;
    DELETE FROM orders WHERE id = 11;
    SELECT pg_logical_emit_message(true, 'audit', 'no row');
    ALTER TABLE orders ADD COLUMN rate numeric;
    UPDATE orders SET rate = id / 8.0;
    DELETE FROM customers WHERE id = 2;
    ALTER TABLE customers ALTER COLUMN id TYPE bigint;
    UPDATE customers SET name = 'Ada K' WHERE id = 1;
    ALTER TABLE orders ALTER COLUMN id TYPE bigint;
    UPDATE orders SET total = total + 1 WHERE id IN (10, 12);

    UPDATE products SET at = '2026-03-01 09:00:00.25Z', version = '10';
    UPDATE products SET at = '2026-03-01 10:00:00+02', version = '8';
    UPDATE products SET code = 'b', at = '2026-03-01 09:00:01Z', version = '11';
    DELETE FROM products;
    INSERT INTO products VALUES (2, 'the last', '2026-03-02 00:00:00Z', '1');

    UPDATE blobs SET n = 1;
    INSERT INTO blobs (id, j) VALUES (2, '"the last"');

    INSERT INTO customers VALUES (9, 'the last', NULL);
    INSERT INTO orders VALUES (99, 9, 1, 'the last', 0.5);
"""
STRING_CONVERTER = "org.apache.kafka.connect.storage.StringConverter"
# Without its schema, a decimal in base64 has no scale.
BARE = {
    "key.converter": "org.apache.kafka.connect.json.JsonConverter",
    "key.converter.schemas.enable": "false",
    "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    "value.converter.schemas.enable": "false",
    "decimal.handling.mode": "double",
}
JSON_SPELLINGS = {
    "defaults": {"heartbeat.interval.ms": "500", "provide.transaction.metadata": "true"},
    "bare": BARE,
    "struct-keys": {"key.converter": STRING_CONVERTER},
}
READING = {"envelope": "debezium", "decimal.format": "numeric"}
TABLES = ["customers", "orders", "products", "blobs"]


def apicurio(registry, **settings):
    """Its Avro converter for keys and values."""
    settings = {
        "url": registry.url.replace("ccompat/v6", "registry/v2"),
        "auto-register": "true",
        "headers.enabled": "false",
        **settings,
    }
    properties = {"schema.name.adjustment.mode": "avro"}
    for converter in "key.converter", "value.converter":
        properties[converter] = "io.apicurio.registry.utils.converter.AvroConverter"
        properties |= {f"{converter}.apicurio.registry.{it}": settings[it] for it in settings}
    return properties


def reading_avro(registry, **more):
    return {
        "valueDeserializationClass": "avro",
        "consumerConfigProperties": {"schema.registry.url": registry.url},
        **more,
    }


@pytest.fixture(scope="module")
def captured(kafka, registry, tmp_path_factory):
    """The database, and the prefix of its topics in each spelling."""
    spellings = {
        **JSON_SPELLINGS,
        "avro": apicurio(registry, **{"as-confluent": "true", "use-id": "contentId"}),
    }
    prefixes = {spelling: unique(spelling) for spelling in spellings}
    connectors = {prefixes[spelling]: settings for spelling, settings in spellings.items()}
    topics = [f"{it}.public.{table}" for it in connectors for table in TABLES]

    def has_the_last_row(topic):
        return any(b"the last" in (it.value() or b"") for it in kafka.consume(topic))

    with postgres() as database:
        database.run(BEFORE_THE_SNAPSHOT)
        with capturing(database, kafka.address, tmp_path_factory.mktemp("connect"), connectors):
            database.run(AFTER_THE_SNAPSHOT)
            eventually(lambda: set(topics) <= set(kafka.topics()), "Debezium's topics")
            eventually(lambda: all(map(has_the_last_row, topics)), "the last changes")
        for topic in (it for it in topics if not it.endswith("products")):
            values = [it.value() or b"" for it in kafka.consume(topic)]
            assert any(b"__debezium_unavailable_value" in it for it in values)
        yield database, prefixes


def table(captured, spelling, name):
    return f"{captured[1][spelling]}.public.{name}"


def compacted_rows(scene):
    scene.catch_up()
    scene.pulsar.compact(scene.target)
    return [json.loads(it.payload, parse_float=Decimal) for it in scene.read(compacted=True)]


@pytest.mark.parametrize("spelling", JSON_SPELLINGS)
@pytest.mark.parametrize("kind", ["inner", "left"])
def test_the_compacted_join_equals_the_sql_join(new_scene, captured, spelling, kind):
    database, prefixes = captured
    tables = f"{prefixes[spelling]}.public"
    customers = {"topic": f"{tables}.customers", "as": "customer", "foreignKey": "customer_id"}
    join = {"type": kind, "as": "order", "with": [customers], **READING}

    rows = compacted_rows(new_scene(topic=f"{tables}.orders", join=join))

    expected = database.rows(f"""
        SELECT to_json(o) AS order, to_json(c) AS customer
        FROM orders o {kind} JOIN customers c ON c.id = o.customer_id ORDER BY o.id
    """)
    assert len(expected) == {"inner": 3, "left": 6}[kind]
    assert sorted(rows, key=lambda it: it["order"]["id"]) == expected


@pytest.mark.parametrize("spelling", JSON_SPELLINGS)
def test_the_compacted_changelog_equals_the_table(new_scene, captured, spelling):
    database, prefixes = captured
    changelog = {"tombstone-on-delete": True, "sequence.field": "source.lsn", **READING}

    rows = compacted_rows(
        new_scene(topic=f"{prefixes[spelling]}.public.orders", changelog=changelog)
    )

    expected = database.rows("SELECT * FROM orders ORDER BY id")
    assert sorted(rows, key=lambda it: it["id"]) == expected


def test_the_compacted_join_of_avro_has_the_rows_of_the_sql_join(new_scene, captured, registry):
    customers = {"topic": table(captured, "avro", "customers"), "foreignKey": "customer_id"}
    scene = new_scene(
        topic=table(captured, "avro", "orders"),
        configs=reading_avro(registry, keyDeserializationClass="avro", keyValueEncoding="NONE"),
        join={"as": "o", "envelope": "debezium", "with": [{**customers, "as": "c"}]},
    )
    # A key column was widened, which Pulsar's default rule refuses.
    scene.pulsar.topic_admin(
        "PUT", scene.target, "/schemaCompatibilityStrategy", "ALWAYS_COMPATIBLE"
    )

    scene.catch_up()

    scene.pulsar.compact(scene.target)
    results = scene.read(decode=True, compacted=True)
    rows = [
        {"id": it.value["o"]["id"], "note": it.value["o"]["note"], "bio": it.value["c"]["bio"]}
        for it in results
    ]
    assert sorted(rows, key=lambda it: it["id"]) == captured[0].rows("""
        SELECT o.id, note, bio FROM orders o JOIN customers c ON c.id = o.customer_id ORDER BY o.id
    """)
    assert not any("__kafka_value_schema_id" in it.properties for it in results)


def test_an_avro_key_under_the_default_format_names_the_setting(new_scene, captured, registry):
    scene = new_scene(
        topic=table(captured, "avro", "products"),
        configs=reading_avro(registry),
        changelog={"envelope": "debezium"},
    )
    assert "keyDeserializationClass" in scene.catch_up(code=1)


def test_apicurios_own_framing_is_named(new_scene, captured, kafka, registry, tmp_path):
    prefix = unique("long-ids")
    topic = f"{prefix}.public.products"
    with capturing(captured[0], kafka.address, tmp_path, {prefix: apicurio(registry)}):
        eventually(lambda: topic in kafka.topics() and kafka.consume(topic), "the snapshot")

    scene = new_scene(topic=topic, configs=reading_avro(registry))

    assert "Apicurio's 8-byte id" in scene.catch_up(code=1)


@pytest.mark.parametrize("spelling", ["defaults", "bare"])
@pytest.mark.parametrize("field", ["at", "version"])
def test_times_and_digits_are_ordered_by_what_they_mean(new_scene, captured, spelling, field):
    changelog = {"envelope": "debezium", "sequence.field": field}
    scene = new_scene(topic=table(captured, spelling, "products"), changelog=changelog)

    scene.catch_up()

    rows = [(kind, row["version"]) for _, kind, row in changes(scene.read()) if row["id"] == 1]
    assert rows == [
        ("+I", "9"),
        ("-U", "9"),
        ("+U", "10"),
        ("-U", "10"),
        ("+U", "11"),
        ("-D", "11"),
    ]


@pytest.mark.parametrize("spelling", JSON_SPELLINGS)
def test_a_row_is_retracted_under_a_primary_key_that_is_not_logged(new_scene, captured, spelling):
    changelog = {"envelope": "debezium", "primary-key": "code"}
    scene = new_scene(topic=table(captured, spelling, "products"), changelog=changelog)

    scene.catch_up()

    kinds = [(key, kind) for key, kind, row in changes(scene.read()) if row["id"] == 1]
    updates = [("a", "-U"), ("a", "+U")] * 2
    assert kinds == [("a", "+I"), *updates, ("a", "-D"), ("b", "+I"), ("b", "-D")]


@pytest.mark.parametrize("spelling", ["defaults", "bare"])
def test_an_unchanged_large_value_of_any_type_is_kept(new_scene, captured, spelling):
    scene = new_scene(topic=table(captured, spelling, "blobs"), changelog={"envelope": "debezium"})

    scene.catch_up()

    first, retracted, updated = (row for row in map(value, scene.read()) if row["id"] == 1)
    assert retracted == first and updated == {**first, "n": 1}
    assert all(len(first[column]) > 1000 for column in "bjih")


def test_heartbeats_transactions_and_messages_change_no_row(new_scene, captured):
    prefix = captured[1]["defaults"]
    for topic in f"__debezium-heartbeat.{prefix}", f"{prefix}.transaction", f"{prefix}.message":
        scene = new_scene(topic=topic, changelog={"envelope": "debezium"})
        records = sum(scene.kafka.ends(topic))

        process = scene.start()

        assert records > 0
        process.until(
            lambda p=process, n=records: p.metric("kafka2pulsar_rowless_events_total") == n
        )
        assert scene.read() == []
