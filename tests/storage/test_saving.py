"""A file that is saved again keeps its readers."""

import os

import pytest

from torchdali import fn, pipeline_def
from torchdali._storage.saving import replace_file


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o400], ids=oct)
@pytest.mark.parametrize("through_a_link", [False, True])
def test_a_checkpoint_keeps_its_permissions(tmp_path, monkeypatch, mode, through_a_link):
    pipe, path = pipeline_def(lambda: fn.random.uniform(), batch_size=1)(), tmp_path / "state.json"
    pipe.checkpoint(path)
    assert path.stat().st_mode & 0o777 == 0o644
    path.chmod(mode)
    (link := tmp_path / "last.json").symlink_to(path)
    drafts = []
    monkeypatch.setattr(os, "fsync", lambda file: drafts.append(os.fstat(file).st_mode & 0o777))
    pipe.run()
    assert pipe.checkpoint(link if through_a_link else path) == path.read_bytes()
    assert [path.stat().st_mode & 0o777] == drafts == [mode]
    assert sorted(tmp_path.iterdir()) == [link, path] and link.is_symlink()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another's file")
@pytest.mark.parametrize("may_change_owner", [True, False])
def test_no_other_group_gains_access(tmp_path, monkeypatch, may_change_owner):
    def refuse(*arguments):
        raise PermissionError

    (path := tmp_path / "state").write_bytes(b"old")
    os.chown(path, 1234, 4321)
    path.chmod(0o640)
    if not may_change_owner:
        monkeypatch.setattr(os, "chown", refuse)
    replace_file(path, b"new")
    found = path.stat().st_uid, path.stat().st_gid, path.stat().st_mode & 0o777
    assert found == ((1234, 4321, 0o640) if may_change_owner else (0, os.getegid(), 0o600))
