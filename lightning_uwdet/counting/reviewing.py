"""The `review` verb."""

from pathlib import Path

from msgspec.structs import replace
from tqdm import tqdm

from lightning_uwdet.core.errors import UwdetError, existing_path
from lightning_uwdet.core.outputs import numbered_folder, output_folder
from lightning_uwdet.counting import store
from lightning_uwdet.counting.deployment_outputs import write_deployment
from lightning_uwdet.counting.outputs import Counts, write_outputs
from lightning_uwdet.counting.pictures import read_verdicts
from lightning_uwdet.counting.store import Record
from lightning_uwdet.counting.user_tables import read_taxa, taxa_of_classes


def review(
    counts: str | Path,
    output: str | Path | None = None,
    *,
    source: str | Path | None = None,
    taxa: str | Path | None = None,
) -> Counts:
    """Recompute a count, without the model, after pictures in its `review` folder were deleted or moved.

    Args:
        counts: The folder that `count` wrote. Its own results stay as they are.
        output: A new or empty folder. By default `reviewed-N` inside `counts`.
        source: Where the videos are now, if they have moved. New evidence frames come from them.
        taxa: A table of taxa in place of the count's, as a new class needs.
    """
    folder = existing_path(counts, "counts")
    index = store.read_index(folder) if folder.is_dir() else None
    if index is None:
        raise UwdetError(f"{str(folder)!r} is not a folder that `count` wrote: it has no {store.INDEX}.")
    pictures = folder / store.REVIEW
    if output is not None and Path(output).expanduser().resolve().is_relative_to(pictures.resolve()):
        raise UwdetError(f"output must lie outside {str(pictures)!r}, where every folder is read as a class.")
    if source is not None:
        videos = existing_path(source, "source")
        index = replace(index, video_folder=str(videos if videos.is_dir() else videos.parent))
    with store.locked(folder):
        records = [_finished_record(folder, name, place) for name, place in index.folders.items()]
        tracks = {record.stamp: record.tracks for record in records}
        verdicts = read_verdicts(pictures, index.rules.class_names, tracks, index.folders.values())
        listed = index.rules.taxa if taxa is None else read_taxa(taxa)
        listed = listed and taxa_of_classes(listed, verdicts.class_names)
        index = replace(index, rules=replace(index.rules, class_names=verdicts.class_names, taxa=listed))
        target = numbered_folder(folder, "reviewed") if output is None else output_folder(output, "review")
        results = [
            write_deployment(folder, target, index, record, verdicts.kept[record.stamp])
            for record in tqdm(records, unit="deployment", leave=False, disable=None)
        ]
        reviewed = Counts(target, tuple(results))
        write_outputs(reviewed, index, reviewed=True)
    return reviewed


def _finished_record(folder: Path, name: str, place: str) -> Record:
    record = store.read_record(folder, place)
    if record is None:
        raise UwdetError(f"the count of {name!r} is not finished. Run the same `count` again; it keeps your review.")
    if record.tracks and not (folder / store.REVIEW / place).is_dir():
        raise UwdetError(
            f"{folder / store.REVIEW / place} is gone. Put it back; or, if all its {record.tracks} tracks are to be "
            "deleted, leave an empty folder of that name."
        )
    return record
