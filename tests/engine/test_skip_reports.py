"""A bad file belongs to the batch that it would have been in, and to no other of its group."""

import pytest
from support.batches import use_groups
from support.images import encode, picture

from torchdali import fn, pipeline_def

COUNT = 18


@pytest.mark.parametrize("bad", [2, 3, 6], ids=["ends a batch", "starts a batch", "starts a wave"])
def test_a_known_bad_file_and_a_new_one_in_one_group(tmp_path, monkeypatch, bad):
    @pipeline_def(batch_size=3, num_threads=2, device_id=None, on_error="skip")
    def decoded():
        encoded, labels = fn.readers.file(files=files)
        return fn.decoders.image(encoded), labels

    def next_labels():
        return pipe.run()[1].as_array().ravel().tolist()

    files, good = [tmp_path / f"{index}.jpg" for index in range(COUNT)], encode(picture(8, 8))
    for index, path in enumerate(files):
        path.write_bytes(b"" if index == bad else good)
    use_groups(monkeypatch, group=COUNT)
    pipe = decoded()
    for batch in range(COUNT // 3):
        next_labels()
        assert [source for source, _ in pipe.skipped] == [str(files[bad])] * (batch >= bad // 3)
    files[10].unlink()
    for _ in range(8):  # Past all that was prefetched.
        labels = [label for _ in range(COUNT // 3) for label in next_labels()]
        replaced = [place for place, label in enumerate(labels) if place != label]
        assert replaced in ([bad], [bad, 10])
    assert replaced == [bad, 10]
    assert [source for source, _ in pipe.skipped] == [str(files[bad]), str(files[10])]
