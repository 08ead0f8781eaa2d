from pathlib import Path

import pytest

from lightning_uwdet import UwdetError
from lightning_uwdet.counting.user_tables import read_jobs, read_taxa, taxa_of_classes
from lightning_uwdet.video.deployments import Deployment

DEPLOYMENTS = [Deployment("north/A1", (Path("north/A1.MP4"),)), Deployment("Bahía", (Path("Bahía.mov"),))]


def jobs(tmp_path, content):
    (tmp_path / "table.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    found = read_jobs(tmp_path / "table.csv", DEPLOYMENTS, 3600, expect_all=True)
    return [(job.deployment.name, job.start, job.duration) for job in found]


@pytest.mark.parametrize(
    "content",
    [
        "deployment,start,duration\nnorth/A1,90.5,\nBahía,0,30min\n",
        "\ufeffOpcode;Depth;Start time;Duration (s)\r\nnorth\\a1.mp4;12;90,5;\r\n;;;\r\n Bahía ;8;0;1800\r\n",
        "Trip 4\n\nstart\tdeployment\tduration\n00:01:30.5\tnorth/A1\n# calm\n0:00\tBahi\u0301a\t30:00",
    ],
)
def test_tables_as_people_save_them_read_alike(tmp_path, content):
    assert jobs(tmp_path, content) == [("north/A1", 90.5, 3600), ("Bahía", 0, 1800)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("deployment,start\nnorth/A2,0\nBahía,0", "no row for the deployment 'north/A1'. Closest match: 'north/A2'"),
        ("deployment,start\nnorth/A1,\nBahía,0", "line 2: start must be a time"),
        ("deployment,start\nnorth/A1,1,5\nBahía,0", "line 2 has more cells"),
        ("deployment;start\nnorth/A1;1.200\nBahía;0", "thousands or decimals"),
        ("deployment,start\nnorth/A1,1\nBahía,0\nnorth/A1,2", "line 4 differs from an earlier row"),
        ("deployment,start,duration (min)\nnorth/A1,0,60\nBahía,0,60", "one column called just 'duration'"),
        ("video,begin\nnorth/A1,0", "needs a row of headings with deployment, start"),
        ("deployment,start\nBahía,0".encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_an_unclear_table_is_a_message(tmp_path, content, message):
    with pytest.raises(UwdetError, match=message):
        jobs(tmp_path, content)


def test_every_class_needs_its_taxon_and_case_twins_keep_their_own(tmp_path):
    table = tmp_path / "taxa.csv"
    table.write_text("Class,Family,Genus,Species\nCod,Gadidae,Gadus,Gadus morhua\ncod,Gadidae,NA,\nBottle,,,\n")
    taxa = taxa_of_classes(read_taxa(table), ["Cod", "cod", "bottle"])
    assert (taxa["Cod"], taxa["cod"], taxa["bottle"]) == (
        ("Gadidae", "Gadus", "morhua"),
        ("Gadidae", "Unknown", "spp"),
        None,
    )
    with pytest.raises(UwdetError, match="no row for the class 'bottles'"):
        taxa_of_classes(taxa, ["bottles"])
