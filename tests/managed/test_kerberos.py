"""GSSAPI at MIT's KDC, from the binary and from the image."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from harness.bridge import binary
from harness.route import EFFECTIVELY_ONCE
from harness.servers import private_servers
from harness.sink import Sink
from harness.support import LOOPBACK, ROOT, eventually, free_port, listens, unique

pytestmark = pytest.mark.slow
REALM = "TESTS.INVALID"
MODULE = "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true"


class Kdc:
    """Its tickets last for 20 seconds."""

    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        (folder / "krb5.conf").write_text(f"""
[libdefaults]
default_realm = {REALM}
dns_lookup_kdc = false
dns_canonicalize_hostname = false
qualify_shortname = ""
udp_preference_limit = 1
[kdcdefaults]
kdc_listen = {LOOPBACK}:{self.port}
kdc_tcp_listen = {LOOPBACK}:{self.port}
[realms]
{REALM} = {{
  kdc = {LOOPBACK}:{self.port}
  database_name = {folder}/database
  key_stash_file = {folder}/stash
  max_life = 20s
}}
""")
        self.env = dict.fromkeys(["KRB5_CONFIG", "KRB5_KDC_PROFILE"], f"{folder}/krb5.conf")
        self.env["PATH"] = f"{os.environ['PATH']}:/usr/sbin"
        self._run("kdb5_util", "create", "-s", "-P", unique("master"))
        for name, principal in {
            "kafka": f"kafka/{LOOPBACK}",
            "alice": "alice",
            "bob": "bob",
        }.items():
            self._run("kadmin.local", "addprinc", "-randkey", principal)
            self._run("kadmin.local", "ktadd", "-k", f"{folder}/{name}.keytab", principal)

    def _run(self, *command):
        subprocess.run(command, env=self.env, check=True, capture_output=True)

    def start(self):
        self.process = subprocess.Popen(["krb5kdc", "-n"], env=self.env)
        eventually(lambda: listens(self.port), "the KDC")

    def stop(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def down(self):
        self.stop()
        try:
            yield
        finally:
            self.start()


@pytest.fixture(scope="module")
def kdc(tmp_path_factory):
    (kdc := Kdc(tmp_path_factory.mktemp("kdc"))).start()
    yield kdc
    kdc.stop()


@pytest.fixture(scope="module")
def servers(servers, kdc):
    with private_servers() as own:
        own.jvm_options = [f"-Djava.security.krb5.conf={kdc.folder}/krb5.conf"]
        own.secured, usual = f"{LOOPBACK}:{own.ports.spare[0]}", own.defaults("kafka")
        keytab = f'keyTab="{kdc.folder}/kafka.keytab" principal="kafka/{LOOPBACK}@{REALM}"'
        own.settings["kafka"] = {
            **{
                it: f"{usual[it]},SASL_PLAINTEXT://{own.secured}"
                for it in ("listeners", "advertised.listeners")
            },
            "sasl.kerberos.service.name": "kafka",
            "listener.name.sasl_plaintext.gssapi.sasl.jaas.config": f"{MODULE} {keytab} "
            "isInitiator=false;",
            "connections.max.reauth.ms": 5000,
        }
        own.start("kafka")
        own.pulsar, own.admin = servers.pulsar, servers.admin
        yield own


@pytest.fixture(autouse=True)
def environment(kdc, monkeypatch, tmp_path):
    monkeypatch.setenv("KRB5_CONFIG", kdc.env["KRB5_CONFIG"])
    monkeypatch.setenv("KRB5CCNAME", f"FILE:{tmp_path}/tickets")


def login(servers, folder, keytab="alice", user="alice", kind="consumer"):
    jaas = f'{MODULE} keyTab="{folder}/{keytab}.keytab" principal="{user}@{REALM}";'
    properties = {
        "sasl.kerberos.service.name": "kafka",
        "sasl.kerberos.kinit.cmd": "/usr/bin/kinit",
        "sasl.kerberos.min.time.before.relogin": 2000,
    }
    reach = {"bootstrapServers": servers.secured, "securityProtocol": "SASL_PLAINTEXT"}
    return {
        **reach,
        "saslMechanism": "GSSAPI",
        "saslJaasConfig": jaas,
        f"{kind}ConfigProperties": properties,
    }


def test_tickets_are_renewed_and_a_kdc_that_is_down_is_waited_for(new_route, servers, kdc):
    route = new_route(EFFECTIVELY_ONCE, configs=login(servers, kdc.folder))
    process = route.start().wait_until_ready()

    with route.feed.flowing(100):
        with kdc.down():
            process.until(lambda: process.log.count("Cannot contact any KDC") > 1)
            klist = ["klist", "-s"]
            process.until(lambda: subprocess.run(klist, check=False).returncode, "the ticket's end")
            stalled = route.committed()
        process.until(lambda: route.committed() != stalled)
    route.await_caught_up(process)

    route.assert_promise_kept()
    assert " ERROR " not in process.log


def test_a_sink_logs_in_by_keytab_or_with_a_ticket_that_is_there(
    bridge, kafka, pulsar, servers, kdc
):
    configs = login(servers, kdc.folder, kind="producer")
    sink = Sink(bridge, kafka, pulsar, configs=configs, processingGuarantees=EFFECTIVELY_ONCE)
    sink.send(5)
    sink.catch_up()
    sink.send(5)
    cached = "com.sun.security.auth.module.Krb5LoginModule required useTicketCache=true;"
    sink.file.update(configs={"saslJaasConfig": cached})
    sink.catch_up()

    sink.assert_promise_kept()


def test_a_wrong_keytab_and_a_second_principal_are_refused(new_route, servers, kdc):
    wrong = new_route(configs=login(servers, kdc.folder, keytab="bob"))
    assert f"Kerberos gives alice@{REALM} no ticket" in wrong.catch_up(code=1)

    both = [
        new_route(configs=login(servers, kdc.folder, it, it)).connector for it in ("alice", "bob")
    ]
    assert "Start a process for each" in wrong.bridge.catch_up(*both, code=1).stderr


def test_the_images_last_stage_copies_with_kerberos(new_route, servers, kdc, tmp_path):
    context, files, name = tmp_path / "context", tmp_path / "files", unique("image")
    subprocess.run([ROOT / "deploy/assemble-root", binary(), context / "image"], check=True)
    stage = "FROM scratch" + (ROOT / "Dockerfile").read_text().split("FROM scratch")[1]
    (context / "Dockerfile").write_text(stage.replace("--from=build ", ""))
    route = new_route(configs=login(servers, "/etc/kafka2pulsar"))
    route.feed.send(3)
    files.mkdir()
    for file in route.connector.path, kdc.folder / "krb5.conf", kdc.folder / "alice.keytab":
        shutil.copyfile(file, files / file.name)

    def buildah(*arguments):
        store = [
            "--root",
            tmp_path / "store",
            "--runroot",
            tmp_path / "run",
            "--storage-driver",
            "vfs",
        ]
        subprocess.run(["buildah", *store, *arguments], check=True, timeout=300)

    buildah("build", "--isolation", "chroot", "--pull-never", "--tag", name, context)
    buildah("from", "--pull-never", "--name", "bridge", name)
    options = [
        "--volume",
        f"{files}:/etc/kafka2pulsar:ro",
        "--env",
        "KRB5_CONFIG=/etc/kafka2pulsar/krb5.conf",
    ]
    command = ["kafka2pulsar", "run", "/etc/kafka2pulsar", "--until-caught-up"]
    buildah("run", "--isolation", "chroot", *options, "bridge", "--", *command)

    assert route.numbers() == [0, 1, 2]
