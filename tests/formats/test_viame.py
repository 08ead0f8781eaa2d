import csv

from lightning_uwdet.core.detections import Detections
from lightning_uwdet.formats.viame import ViameWriter


def test_a_tracked_box_is_written_as_dive_documents_it(tmp_path):
    with ViameWriter(tmp_path / "a.csv", ["herring"], 5) as writer:
        writer.write(62, 12.4, Detections([[310.2, 119.7, 402, 171]], [0], [0.91], [7]))
    lines = (tmp_path / "a.csv").read_text().splitlines()
    assert lines[1:] == ["# metadata,fps: 5", "7,00:00:12.400000,62,310,120,402,171,0.91,-1,herring,0.91"]


def test_untracked_boxes_get_their_own_ids_and_names_stay_text(tmp_path):
    names = ["(juvenile) cod", "=1+1", 'ray, "spotted"']
    with ViameWriter(tmp_path / "a.csv", names) as writer:
        for number in range(2):
            writer.write(number, "a,b.jpg", Detections([[0, 0, 5, 5]] * 3, [0, 1, 2], [0.5] * 3))
    rows = list(csv.reader((tmp_path / "a.csv").read_text().splitlines()[2:]))
    assert [(row[0], row[1]) for row in rows] == [(str(index), "a,b.jpg") for index in range(6)]
    assert [row[9] for row in rows[:3]] == ["'(juvenile) cod", "'=1+1", names[2]]
