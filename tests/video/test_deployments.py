import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from lightning_uwdet import UwdetError
from lightning_uwdet.formats.tables import clock_time
from lightning_uwdet.video.deployments import find_deployments
from lightning_uwdet.video.times import Window, to_seconds


def found(folder, names, source="", join="chapters"):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    deployments = find_deployments(folder / source, join)
    return {each.name: [path.name for path in each.files] + list(each.absent) for each in deployments}


def test_only_a_gopros_chapters_are_joined(tmp_path):
    names = "GX020007.MP4 GX010007.MP4 GX010008.MP4 GH010007.MP4 GP010003.MP4 GOPR0003.MP4 dive1.mov dive2.mov"
    litter = " GL010007.LRV GX010007.THM ._GX010007.MP4 GOPR0004.JPG"
    assert found(tmp_path, names + litter + " b/GX010007.MP4 b/left_GX010007.MP4 b/left_GX020007.MP4") == {
        "GX010007": ["GX010007.MP4", "GX020007.MP4"],
        "GX010008": ["GX010008.MP4"],
        "GH010007": ["GH010007.MP4"],
        "GOPR0003": ["GOPR0003.MP4", "GP010003.MP4"],
        "dive1": ["dive1.mov"],
        "dive2": ["dive2.mov"],
        "b/GX010007": ["GX010007.MP4"],
        "b/left_GX010007": ["left_GX010007.MP4", "left_GX020007.MP4"],
    }
    assert len(found(tmp_path, "", join="none")) == 11


def test_absent_chapters_are_noticed(tmp_path):
    assert found(tmp_path, "GX020007.MP4 GX040007.MP4") == {
        "GX020007": ["GX020007.MP4", "GX040007.MP4", (0, "chapter 1"), (1, "chapter 3")]
    }


def test_a_first_chapter_brings_the_rest_and_a_later_one_stands_alone(tmp_path):
    names = "GX010007.MP4 GX020007.MP4 GX020008.MP4 GX010007.THM"
    assert found(tmp_path, names, "GX010007.MP4") == {"GX010007": ["GX010007.MP4", "GX020007.MP4"]}
    assert found(tmp_path, names, "GX020007.MP4") == {"GX020007": ["GX020007.MP4"]}
    assert found(tmp_path, names, "GX010007.MP4", "none") == {"GX010007": ["GX010007.MP4"]}


def test_a_folder_for_each_deployment(tmp_path):
    names = (
        "a/part10.mp4 a/part9.mp4 b/PRIVATE/AVCHD/BDMV/STREAM/00000.MTS b/PRIVATE/AVCHD/BDMV/STREAM/00002.MTS "
        "c/DCIM/100GOPRO/GX010002.MP4 c/DCIM/100GOPRO/GX010001.MP4 c/DCIM/100GOPRO/GX020001.MP4 "
        "c/DCIM/101GOPRO/GX020002.MP4 d/1200.avi d/1210.avi"
    )
    assert found(tmp_path, names, join="folder") == {
        "a": ["part9.mp4", "part10.mp4"],
        "b": ["00000.MTS", "00002.MTS", (1, "file 1")],
        "c": ["GX010001.MP4", "GX020001.MP4", "GX010002.MP4", "GX020002.MP4"],
        "d": ["1200.avi", "1210.avi"],
    }
    assert list(found(tmp_path, "", "a", "folder")) == ["a"]


def test_chapters_that_spill_into_a_cards_next_folder_are_joined(tmp_path):
    assert found(tmp_path, "DCIM/100GOPRO/GX010002.MP4 DCIM/101GOPRO/GX020002.MP4") == {
        "DCIM/100GOPRO/GX010002": ["GX010002.MP4", "GX020002.MP4"]
    }


def test_two_cards_copied_side_by_side_are_not_joined(tmp_path):
    assert len(found(tmp_path, "DCIM/100GOPRO/GX010002.MP4 DCIM/101GOPRO/GX010002.MP4")) == 2


def test_names_are_unique(tmp_path):
    assert set(found(tmp_path, "dive.mp4 dive.MOV dive.2.mp4")) == {"dive.mp4", "dive.MOV", "dive.2"}


def test_mistakes_are_named(tmp_path):
    with pytest.raises(UwdetError, match="holds no videos"):
        found(tmp_path, "a.LRV")
    with pytest.raises(UwdetError, match="must be a folder"):
        found(tmp_path, "a.mp4", "a.mp4", "folder")
    with pytest.raises(UwdetError, match="Closest match: 'folder'"):
        found(tmp_path, "", join="folders")


@given(st.integers(0, 400_000_000))
def test_a_time_is_read_as_it_is_written_and_as_yaml_reads_it(milliseconds):
    seconds = milliseconds / 1000
    for text in (clock_time(seconds), f"{milliseconds // 60_000}:{seconds % 60:06.3f}", f" {seconds} ", f"{seconds}s"):
        assert to_seconds("start", text) == pytest.approx(seconds)
        assert to_seconds("start", yaml.safe_load(text)) == pytest.approx(seconds)


@pytest.mark.parametrize("text", ["", "soon", "-5", "1:75", "1,5", "nan", "inf", "00:01:30:12", "1.2.3s", True])
def test_what_is_not_a_time_is_refused(text):
    with pytest.raises(UwdetError, match="start must be a time such as"):
        Window.parse(text, None, None)


@pytest.mark.parametrize(("duration", "rate"), [(0, None), (None, 0), (None, -1), (None, float("nan"))])
def test_an_empty_window_is_refused(duration, rate):
    with pytest.raises(UwdetError, match="more than 0"):
        Window.parse(0, duration, rate)
