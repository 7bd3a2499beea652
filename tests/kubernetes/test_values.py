"""What the chart makes of its values, as the API server and the daemon read it."""

import json
import re

import pytest
from kube import CHART, NFS, apply, helm, parse, run

from rig.build import FEATURECACHED, PROJECT

ODD_PATHS = [
    "/a b",
    '/it\'s "so" \\',
    "/x #y",
    "/{{ .Values }}",
    "/$(POD_IP)",
    "/split=a;é",
    "/[*]",
]
EVERY_SETTING = {
    "capacity": "1.5G",
    "reserve": "5%",
    "connections": 32,
    "rate": 10_000_000_000,
    "revalidate": "never",
    "check_rate": 0,
    "decode_timeout": 0.5,
    "pin": ODD_PATHS,
    "disk_capacity": "2TiB",
    "disk_reserve": 0,
}


def test_every_value_arrives_as_it_was_written(scratch):
    sources = [{"path": path, "volume": {"hostPath": {"path": path}}} for path in ODD_PATHS]
    passed_on = {
        "imagePullSecrets": [{"name": "yes"}],
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": {}},
        "hostNetwork": True,
    }
    config_map, daemon_set = parse(
        helm(
            "template",
            sources=[*sources, {"path": "/by url", "url": "nfs://10.0.2.15/a b?nfsport=2049"}],
            settings=EVERY_SETTING,
            socketDir=ODD_PATHS[0],
            arenaDir=ODD_PATHS[1],
            diskDir=ODD_PATHS[2],
            podAnnotations={"note": "two:\nlines"},
            maxUnavailable="10%",
            **passed_on,
        )
    )
    daemon_set["metadata"]["name"] = "not-installed"
    apply(config_map, daemon_set, options=["--dry-run=server", "--validate=strict"])

    pod = daemon_set["spec"]["template"]
    assert pod["metadata"]["annotations"]["note"] == "two:\nlines"
    assert {key: pod["spec"][key] for key in passed_on} == passed_on
    on_host = [volume["hostPath"]["path"] for volume in pod["spec"]["volumes"][1:]]
    assert on_host == ODD_PATHS[:3] + ODD_PATHS
    mounts = pod["spec"]["containers"][0]["volumeMounts"]
    assert [each["mountPath"] for each in mounts if "source" in each["name"]] == ODD_PATHS

    text = config_map["data"]["featurecache.json"]
    config = json.loads(text)
    assert config["source"] == [*ODD_PATHS, "/by url=nfs://10.0.2.15/a b?nfsport=2049"]
    assert {key: config[key] for key in EVERY_SETTING} == EVERY_SETTING
    assert (config["hidden_mounts"], config["result_scope"]) == ("refuse", "namespace")
    (scratch / "config").write_text(text)
    run(FEATURECACHED, "--check-config", "--config", scratch / "config")


@pytest.mark.parametrize(
    "values",
    [
        {"image": ""},
        {"memory": "400"},
        {"memory": "400m"},
        {"memroy": "400Gi"},
        {"sources": []},
        {"sources": [{"path": "/data"}]},
        {"sources": [{"path": "/data", "volume": NFS, "url": "nfs://filer/data"}]},
        {"sources": [{"path": "/data", "url": "filer:/data"}]},
        *(
            {"sources": [{"path": path, "volume": NFS}]}
            for path in ["data", "/", "/a/../b", "/a=nfs://b/c", "/a=", "/a\nb"]
        ),
        {"settings": {"capactiy": "1G"}},
        {"settings": {"capacity": "lots"}},
        {"settings": {"hidden_mounts": "serve"}},
        {"arenaDir": "shm"},
        {"metrics": {"port": 0}},
        {"maxUnavailable": 0},
    ],
    ids=json.dumps,
)
def test_a_bad_value_is_refused_by_name(values):
    with pytest.raises(RuntimeError, match=f"(?s)schema.*{next(iter(values))}"):
        helm("template", **values)


def test_the_pod_monitor_selects_the_daemon():
    manifest = helm("template", "-s", "templates/podmonitor.yaml", metrics={"podMonitor": True})
    # The cluster has no such kind, and kubectl reads the same fields under another name.
    (monitor,) = parse(re.sub(r"apiVersion: .*\nkind: .*", "apiVersion: v1\nkind: Pod", manifest))
    pod = parse(helm("template"))[1]["spec"]["template"]
    assert monitor["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    (endpoint,) = monitor["spec"]["podMetricsEndpoints"]
    assert endpoint["port"] == pod["spec"]["containers"][0]["ports"][0]["name"]


def test_the_chart_has_the_projects_version():
    version = re.search(r"featurecache VERSION (\S+)", (PROJECT / "CMakeLists.txt").read_text())
    assert f"version: {version[1]}\n" in (CHART / "Chart.yaml").read_text()
