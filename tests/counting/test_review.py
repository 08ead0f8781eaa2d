import shutil
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_uwdet import UwdetError, count, review
from lightning_uwdet.counting.names import file_names, folded
from tests.counting.surveys import column, files_of, is_red, rows, write_reef, write_still
from tests.videos import BLUE, GREEN, RED

TAXA = "class,family,genus,species\nred,Sparidae,Pagrus,auratus\ngreen,Labridae,,\nblue,,,\n"


@pytest.fixture(scope="module")
def original(model, tmp_path_factory):
    """A count whose model is gone."""
    folder = tmp_path_factory.mktemp("original")
    write_reef(folder / "trip/reef.mp4")
    write_still(folder / "trip/sand.mp4", GREEN)
    (folder / "taxa.csv").write_text(TAXA)
    copy = shutil.copyfile(model, folder / "model.onnx")
    count(copy, folder / "trip", folder / "counts", lines={"gate": (0.5, 0, 0.5, 1)}, taxa=folder / "taxa.csv")
    copy.unlink()
    return folder


@pytest.fixture
def counts(original, tmp_path):
    return shutil.copytree(original / "counts", tmp_path / "counts")


def red_pictures(counts):
    """Return those of the fish that came first and second."""
    return sorted((counts / "review/reef/red").iterdir())


def test_litter_and_copies_within_a_class_change_nothing(counts):
    first, second = red_pictures(counts)
    shutil.copyfile(first, first.with_stem(f"{first.stem} - Copy (2)"))
    second.rename(second.with_name(f".{second.name}.icloud"))
    for litter in (".DS_Store", "Thumbs.db", "desktop.ini", f"._{first.name}", f".Trashes/{first.name}", "notes.txt"):
        (counts / "review/reef/green" / litter).parent.mkdir(exist_ok=True)
        (counts / "review/reef/green" / litter).touch()
    (counts / "review/reef/New folder").mkdir()
    output = review(counts).output
    assert (output / "summary.csv").read_bytes() == (counts / "summary.csv").read_bytes()


def test_a_deleted_picture_leaves_every_output_and_the_unreviewed_ones_stay(cli, counts):
    first, _ = red_pictures(counts)
    first.unlink()
    before = files_of(counts)
    red = cli("review", "--counts", counts, "--json").json["summary"][0]
    output = counts / "reviewed-1"
    assert (red["max_n"], red["first_arrival"], red["tracks"], red["crossings_gate_right"]) == (1, 2, 1, 1)
    assert red["mean_count"] == pytest.approx(20 / 30, abs=1e-5)
    assert first.name not in column(output / "tracks.csv", "picture") and len(rows(output / "crossings.csv")) == 1
    assert column(output / "windows.csv", "max_n", deployment="reef") == ["1", "1", "0"]
    assert column(output / "global_archive/trip_count.csv", "count", opcode="reef") == ["1", "1"]
    assert (output / "deployments/reef/viame.csv").read_text().count(",red,") == 20
    assert len((output / "deployments/reef/mot.txt").read_text().splitlines()) == 20 + 30
    assert "red: MaxN 1 in reef" in (output / "report.html").read_text()
    assert (output / red["evidence"]).read_bytes() != (counts / red["evidence"]).read_bytes()
    assert before.items() <= files_of(counts).items()
    assert review(counts).output.name == "reviewed-2"


@pytest.mark.parametrize("place", ["reef", "."])
def test_a_picture_moved_to_a_new_folder_makes_a_class(counts, tmp_path, place):
    _, second = red_pictures(counts)
    folder = counts / "review" / place / unicodedata.normalize("NFD", "mérou")
    folder.mkdir()
    second.rename(folder / second.name)
    with pytest.raises(UwdetError, match="no row for the class 'mérou'"):
        review(counts)
    (tmp_path / "taxa.csv").write_text(f"{TAXA}Mérou,Serranidae,Epinephelus,marginatus\n", encoding="utf-8")
    output = review(counts, taxa=tmp_path / "taxa.csv").output
    assert column(output / "summary.csv", "max_n") == ["1", "1", "0", "1", "0", "1", "0", "0"]
    assert column(output / "summary.csv", "max_n_time", deployment="reef") == ["0.0", "0.0", "", "2.0"]
    assert column(output / "tracks.csv", "model_class", **{"class": "mérou"}) == ["red"]
    assert column(output / "global_archive/trip_count.csv", "count", species="marginatus") == ["1", "0"]
    assert is_red(output / "deployments/reef/evidence/mérou.jpg", 20, 85)


def test_videos_that_have_moved_cost_only_the_new_evidence(cli, original, counts, tmp_path):
    red_pictures(counts)[0].unlink()
    write_still(tmp_path / "elsewhere/reef.mp4", RED)
    outcome = cli("review", "--counts", counts, "--source", tmp_path / "elsewhere")
    assert outcome.status == 1 and "is not the file that was counted" in outcome.stderr
    assert column(counts / "reviewed-1/summary.csv", "max_n", deployment="reef") == ["1", "1", "0"]
    assert [path.name for path in (counts / "reviewed-1/deployments/reef/evidence").iterdir()] == ["green.jpg"]
    shutil.copyfile(original / "trip/reef.mp4", tmp_path / "elsewhere/reef.mp4")
    assert cli("review", "--counts", counts, "--source", tmp_path / "elsewhere").status == 0


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda picture: shutil.copy(picture, picture.parents[1] / "blue"), "in two classes, 'blue' and 'red'"),
        (lambda picture: picture.rename(picture.with_stem("nice one")), "If it was renamed"),
        (lambda picture: picture.rename(picture.with_stem("track00001_0123456789")), "not a picture of this count"),
        (lambda picture: shutil.move(picture, picture.parents[1]), "not in a class's folder"),
        (lambda picture: shutil.move(picture.parent, picture.parents[1] / "blue"), "not in a class's folder"),
        (lambda picture: shutil.rmtree(picture.parents[1]), "is gone"),
    ],
)
def test_an_unclear_review_is_a_message(counts, mistake, message):
    mistake(red_pictures(counts)[0])
    with pytest.raises(UwdetError, match=message):
        review(counts)
    assert not (counts / "reviewed-1").exists()


@pytest.mark.parametrize("names", [("../ray/skate", "Cod", "cod"), ("=真鯛", "..", "$Gadus sp.$")])
def test_any_class_name_survives_the_round_trip(with_card, tmp_path, names):
    model = with_card(tmp_path / "model.onnx", class_names=names)
    output = count(model, write_still(tmp_path / "a.mp4", RED, GREEN, BLUE), tmp_path / "counts").output
    folders = [output / "review/a" / name for name in file_names(names)]
    assert [len(list(folder.iterdir())) for folder in folders] == [1, 1, 1]
    shutil.move(next(folders[1].iterdir()), folders[2])
    reviewed = review(output)
    assert [(row["class"], row["max_n"]) for row in reviewed.summary] == list(zip(names, (1, 0, 2), strict=True))
    assert not column(reviewed.output / "summary.csv", "class")[0].startswith("=")


@given(st.lists(st.text("aA./\\ é:́魚\0", max_size=90) | st.text(max_size=5), max_size=6))
def test_file_names_are_distinct_visible_and_short(names):
    safe = file_names(names)
    assert len(set(map(folded, safe))) == len(names)
    for name in safe:
        assert name[0] != "." and name[-1] not in ". " and not set(name) & set("/\\:\0") and len(name.encode()) < 100
