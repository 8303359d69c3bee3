"""Real Debezium on real PostgreSQL. What compaction leaves must be what SQL says."""

import json
from decimal import Decimal

import pytest
from harness.debezium import capturing, postgres
from harness.support import eventually, unique

pytestmark = pytest.mark.slow

# Hashes do not compress, so PostgreSQL stores this apart and leaves it out of an update's log.
LARGE = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 500) n)"
BEFORE_THE_SNAPSHOT = f"""
    CREATE TABLE customers (id int PRIMARY KEY, name text, bio text);
    CREATE TABLE orders (id bigint PRIMARY KEY, customer_id int, total numeric(10, 2), note text);
    INSERT INTO customers VALUES (1, 'Ada', {LARGE}), (2, 'Zoë', 'short'), (3, 'Cy', {LARGE});
    INSERT INTO orders VALUES (10, 1, 1873.75, {LARGE}), (11, 2, -0.05, NULL), (12, 3, 3, 'c');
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
SPELLINGS = {"defaults": {}, "bare": BARE, "struct-keys": {"key.converter": STRING_CONVERTER}}
READING = {"envelope": "debezium", "decimal.format": "numeric"}


@pytest.fixture(scope="module")
def captured(kafka, tmp_path_factory):
    """The database, and the prefix of its topics in each spelling."""
    prefixes = {spelling: unique(spelling) for spelling in SPELLINGS}
    connectors = {prefixes[spelling]: settings for spelling, settings in SPELLINGS.items()}
    topics = [f"{it}.public.{table}" for it in connectors for table in ("customers", "orders")]

    def has_the_last_row(topic):
        return any(b"the last" in (it.value() or b"") for it in kafka.consume(topic))

    with postgres() as database:
        database.run(BEFORE_THE_SNAPSHOT)
        with capturing(database, kafka.address, tmp_path_factory.mktemp("connect"), connectors):
            database.run(AFTER_THE_SNAPSHOT)
            eventually(lambda: set(topics) <= set(kafka.topics()), "Debezium's topics")
            eventually(lambda: all(map(has_the_last_row, topics)), "the last changes")
        for topic in topics:
            values = [it.value() or b"" for it in kafka.consume(topic)]
            assert any(b"__debezium_unavailable_value" in it for it in values)
        yield database, prefixes


def compacted_rows(scene):
    scene.catch_up()
    scene.pulsar.compact(scene.target)
    return [json.loads(it.payload, parse_float=Decimal) for it in scene.read(compacted=True)]


@pytest.mark.parametrize("spelling", SPELLINGS)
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


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_compacted_changelog_equals_the_table(new_scene, captured, spelling):
    database, prefixes = captured
    changelog = {"tombstone-on-delete": True, "sequence.field": "source.lsn", **READING}

    rows = compacted_rows(
        new_scene(topic=f"{prefixes[spelling]}.public.orders", changelog=changelog)
    )

    expected = database.rows("SELECT * FROM orders ORDER BY id")
    assert sorted(rows, key=lambda it: it["id"]) == expected
