"""The chart and the sidecar at a real API server. No kubelet runs, so a test starts the pod."""

import json
import re
import subprocess
from contextlib import ExitStack

import pytest
import yaml
from harness.support import LOOPBACK, ROOT, eventually, free_port
from secured.certificates import Party

pytestmark = pytest.mark.slow
CHART = ROOT / "deploy/helm/kafka2pulsar"
GROUP = "monitoring.coreos.com"


def stand_in_definition(kind):
    """Takes any fields, unlike the Prometheus operator's."""
    plural = f"{kind.lower()}s"
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{**version, "schema": {"openAPIV3Schema": anything}}],
        },
    }


class Kubernetes:
    def __init__(self, config):
        self.config = config

    def attempt(self, program, *arguments, given=None):
        command = [program, "--kubeconfig", self.config, *arguments]
        return subprocess.run(command, input=json.dumps(given), text=True, capture_output=True)

    def run(self, program, *arguments, given=None):
        done = self.attempt(program, *arguments, given=given)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def install(self, release, values):
        self.run("helm", "upgrade", "--install", release, CHART, "--values", "-", given=values)

    def get(self, kind, release):
        return json.loads(self.run("kubectl", "get", kind, f"{release}-kafka2pulsar", "-o=json"))


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("kubernetes"), free_port()
    etcd, key = f"http://{LOOPBACK}:{free_port()}", Party(folder, "issuer").key
    (folder / "tokens").write_text("test,admin,1,system:masters\n")
    cluster = {"server": f"https://{LOOPBACK}:{port}", "certificate-authority": "apiserver.crt"}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": "test"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "config").write_text(json.dumps(config))
    store = [
        "etcd",
        f"--listen-client-urls={etcd}",
        f"--advertise-client-urls={etcd}",
        f"--listen-peer-urls=http://{LOOPBACK}:{free_port()}",
    ]
    server = [
        "kube-apiserver",
        f"--etcd-servers={etcd}",
        f"--bind-address={LOOPBACK}",
        f"--advertise-address={LOOPBACK}",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",
        "--cert-dir=.",
        "--token-auth-file=tokens",
        "--service-account-issuer=https://test.invalid",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
    ]
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        for command in (store, server):
            child = stack.enter_context(subprocess.Popen(command, cwd=folder, stderr=log))
            stack.callback(child.kill)
        it = Kubernetes(folder / "config")
        ready = ["kubectl", "get", "namespace", "default"]
        eventually(lambda: it.attempt(*ready).returncode == 0, "the API server")
        for kind in ("ServiceMonitor", "PrometheusRule"):
            it.run("kubectl", "apply", "--filename=-", given=stand_in_definition(kind))
        # So the server warns of a pod that the strictest policy would refuse.
        policy = "pod-security.kubernetes.io/warn=restricted"
        it.run("kubectl", "label", "namespace", "default", policy)
        yield it


def mount(config_map, folder):
    """Swaps the files in as a kubelet does."""
    version = folder / f"..{config_map['metadata']['resourceVersion']}"
    version.mkdir(parents=True)
    for name, text in config_map["data"].items():
        (version / name).write_text(text)
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").replace(folder / "..data")
    for name in config_map["data"]:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")


def test_an_upgrade_adds_a_table_to_the_running_pod(kubernetes, bridge, kafka, pulsar, tmp_path):
    kafka.produce(topic := kafka.topic(), [{"key": b"k", "value": b'{"n":1}'}])
    large = {"batchingConfig": {"batchingMaxBytes": 1_000_000}}
    copy = bridge.connector(topic, pulsar.topic(), producerConfig=large)
    json_rows = {"valueDeserializationClass": "json"}
    table = bridge.connector(topic, pulsar.topic(dedup=True), configs=json_rows, changelog={})
    kubernetes.install("orders", {"connectors": {"copy": copy.document}})
    before = kubernetes.get("deployment", "orders")
    mount(kubernetes.get("configmap", "orders"), tmp_path / "etc")
    [container] = before["spec"]["template"]["spec"]["containers"]
    command, *arguments = (
        re.sub("/(etc|var)[a-z/]*/kafka2pulsar", rf"{tmp_path}/\1", word)
        for word in container["args"]
        if word != "--http=:9090"
    )
    process = bridge.start(*arguments, command=command)
    process.until(lambda: kafka.caught_up(copy.group, topic))

    files = {"copy": copy.document, "table.yaml": yaml.safe_dump(table.document)}
    kubernetes.install("orders", {"connectors": files})
    mount(kubernetes.get("configmap", "orders"), tmp_path / "etc")

    process.until(lambda: pulsar.read(table.document["topicName"]))
    assert kubernetes.get("deployment", "orders")["spec"] == before["spec"]
    for probe in ("livenessProbe", "readinessProbe"):
        path = container[probe]["httpGet"]["path"]
        process.until(lambda path=path: process.get(path)[0] == 200)
    assert any((tmp_path / "var").iterdir())


def test_every_option_gives_what_the_server_takes(kubernetes):
    role = {"eks.amazonaws.com/role-arn": "arn:aws:iam::1:role/bridge"}
    values = {
        "connectors": {"a": {"topicName": "{{ not a template }}"}},
        "secrets": ["logins"],
        "state": {"persistent": True, "storageClass": "fast"},
        "serviceAccount": {"annotations": role},
        "image": {"pullSecrets": ["pull"]},
        "podLabels": {"team": "data"},
        "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
        "alerts": {"enabled": True},
    }
    done = kubernetes.attempt("helm", "install", "all", CHART, "--values", "-", given=values)

    assert (done.returncode, "PodSecurity" in done.stderr) == (0, False), done.stderr
    spec = kubernetes.get("statefulset", "all")["spec"]
    assert spec["volumeClaimTemplates"][0]["spec"]["storageClassName"] == "fast"
    assert spec["template"]["spec"]["volumes"][-1]["secret"]["defaultMode"] == 0o440
    assert role.items() <= kubernetes.get("sa", "all")["metadata"]["annotations"].items()
    assert kubernetes.get("pdb", "all")["spec"]["selector"] == spec["selector"]
    file = kubernetes.get("configmap", "all")["data"]["a.yaml"]
    assert yaml.safe_load(file) == values["connectors"]["a"]
    monitor = kubernetes.get("servicemonitor", "all")
    service = kubernetes.get("service", "all")["metadata"]["labels"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service.items()
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    shipped = yaml.safe_load((ROOT / "deploy/monitoring/alerts.yaml").read_text())
    assert kubernetes.get("prometheusrule", "all")["spec"] == shipped


@pytest.mark.parametrize(
    ("values", "word"), [({}, "connectors"), ({"connectors": {"a": {}}, "replica": 1}, "replica")]
)
def test_wrong_values_are_refused(kubernetes, values, word):
    done = kubernetes.attempt("helm", "install", "wrong", CHART, "--values", "-", given=values)
    assert done.returncode != 0 and word in done.stderr


def test_the_sidecar_is_taken(kubernetes):
    kubernetes.run("kubectl", "apply", "--filename", ROOT / "deploy/kubernetes/sidecar.yaml")
    pod = json.loads(kubernetes.run("kubectl", "get", "deployment", "shop", "-o=json"))
    assert pod["spec"]["template"]["spec"]["initContainers"][0]["restartPolicy"] == "Always"
