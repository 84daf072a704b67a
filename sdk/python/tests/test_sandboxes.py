import httpx
import pytest

from caisson import Conflict, InvalidPolicy, InvalidRequest, NotFound, Sandbox

FETCH = "wget -qO- https://allowed.test/"


def test_snapshots_forks_and_rollback_keep_states_apart(client):
    with Sandbox.create(name="job", labels={"a": "b=c&d"}) as box:
        box.files.write("/work/plan", "first\n")
        before = box.snapshot(name="before")
        box.files.write("/work/plan", "second\n")
        copies = box.fork(2, labels={"a": "copy"})
        assert [it.path for it in box.changes(since=before, path="/work")] == ["/work/plan"]
        box.rollback(before)
        assert [it.files.read_text("/work/plan") for it in (box, copies[1])] == [
            "first\n",
            "second\n",
        ]
        after = copies[0].snapshot(kind="disk")
        assert b"-first\n+second\n" in client.snapshots.patch(after, "/work", since="before")
        for copy in Sandbox.list(labels={"a": "copy"}):
            copy.delete()
        assert [it.id for it in Sandbox.list(labels={"a": "b=c&d"})] == [Sandbox.get("job").id]
        with pytest.raises(Conflict):
            Sandbox.create(name="job")
        box.update(name=None)
        box.suspend()
        assert (box.info.name, box.info.state) == (None, "suspended")
    for gone in box, *copies:
        with pytest.raises(NotFound):
            gone.files.exists("/work")
    assert client.snapshots.read("before", "/work/plan") == b"first\n"
    for snapshot in client.snapshots.list():
        client.snapshots.delete(snapshot)
    with pytest.raises(NotFound):
        client.snapshots.get(before)


def test_a_denials_remedy_allows_it_and_the_trace_has_both(daemon):
    with Sandbox.create() as box:
        events = box.follow_trace(verdict="allow")
        [denial] = box.run(FETCH).denials
        assert box.policy.add(**box.policy.remedy(denial)) == box.policy.get()
        box.policy.set({"allow": [{"host": "allowed.test"}]})
        assert box.run(FETCH).stdout == "hello\n"
        assert next(events).host == "allowed.test"
        assert box.policy.learned()["policy"]["allow"][0]["host"] == "allowed.test"
        assert box.trace(verdict="deny") == [denial]
        with pytest.raises(InvalidPolicy, match="hots"):
            box.policy.set({"allow": [{"hots": "a.test"}]})
    assert [it.status for it in events if it.kind == "request"] == [200]


def test_an_approved_request_goes_on_with_its_secret(client, site):
    client.secrets.set("token", value="s3cret-value", hosts=["allowed.test"])
    assert [it.name for it in client.secrets.list()] == ["token"]
    inject = [{"secret": "token", "header": "X-Token"}]
    rule = {"host": "allowed.test", "ask": True, "inject": inject}
    with Sandbox.create(policy={"allow": [rule]}) as box:
        command = box.start(f"{FETCH}no; {FETCH}yes")
        waiting = client.approvals.follow(sandbox_id=box.id)
        first = next(waiting)
        assert client.approvals.list() == [first]
        client.approvals.deny(first.id)
        client.approvals.allow(next(waiting).id)
        result = command.wait()
    assert (result.stdout, [it.path for it in result.denials]) == ("hello\n", ["/no"])
    assert site.heard[-1]["X-Token"] == "s3cret-value"
    client.secrets.delete("token")


def test_a_url_reaches_a_server_until_it_is_revoked(box, daemon):
    box.run("mkdir /www; echo page >/www/index.html; httpd -p 8000 -h /www", check=True)
    made = box.urls.create(8000, public=True)
    host = {"Host": httpx.URL(made.url).netloc.decode()}
    assert httpx.get(daemon.url, headers=host, trust_env=False).text == "page\n"
    assert box.urls.list() == [made]
    box.urls.revoke(made.id)
    assert httpx.get(daemon.url, headers=host, trust_env=False).is_client_error


def test_every_page_of_a_list_is_read(client):
    for name in "ab":
        client.secrets.set(name, value="0123456789", hosts=["allowed.test"])
    pages = client._transport.pages("/secrets", {"limit": 1})
    assert [it["name"] for it in pages] == ["a", "b"]
    for name in "ab":
        client.secrets.delete(name)


def test_a_name_never_leads_to_another_route(box):
    for name in "", ".", "..":
        with pytest.raises(InvalidRequest):
            box.urls.revoke(name)
    with pytest.raises(NotFound):
        Sandbox.get(f"{box.id}/usage")
    assert box.refresh().state == "running"


@pytest.mark.long
def test_a_volume_outlives_its_sandbox(client):
    client.volumes.create("cache", size_mib=64)
    for command, output in ("echo kept >/cache/a", ""), ("cat /cache/a", "kept\n"):
        with Sandbox.create(volumes=[{"name": "cache", "path": "/cache"}]) as box:
            assert box.run(command, check=True).stdout == output
    client.volumes.delete("cache")
    assert client.volumes.list() == []
