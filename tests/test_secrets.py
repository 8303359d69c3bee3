"""Logins before servers that answer as real ones would not."""

import json

from formats.stand_in import Reply, StandIn


def test_a_token_from_a_file_is_hidden_when_a_server_repeats_it(bridge, kafka, pulsar, tmp_path):
    (tmp_path / "token").write_text("t0ken-of-a-file")
    with StandIn() as admin:
        admin.gate = lambda request: Reply(400, {"reason": request.headers["Authorization"]})
        login = {"authPlugin": "AuthenticationToken", "authParams": (tmp_path / "token").as_uri()}
        connector = bridge.connector(
            kafka.topic(), pulsar.name(), pulsar=login | {"adminUrl": admin.url}, createTopic={}
        )
        log = bridge.catch_up(connector, code=1).stderr
    assert "Bearer [hidden]" in log and "t0ken-of-a-file" not in log


def test_an_issuers_query_stays_behind_its_path(bridge, kafka):
    with StandIn() as issuer:
        key = {"client_id": "a", "client_secret": "b"}
        params = {"issuerUrl": f"{issuer.url}/realm?p=1", "privateKey": json.dumps(key)}
        login = {"authPlugin": "AuthenticationOAuth2", "authParams": params}
        bridge.catch_up(bridge.connector(kafka.topic(), "out", pulsar=login), code=1)
    assert issuer.requests[0].path == "/realm/.well-known/openid-configuration?p=1"
