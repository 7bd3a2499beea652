"""Every released verb, flag, setting and metric is still there."""

import json
import os
import re
import urllib.request

import pytest
from builds import TODAY, run

from rig.daemon import eventually
from rig.nfs import free_port


def flags_in_help(*command):
    """Each as "--flag", or as "--flag VALUE" if it takes one."""
    found = re.findall(r"^ +(?:-\w, )?(--[\w-]+)( \S)?", run(*command, "--help"), re.M)
    return {f"{flag} VALUE" if value else flag for flag, value in found}


def featurectl_grammar(build):
    verbs = json.loads(run(build.featurectl, "--json", "--help"))["verbs"]
    grammar = {(verb, flag) for verb in verbs for flag in flags_in_help(build.featurectl, verb)}
    return grammar | {("", flag) for flag in flags_in_help(build.featurectl)}


def test_featurectl_has_every_verb_and_flag(release):
    released = featurectl_grammar(release)
    assert {("warm", "--shard VALUE"), ("status", "--watch"), ("", "--version")} <= released
    assert released - featurectl_grammar(TODAY) == set()


def daemon_grammar(build):
    text = run(build.featurecached, "--help")
    defaults = re.findall(r"^ +(--[\w-]+) .*\(default (.*)\)", text, re.M)
    return flags_in_help(build.featurecached) | set(defaults)


def test_the_daemon_has_every_flag_and_default(release):
    released = daemon_grammar(release)
    assert {"--arena-dir VALUE", "--user", ("--connections", "16")} <= released
    assert released - daemon_grammar(TODAY) == set()


def test_the_config_file_that_was_shipped_is_valid(release):
    config = release.source / "conf/featurecache.json"
    run(TODAY.featurecached, "--config", config, "--check-config")


def scrape(address):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}/metrics") as response:
        return response.read().decode()


@pytest.fixture
def settings(scratch, tmpfs, corpus):
    """Every released setting, but for the socket, which the rig chooses."""
    return {
        "capacity": "0.25GiB",
        "reserve": "1%",
        "source": [str(corpus / "audio"), str(corpus / "motion")],
        "connections": 3,
        "rate": "500M",
        "revalidate": "2m",
        "pin": [str(corpus / "audio")],
        "idle_exit": "1d",
        "arena_dir": str(tmpfs),
        "disk": str(scratch / "disk"),
        "disk_capacity": "64m",
        "disk_reserve": 0,
        "metrics": f"127.0.0.1:{free_port()}",
    }


def as_flags(settings, scratch):
    lists = {key: value if isinstance(value, list) else [value] for key, value in settings.items()}
    return [f"--{key.replace('_', '-')}={one}" for key in lists for one in lists[key]], {}


def as_variables(settings, scratch):
    return [], {
        f"FEATURECACHE_{key.upper()}": ";".join(value) if isinstance(value, list) else str(value)
        for key, value in settings.items()
    }


def as_config(settings, scratch):
    (scratch / "config.json").write_text(json.dumps({"version": 1, **settings}))
    return ["--config", scratch / "config.json"], {}


def as_config_with_plurals(settings, scratch):
    plurals = {"source": "sources", "pin": "pins"}
    as_config({plurals.get(key, key): value for key, value in settings.items()}, scratch)
    return [], {"FEATURECACHE_CONFIG": str(scratch / "config.json")}


@pytest.mark.parametrize("form", [as_flags, as_variables, as_config, as_config_with_plurals])
def test_settings_mean_what_they_meant(release, start_daemon, settings, scratch, corpus, form):
    flags, variables = form(settings, scratch)
    pinned_bytes = sum(path.stat().st_size for path in (corpus / "audio").iterdir())

    def effects(build):
        with start_daemon(
            *flags, program=build.featurecached, env=os.environ | variables
        ) as daemon:
            eventually(lambda: daemon.status()["memory"]["pinned"] == pinned_bytes)
            assert "featurecache_files" in scrape(settings["metrics"])
            status = daemon.status()
        return (
            [status["memory"][key] for key in ("capacity", "reserve")],
            sorted(source["prefix"] for source in status["sources"]),
            status["revalidate_seconds"],
            status["disk"]["capacity"],
        )

    released = effects(release)
    assert effects(TODAY) == released


def test_every_metric_has_its_name_and_type(release, start_daemon, settings, scratch):
    def metrics(build):
        with start_daemon(*as_flags(settings, scratch)[0], program=build.featurecached):
            text = scrape(settings["metrics"])
        return set(re.findall(r"^(?:# TYPE .*|[^#\s]\S*)", text, re.M))

    released = metrics(release)
    assert {"featurecache_disk_files", "# TYPE featurecache_hits_total counter"} <= released
    assert released - metrics(TODAY) == set()
