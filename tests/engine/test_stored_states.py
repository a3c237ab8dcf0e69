"""The states that the release bd05e3f stored go on with the batches that it made next."""

import gzip
import itertools
import json

import pytest
from support import FIXTURES, stored_runs
from support.project import chdir

STORED = json.loads(gzip.decompress((FIXTURES / "release-states.json.gz").read_bytes()))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    pytest.importorskip("tfrecord")
    with chdir(folder := tmp_path_factory.mktemp("stored")):
        stored_runs.write_data()
    return folder


@pytest.mark.filterwarnings("ignore:epochs will drift")
@pytest.mark.parametrize("name", stored_runs.RUNS)
def test_a_stored_state_resumes(name, data, monkeypatch):
    monkeypatch.chdir(data)
    run, stored = stored_runs.RUNS[name](), STORED[name]
    run.load_state_dict(stored["state"])
    following = itertools.islice(stored_runs.checksums(run), stored_runs.STEPS_AFTER)
    assert [*following] == stored["following"] != []
    if name == "pipeline: bad file":
        assert [source for source, _ in run.skipped] == ["c0/03.ppm"]
