"""One Kafka with a listener for each protocol, and one Pulsar with a provider for each login."""

import base64
import json
import subprocess
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

from confluent_kafka.admin import (
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from harness.kafka import TIMEOUT, Kafka
from harness.pulsar import Pulsar
from harness.servers import Servers, Settings
from harness.support import LOOPBACK, HttpError, eventually

from .certificates import STORE_PASSWORD, Party
from .issuer import SIGNING_KEY, token

PASSWORD = "alice-pw-3f9a"
KAFKA_MODULES = "org.apache.kafka.common.security"
PULSAR_PLUGINS = "org.apache.pulsar.client.impl.auth"
# Listeners' names, with their protocols. `tls` speaks only TLS 1.2, and the others 1.3 too.
LISTENERS = {"tls": "SSL", "mtls": "SSL", "sasl": "SASL_PLAINTEXT", "sasltls": "SASL_SSL"}


class Brokers:
    """`alice` may use Kafka and write to Pulsar's `public/default`. Pulsar's `admin` may do all."""

    def __init__(self, servers: Servers, folder: Path) -> None:
        self.servers = servers
        self.authority = Party(folder, "authority", is_authority=True)
        self.server = self.authority.issue("server")
        self.alice = self.authority.issue("intermediate", is_authority=True).issue("alice")
        self.stranger = Party(folder, "stranger", is_authority=True)
        ports = iter(servers.ports.spare)
        self.kafka_at = {name: f"{LOOPBACK}:{next(ports)}" for name in LISTENERS}
        pulsar_port, admin_port = next(ports), next(ports)
        self.pulsar_tls = f"pulsar+ssl://{LOOPBACK}:{pulsar_port}"
        self.admin_tls = f"https://{LOOPBACK}:{admin_port}"
        servers.settings["kafka"] = self._kafka_settings()
        servers.settings["pulsar"] = self._pulsar_settings(folder, pulsar_port, admin_port)
        self.kafka = Kafka(servers.kafka)
        self.pulsar = _AdministeredPulsar(servers)

    def start(self) -> None:
        self.servers.start("kafka", "pulsar")
        for mechanism in ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512:
            info = ScramCredentialInfo(mechanism, 4096)
            user = UserScramCredentialUpsertion("alice", info, PASSWORD.encode())
            self.kafka.admin.alter_user_scram_credentials([user])["alice"].result(TIMEOUT)
        eventually(lambda: "public/default" in self._namespaces(), "Pulsar's default namespace")
        self.pulsar.admin("POST", "namespaces/public/default/permissions/alice", ["produce"])

    def _namespaces(self) -> list[str]:
        try:
            return list(self.pulsar.admin("GET", "namespaces/public"))
        except HttpError:
            return []

    def _kafka_settings(self) -> Settings:
        ports = self.servers.ports
        plain = {"PLAINTEXT": self.servers.kafka, "CONTROLLER": f"{LOOPBACK}:{ports.controller}"}
        addresses = {**plain, **self.kafka_at}
        listeners = ",".join(f"{name.upper()}://{at}" for name, at in addresses.items())
        protocols = {**dict.fromkeys(plain, "PLAINTEXT"), **LISTENERS}
        logins = {
            "plain": f'plain.PlainLoginModule required user_alice="{PASSWORD}"',
            "scram-sha-256": "scram.ScramLoginModule required",
            "scram-sha-512": "scram.ScramLoginModule required",
            "oauthbearer": "oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="kafka"',
        }
        return {
            "listeners": listeners,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": ",".join(
                f"{name.upper()}:{protocol}" for name, protocol in protocols.items()
            ),
            "ssl.keystore.type": "PKCS12",
            "ssl.keystore.location": self.server.pkcs12,
            "ssl.keystore.password": STORE_PASSWORD,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.authority.pem,
            "listener.name.tls.ssl.enabled.protocols": "TLSv1.2",
            "listener.name.mtls.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(logins).upper(),
            # A connection ends with its token.
            "connections.max.reauth.ms": 3_600_000,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": True,
            "super.users": "User:ANONYMOUS",
            **{
                f"listener.name.{listener}.{mechanism}.sasl.jaas.config": f"{KAFKA_MODULES}.{text};"
                for listener in ("sasl", "sasltls")
                for mechanism, text in logins.items()
            },
        }

    def _pulsar_settings(self, folder: Path, port: int, admin_port: int) -> Settings:
        digest = subprocess.check_output(["openssl", "passwd", "-apr1", PASSWORD], text=True)
        (folder / "htpasswd").write_text(f"alice:{digest}")
        provider = "org.apache.pulsar.broker.authentication.AuthenticationProvider"
        return {
            "advertisedListeners": f"direct:{self.servers.pulsar},direct:{self.pulsar_tls}",
            "brokerServicePortTls": port,
            "webServicePortTls": admin_port,
            "tlsCertificateFilePath": self.server.pem,
            "tlsKeyFilePath": self.server.key,
            "tlsTrustCertsFilePath": self.authority.pem,
            "authenticationEnabled": True,
            "authenticationProviders": f"{provider}Token,{provider}Basic,{provider}Tls",
            "authenticationRefreshCheckSeconds": 1,
            "tokenSecretKey": f"data:;base64,{base64.b64encode(SIGNING_KEY).decode()}",
            "basicAuthConf": folder / "htpasswd",
            "authorizationEnabled": True,
            "superUserRoles": "admin",
            "brokerClientAuthenticationPlugin": f"{PULSAR_PLUGINS}.AuthenticationToken",
            "brokerClientAuthenticationParameters": f"token:{token('admin')}",
        }


class _AdministeredPulsar(Pulsar):
    def __init__(self, servers: Servers) -> None:
        self._token = token("admin")
        plugin = f"{PULSAR_PLUGINS}.AuthenticationToken"
        login = {"authPluginClassName": plugin, "authParams": self._token}
        super().__init__(servers.pulsar, servers.admin, login)

    def admin(self, method: str, path: str, body: Any = None) -> Any:
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self._token}"}
        data = None if body is None else json.dumps(body).encode()
        url = f"{self.admin_url}/admin/v2/{path}"
        request = urllib.request.Request(url, data, headers, method=method)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request
            ) as reply:
                return json.loads(reply.read() or "null")
        except urllib.error.HTTPError as refusal:
            with refusal:
                raise HttpError(path, refusal.code, refusal.read().decode()) from None
