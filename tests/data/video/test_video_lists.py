"""Lists of videos as people save them."""

import pytest

from torchdali._data.video.lists import read_video_list


@pytest.fixture
def read(tmp_path):
    def entries(contents, unit=None):
        (tmp_path / "list.csv").write_text(contents)
        found = read_video_list(str(tmp_path / "list.csv"), unit)
        assert {entry.path for entry in found} == {f"{tmp_path}/a 1.mp4"}
        return [(entry.label, entry.start, entry.end, entry.unit) for entry in found]

    return entries


@pytest.mark.parametrize(
    "contents, want",
    [
        ("a 1.mp4 3 2 8", (2, 8, None)),
        ("a 1.mp4, 3, 2, 8", (2, 8, None)),
        ("a 1.mp4,3,,8", (0, 8, None)),
        ("id,label,path\n7,3,a 1.mp4", (None, None, None)),
        ("path,label,num_frames,in_train\na 1.mp4,3,90,1", (None, None, None)),
        ('end,note,video,start,class\n8,"x\ny",a 1.mp4,2,3', (2, 8, None)),
        ("path\tlabel\tstart\tend\na 1.mp4\t3\t\t8", (0, 8, None)),
        ("Datei action_label t_start t_end\na 1.mp4 3 2 8", (2, 8, "seconds")),
        ("path label end_frame start_frame\na 1.mp4 3 8 2", (2, 8, "frames")),
        ("path,label,startFrame,endframe\na 1.mp4,3,2,8", (2, 8, "frames")),
        ("path,label,first_frame,last_frame\na 1.mp4,3,2,7", (2, 8, "frames")),
        ("path;label;Start (s);End (s)\na 1.mp4;3;2,5;8", (2.5, 8, "seconds")),
        ("path,label,start_ms,end_ms\na 1.mp4,3,2000,8000", (2, 8, "seconds")),
        ("path,label,width,height\na 1.mp4,3,48,64", (None, None, None)),
        ("path,label,in,out\na 1.mp4,3,2,8", (2, 8, None)),
    ],
)
def test_the_header_says_which_column_is_which(read, contents, want):
    assert read(contents) == [(3, *want)]


def test_the_readers_unit_chooses_among_columns(read):
    contents = "path,label,start_time,stop_time,start_frame,stop_frame\na 1.mp4,3,1,2,30,60"
    assert read(contents) == read(contents, "frames") == [(3, 30, 60, "frames")]
    assert read(contents, "seconds") == [(3, 1, 2, "seconds")]


@pytest.mark.parametrize(
    "contents, unit, message",
    [
        ("path,label,start_frame\na.mp4,3,2", "seconds", "'start_frame' is in frames"),
        ("path,label,start,end_sec\na.mp4,3,2,8", "frames", "'end_sec' is in seconds"),
        ("path,label,start_frame,end_time\na.mp4,3,2,8", None, "'end_time' .* 'start_frame'"),
        ("path,label,start,duration\na.mp4,3,2,8", None, "'duration' may be"),
        ("path,label,offset,duration\na.mp4,3,2,8", None, "'offset'"),
        ("path,label,start_pts\na.mp4,3,2", None, "'start_pts' must be"),
        ("path,label,start,begin\na.mp4,3,2,8", None, "'start' and 'begin'"),
        ("path,label,start\na.mp4,3,0:02", None, "line 2: expected .* `start`"),
        ("path;label;start_frame\na.mp4;3;1.200", None, "line 2: expected .* `start_frame`"),
        ("path,label,Anfang,Ende\na.mp4,3,2,8", None, "'Anfang'"),
        ("a.mp4\t3\t\t8", None, "line 1: expected"),
    ],
)
def test_what_is_unclear_is_refused(read, contents, unit, message):
    with pytest.raises(ValueError, match=rf"list\.csv.*{message}"):
        read(contents, unit)
