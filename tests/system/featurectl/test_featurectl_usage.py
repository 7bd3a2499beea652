"""The command line itself, and the pages that describe it. No daemon runs here."""

import json
import os
import re
import shlex
import subprocess

import pytest

from rig.build import FEATURECACHED, FEATURECTL, PROJECT
from rig.ctl import ctl, ctl_json

VERBS = {
    *("warm", "cancel", "pin", "unpin", "evict", "refresh", "status"),
    *("ls", "clients", "info", "verify", "doctor", "run", "stop"),
}


def options_in(text):
    return set(re.findall(r"--[a-z][a-z-]*", text.replace("\\-", "-")))


def options_of(*verb):
    return set(ctl_json(*verb, "--help")["options"])


def complete(*words):
    script = """
        source "$1"; shift
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _featurectl "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        printf '%s\\n' "${COMPREPLY[@]}"
    """
    command = ["bash", "-c", script, "-", PROJECT / "tools/featurectl/completion.bash", FEATURECTL]
    return set(subprocess.check_output([*command, *words], text=True).splitlines())


def test_help_lists_every_verb():
    assert set(ctl_json("--help")["verbs"]) == VERBS
    assert ctl("help").stdout == ctl("-h").stdout
    assert ctl("help", "warm").stdout == ctl("warm", "--help").stdout


def test_help_fits_80_columns():
    for verb in [[], *([verb] for verb in VERBS)]:
        assert max(map(len, ctl(*verb, "--help").stdout.splitlines())) < 80


def test_each_example_in_help_is_accepted():
    for verb in VERBS:
        example = shlex.split(ctl(verb, "--help").stdout.splitlines()[-1])
        assert example[:2] == ["featurectl", verb]
        ctl(verb, "--version", *example[2:])


def test_the_man_page_has_each_option_under_its_verb():
    page = (PROJECT / "docs/man/featurectl.1").read_text()
    sections = {part.split()[0]: part.split(".SH")[0] for part in page.split("\n.SS ")[1:]}
    common = options_of()
    assert set(sections) == VERBS
    assert common <= options_in(page.split("\n.SS ")[0])
    for verb, section in sections.items():
        assert options_in(section) - common == options_of(verb) - common


def test_the_manual_has_every_verb_and_option():
    page = (PROJECT / "docs/featurectl.md").read_text()
    for verb in VERBS:
        assert f"| `{verb}" in page
        assert options_of(verb) <= options_in(page)


def test_the_daemons_man_page_has_exactly_its_flags():
    page = (PROJECT / "docs/man/featurecached.8").read_text()
    shown = subprocess.check_output([FEATURECACHED, "--help"], text=True)
    assert options_in(page) == options_in(shown)


def test_completion_offers_exactly_the_verbs_and_their_options():
    assert complete("") == VERBS
    assert complete("--socket", "/tmp/s", "un") == {"unpin"}
    assert complete("--") == options_of()
    assert complete("warm", "--to", "d") == {"disk"}
    for verb in VERBS:
        assert complete(verb, "--") == options_of(verb)


def test_completion_offers_the_names_of_datasets(daemon, data):
    (data / "a").write_bytes(b"a")
    ctl("warm", data, "--name", "my audio")
    assert complete("evict", "my") == {"my audio"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "no verb"),
        ("wram x", 'did you mean "warm"'),
        ("STATUS", 'did you mean "status"'),
        ("stats", 'did you mean "status"'),
        ("rm x", 'did you mean "evict"'),
        ("frobnicate", 'unknown verb "frobnicate"\n'),
        ("warm x --dryrun", "did you mean --dry-run"),
        ("--watch status", "go after it"),
        ("status --force", "unknown option --force"),
        ("status -x", "unknown option -x"),
        ("status --watch=1", "takes no value"),
        ("status now", 'takes no "now"'),
        ("warm", "needs PATH"),
        ("evict", "needs TARGET"),
        ("evict ''", "empty path"),
        ("evict --all x", "not both"),
        ("info a b", "one path"),
        ("run --data x", "needs -- COMMAND"),
        ("warm x --name", "--name needs a value"),
        ("warm x --name a --name b", "twice"),
        ("warm x --shard 4/4", "from 0 to N-1"),
        ("warm x --shard 0/2 --shard-by size", "prefix, stem or folder"),
        ("warm x --shard-by stem", "needs --shard"),
        ("warm x --shard 1", "from 0 to N-1"),
        ("warm x --shard -1/2", "from 0 to N-1"),
        ("warm x --rate fast", "not a size"),
        ("warm x --to tape", "ram or disk"),
        ("warm x --to disk --pin", "cannot go with"),
        ("warm x --ttl 1h", "needs --pin"),
        ("pin x --ttl soon", "not a time"),
        ("pin x --ttl 0", "more than 0"),
        ("doctor --ranks 0", "whole number"),
    ],
)
def test_a_mistake_is_explained(arguments, words):
    assert words in ctl(*shlex.split(arguments), expect=2).stderr
    assert words.strip() in ctl_json(*shlex.split(arguments), expect=2)["error"]


def test_json_after_the_mistake_still_gives_json():
    assert "--bogus" in json.loads(ctl("status", "--bogus", "--json", expect=2).stdout)["error"]


def test_watch_has_no_json_form():
    assert "one document" in ctl_json("status", "--watch", expect=2)["error"]


@pytest.mark.parametrize("verb", sorted(VERBS - {"warm", "pin", "run", "doctor"}))
def test_without_a_daemon_a_verb_exits_3_and_starts_none(verb, scratch, monkeypatch):
    monkeypatch.setenv("FEATURECACHE_SOCKET", str(scratch / "sock"))
    operands = [] if verb in ("status", "clients", "stop") else ["x"]
    assert str(scratch / "sock") in ctl_json(verb, *operands, expect=3)["error"]
    assert os.listdir(scratch) == []


def test_output_that_cannot_be_written_is_a_failure():
    with open("/dev/full", "w") as full:
        result = subprocess.run(
            [FEATURECTL, "--help"], stdout=full, stderr=subprocess.PIPE, text=True, check=False
        )
    assert result.returncode == 1
    assert "No space left" in result.stderr
