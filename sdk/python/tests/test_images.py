import io
import tarfile

import pytest
from servers import wait_until

from caisson import BuildFailed, InvalidRequest, NotFound, Sandbox, _build_context

FILES = [
    ".env",
    "a.log",
    "keep.log",
    "app/b.log",
    "app/main",
    "app/node_modules/x",
    "docs/a",
    "docs/public/b",
]


def packed(folder, rules):
    for name in FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    (folder / "Dockerfile").write_text("FROM busybox\nCOPY . /context\n")
    (folder / ".dockerignore").write_bytes(rules.encode())
    out = io.BytesIO()
    _build_context.pack(folder, folder / "Dockerfile", out)
    with tarfile.open(fileobj=io.BytesIO(out.getvalue())) as tar:
        return set(tar.getnames())


@pytest.mark.parametrize(
    ("rules", "left_out"),
    [
        ("\ufeff .env \r\n# app\r\n\r\n", ".env"),
        ("*.log\n!keep.log", "a.log"),
        ("!keep.log\n*.log", "a.log keep.log"),
        ("**/*.log", "a.log keep.log app/b.log"),
        ("**.log", "a.log keep.log app/b.log"),
        ("**/node_modules", "app/node_modules/x"),
        ("/docs/\n!docs/public", "docs/a"),
        ("./docs/**\n!**/b", "docs/a"),
        ("*\n!app/ma?n\n![a-d]ocs", ".env a.log keep.log app/b.log app/node_modules/x"),
    ],
)
def test_what_dockerignore_names_is_not_sent(tmp_path, rules, left_out):
    assert set(FILES) - packed(tmp_path, rules) == set(left_out.split())


def test_a_malformed_pattern_is_named(tmp_path):
    with pytest.raises(InvalidRequest, match=r"'\[a'"):
        packed(tmp_path, "[a")


@pytest.mark.long
def test_a_build_survives_cuts_and_a_failure_names_its_step(far, proxy, tmp_path):
    images, log = far.client.images, []
    packed(tmp_path, "*\n!app")
    (tmp_path / "Other").write_text("FROM busybox\nARG A\nCOPY . /context\nRUN echo said $A\n")
    (tmp_path / "Other.dockerignore").write_text("*\n!docs/a")
    proxy.cut("POST /v1/builds", request=3000)
    proxy.cut("POST /v1/builds", answer=0)
    proxy.cut("/log", answer=400)
    images.build("app:1", tmp_path, file=tmp_path / "Other", args={"A": "b"}, on_log=log.append)
    assert ("".join(log).count(" said b\n"), proxy.cuts) == (1, 3)
    with Sandbox.create(image="app:1") as box:
        assert box.run("find /context -type f").stdout == "/context/docs/a\n"
        assert images.from_snapshot("copy", box.snapshot(ttl_seconds=60)).state == "ready"
    for name in "app:1", "copy":
        images.delete(name)
    with pytest.raises(NotFound):
        images.get("app:1")

    (tmp_path / "Dockerfile").write_text("FROM busybox\nRUN wget http://other.test\n")
    with pytest.raises(BuildFailed, match="(?s)Dockerfile:2.*other.test"):
        images.build("app", tmp_path)


@pytest.mark.long
def test_a_build_that_is_interrupted_is_cancelled(client, tmp_path):
    def interrupt(_):
        raise KeyboardInterrupt

    (tmp_path / "Dockerfile").write_text("FROM busybox\nRUN sleep 1000\n")
    with pytest.raises(KeyboardInterrupt):
        client.images.build("endless", tmp_path, on_log=interrupt)

    def states():
        builds = client.request("GET", "/builds")["items"]
        return [it["state"] for it in builds if it["name"] == "endless"]

    wait_until(lambda: states() == ["cancelled"])
