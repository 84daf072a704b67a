import errno
import io
import os
import tarfile

import pytest

from caisson import CaissonError, Forbidden, NotFound, TooLarge, _archives
from caisson._wire import guest_errno


def test_a_file_keeps_its_name_bytes_and_mode(box):
    path = "/tmp/new/a b&user=x#?%2F+é"
    box.files.write(path, bytes(range(256)), mode=0o600)
    assert box.files.read(path) == bytes(range(256))
    assert [(it.name, it.mode) for it in box.files.list("/tmp/new")] == [(path[9:], 0o600)]
    with pytest.raises(Forbidden):
        box.files.read(path, user="user")
    with pytest.raises(TooLarge, match="max_bytes"):
        box.files.read(path, max_bytes=255)
    assert box.files.exists(path) and not box.files.exists(f"{path}/below")
    box.files.remove("/tmp/new")
    assert not box.files.exists(path)
    with pytest.raises(NotFound):
        box.files.read_text(path)


def test_a_pipe_can_be_written(box):
    reader, writer = os.pipe()
    os.write(writer, "é\r\n".encode())
    os.close(writer)
    with open(reader, "rb") as pipe:
        box.files.write("/tmp/piped", pipe)
    assert box.files.read_text("/tmp/piped") == "é\r\n"


def test_a_folder_goes_in_and_comes_back_less_links_that_lead_out(box, tmp_path):
    (tmp_path / "in/sub").mkdir(parents=True)
    (tmp_path / "in/sub/run").write_text("echo hi")
    (tmp_path / "in/sub/run").chmod(0o755)
    box.files.upload(tmp_path / "in", "/tmp/tree")
    script = "sub/run >said; ln said hard; ln -s ../said sub/near; ln -s /etc/passwd far; mkfifo p"
    box.run(script, cwd="/tmp/tree", check=True)

    (tmp_path / "out").mkdir(0o700)
    left_out = box.files.download("/tmp/tree", tmp_path / "out")
    assert sorted(map(os.path.basename, left_out)) == ["far", "p"]
    assert sorted(os.listdir(tmp_path / "out")) == ["hard", "said", "sub"]
    assert (tmp_path / "out/sub/near").read_text() == (tmp_path / "out/hard").read_text() == "hi\n"
    assert os.access(tmp_path / "out/sub/run", os.X_OK)
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o700
    for path in "/tmp/tree", "/tmp/tree/said":
        with pytest.raises(FileExistsError):
            box.files.download(path, tmp_path / "in")


def test_a_download_that_fails_leaves_the_old_file(far, proxy, tmp_path):
    far.files.write("/tmp/large", b"x" * 100_000)
    far.run("ln -s /tmp /tmp/self")
    (tmp_path / "copy").write_text("old")
    far.client._transport.retry_seconds = 0
    proxy.cut("/files", answer=5000)
    with pytest.raises(CaissonError, match="broke"):
        far.files.download("/tmp/large", tmp_path / "copy")
    assert [(it.name, it.read_text()) for it in tmp_path.iterdir()] == [("copy", "old")]
    far.files.download("/tmp/self", tmp_path / "linked")
    assert (tmp_path / "linked/large").stat().st_size == 100_000


@pytest.mark.parametrize(
    "members",
    [
        [("../escaped", tarfile.REGTYPE, "")],
        [("{outside}/escaped", tarfile.REGTYPE, "")],
        [("link", tarfile.SYMTYPE, "{outside}"), ("link/escaped", tarfile.REGTYPE, "")],
        [("link", tarfile.SYMTYPE, "{outside}"), ("link/escaped", tarfile.SYMTYPE, "x")],
        [("hard", tarfile.LNKTYPE, "../kept"), ("hard", tarfile.REGTYPE, "")],
    ],
)
def test_a_hostile_archive_writes_nothing(members, tmp_path):
    (tmp_path / "kept").write_text("kept")
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, kind, target in members:
            member = tarfile.TarInfo(name.format(outside=tmp_path))
            member.type, member.linkname = kind, target.format(outside=tmp_path)
            tar.addfile(member)
    with pytest.raises((CaissonError, FileExistsError)):
        _archives.unpack(archive, tmp_path / "out")
    assert [(it.name, it.read_text()) for it in tmp_path.iterdir()] == [("kept", "kept")]


def test_what_a_users_link_withholds_from_root_counts_as_permission_denied(box):
    box.run("echo private >/tmp/roots; chmod 600 /tmp/roots", check=True)
    box.run("mkdir /tmp/users; ln -s /tmp/roots /tmp/users/link", user="user", check=True)
    with pytest.raises(Forbidden) as read:
        box.files.read("/tmp/users/link")
    with pytest.raises(Forbidden) as written:
        box.files.write("/tmp/users/link", "changed", user="nobody")
    assert guest_errno(read.value) == guest_errno(written.value) == errno.EACCES
