"""The manual says what the binary has, and its links and examples hold. Needs no server."""

import os
import re
import subprocess
from functools import cache

import pytest
import yaml
from harness.bridge import binary
from harness.support import ROOT
from secured.certificates import Party

PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
SOURCE = "\n".join(path.read_text() for path in ROOT.glob("src/**/*.rs"))
FLAG = r"(?<![\w-])--?[a-z][\w-]*"
CODE_BLOCK = r"(?s)```(\w*)\n(.*?)```"

# What an example of a few keys leaves out.
DEFAULTS = """\
topicName: out
configs: {bootstrapServers: "kafka:9092", groupId: group, topic: in}
"""
VARIABLES = {
    "KAFKA_BOOTSTRAP_SERVERS": "kafka:9092",
    "KAFKA_PASSWORD": "a password",
    "PULSAR_URL": "pulsar://pulsar:6650",
    "PULSAR_ADMIN_URL": "http://pulsar:8080",
    "SCHEMA_REGISTRY_URL": "http://registry:8081",
    "saslJaasConfig": 'PlainLoginModule required username="a" password="b";',
}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run(*arguments):
    environment = os.environ | VARIABLES
    return subprocess.run([binary(), *arguments], env=environment, capture_output=True, text=True)


@cache
def commands():
    listed = run("--help").stdout.partition("Commands:")[2].partition("\n\n")[0]
    return set(re.findall(r"(?m)^  ([a-z-]+)", listed)) - {"help"}


@cache
def flags(*command):
    """Those that --help lists."""
    columns = re.findall(r"(?m)^  (?:-\w, |    )--\S+", run(*command, "--help").stdout)
    return set(re.findall(FLAG, " ".join(columns)))


def takes(command, flag):
    """Also true of the spellings that --help leaves out."""
    return flag in flags(command) or "unexpected" not in run(command, flag, "--help").stderr


def blocks(page, language):
    return [code for kind, code in re.findall(CODE_BLOCK, PAGES[page]) if kind == language]


def section(page, heading):
    text = PAGES[ROOT / "docs" / page]
    assert f"\n## {heading}\n" in text
    return text.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def anchors(text):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(CODE_BLOCK, "", text))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", re.sub(CODE_BLOCK, "", PAGES[page])):
        path, _, anchor = link.partition("#")
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target.read_text()), link


def test_the_readme_lists_every_page():
    readme = PAGES[ROOT / "README.md"]
    assert [page for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


@each_page
def test_command_lines_use_real_commands_and_flags(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ")
    found = re.findall(r"(?m)^kafka2pulsar ([a-z][^#\n]*)", lines)
    for line in found + re.findall(r"`kafka2pulsar ([a-z][^`]*)`", PAGES[page]):
        command = line.split()[0]
        assert command in commands(), line
        assert all(takes(command, flag) for flag in re.findall(FLAG, line)), line


@each_page
def test_yaml_examples_pass_check(page, tmp_path):
    (tmp_path / "defaults.yaml").write_text(DEFAULTS)
    for example in blocks(page, "yaml"):
        if example.startswith("# values.yaml"):
            [connector] = yaml.safe_load(example)["connectors"].values()
            example = yaml.safe_dump(connector)
        # A certificate stands in for each store and token file.
        certificate = Party(tmp_path, "ca", is_authority=True).pem
        (tmp_path / "example.yaml").write_text(re.sub(r"/(etc|run|var)/\S+", certificate, example))
        is_whole = "topicName:" in example and "groupId:" in example
        is_whole = is_whole and not example.startswith("# defaults.yaml")
        is_whole = is_whole or "inputs:" in example
        defaults = [] if is_whole else ["--defaults", tmp_path / "defaults.yaml"]
        result = run("check", tmp_path / "example.yaml", *defaults)
        assert result.returncode == 0, example + result.stderr


def test_the_example_files_pass_check_together_with_no_warning():
    result = run("check", *ROOT.glob("connectors/**/*.yaml"))
    assert (result.returncode, result.stderr) == (0, "")


def test_each_command_has_a_section_with_exactly_its_flags():
    assert {"run", "verify"} <= commands()
    assert flags() - {"-V"} <= set(re.findall(FLAG, section("commands.md", "Common to all")))
    for command in commands():
        text = section("commands.md", f"`{command}`")
        inherited = flags("run") if command == "localrun" else flags()
        assert flags(command) - inherited <= set(re.findall(FLAG, text)), command
        for flag in re.findall(FLAG, " ".join(re.findall(r"(?m)^\| `-[^|]*", text))):
            assert takes(command, flag), (command, flag)


# test_monitoring.py compares the metrics with those that are served.
@pytest.mark.parametrize(
    ("page", "in_source", "exceptions"),
    [
        ("headers.md", r'const \w+: &str = "(__kafka_[a-z][\w.]*|__rowkind)"', set()),
        ("operations.md", r'"(/[a-z]+)" =>', set()),
        ("bad-records.md", r'(?:BadRecord::new|misfit)\(\s*"(\w+)"', {"unknown", "test"}),
        ("commands.md", r'(?:env = |env::var(?:_os)?\()"(\w+)"', {"UPDATE_GENERATED"}),
    ],
    ids=["properties", "routes", "causes", "variables"],
)
def test_names_in_the_source_are_on_their_page(page, in_source, exceptions):
    names = set(re.findall(in_source, SOURCE)) - exceptions
    words = re.findall(r"/?\w+\.?(?=[`=])", PAGES[ROOT / "docs" / page])
    assert names and names - set(words) == set()
