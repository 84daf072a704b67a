"""What the chart makes of its values. This needs helm, and no cluster."""

import json
import re
import subprocess
import textwrap
import tomllib
from pathlib import Path
from typing import Any

from checks import expect

CHART = Path(__file__).resolve().parents[2] / "deploy/helm/caisson"
LEAST: dict[str, Any] = {
    "image": {"repository": "localhost/caisson"},
    "secret": "caisson",
    "database": {"url": "postgres://caisson@db.test:5432/caisson"},
    "bucket": {"url": "s3://layers/test", "credentialsSecret": "bucket"},
}
REFUSED: list[tuple[dict[str, Any], str]] = [
    ({"image": {}}, "image.repository is required"),
    ({"secret": ""}, "secret is required"),
    ({"database": {}}, "database.url is required"),
    ({"database": {"url": "postgres://caisson:x@db.test/caisson"}}, "holds a password"),
    ({"database": {"url": "postgres://db.test/caisson?password=x"}}, "holds a password"),
    ({"database": {"url": "host=db.test password=x"}}, "holds a password"),
    ({"bucket": {"url": "layers", "credentialsSecret": "bucket"}}, "bucket.url is required"),
    ({"bucket": {"url": "s3://layers"}}, "bucket.credentialsSecret is required"),
    ({"accel": "fast"}, "accel must be"),
    ({"resources": {"limits": None}}, "resources.limits.memory is required"),
    ({"cache": {"sizeGiB": "40Gi"}}, "cache.sizeGiB must be a whole number"),
    ({"config": {"limits": {}}}, "config must be TOML text"),
    ({"config": "[fleet]\nname = 'a'"}, "config may not set [fleet]"),
]
# Values, with what each takes out of the Deployment and what it puts in.
OPTIONS: list[tuple[dict[str, Any], str, str]] = [
    ({"kvm": {"resource": "example.test/kvm"}}, "privileged: true", "example.test/kvm: 1"),
    ({"cache": {"storageClassName": "ssd"}}, "ephemeral-storage: 40Gi", "{storage: 40Gi}"),
    ({"serviceAccount": {"mountToken": True}}, "AccountToken: false", "AccountToken: true"),
    ({"ipv6": True}, '"$(POD_IP):7576"', '"[$(POD_IP)]:7576"'),
]


def helm(values: dict[str, Any], *arguments: str) -> subprocess.CompletedProcess[str]:
    command = ["helm", *arguments, str(CHART), "--values=-"]
    given = json.dumps(LEAST | values)
    return subprocess.run(command, input=given, capture_output=True, text=True, check=False)


def render(values: dict[str, Any], template: str) -> str:
    result = helm(values, "template", f"--show-only=templates/{template}.yaml")
    assert result.returncode == 0, result.stderr
    return result.stdout


def the_least_values_suffice_and_bad_ones_are_named() -> None:
    expect("helm lint", helm({}, "lint", "--strict").returncode, 0)
    expect("the least values suffice", helm({}, "template").stderr, "")
    for values, message in REFUSED:
        result = helm(values, "template")
        found = result.returncode != 0 and message in result.stderr
        expect(f"{json.dumps(values)} is refused", found or result.stderr, True)


def values_stay_text_in_the_configuration() -> None:
    odd = "\"\n[api]\nallow_plain_http = true # \\ ' {{ .Release.Name }} é"
    values = {
        "database": {"url": f"postgres://db.test/{odd}"},
        "bucket": {"url": f"s3://layers/{odd}", "credentialsSecret": "bucket"},
        "config": '  cpu_model = "host"\n[limits]\ndisk_mib = 20000000',
        "cache": {"sizeGiB": 4000},
    }
    text = re.split(r"caisson.toml: \|-\n", render(values, "configmap"))[1]
    config = tomllib.loads(textwrap.dedent(text))
    fleet = config.pop("fleet")
    expect("the database's address", fleet["database"], f"postgres://db.test/{odd}")
    expect("the bucket's address", fleet["bucket"], f"s3://layers/{odd}")
    expect("the cache's bound", fleet["cache_mib"], 2_048_000)
    del config["jail"]
    expect("the user's TOML", config, {"cpu_model": "host", "limits": {"disk_mib": 20_000_000}})


def options_reach_the_hosts() -> None:
    plain = render({}, "deployment")
    for values, gone, come in OPTIONS:
        changed = render(values, "deployment")
        found = (gone in plain, come in plain, gone in changed, come in changed)
        expect(json.dumps(values), found, (True, False, False, True))
    scaled = render({"autoscaling": {"enabled": True}}, "deployment")
    expect(
        "an autoscaler owns the count", ("replicas:" in plain, "replicas:" in scaled), (True, False)
    )


if __name__ == "__main__":
    the_least_values_suffice_and_bad_ones_are_named()
    values_stay_text_in_the_configuration()
    options_reach_the_hosts()
