"""Datasets in Pascal VOC's XML format."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import fromstring

from lightning_uwdet.core.errors import closest_match
from lightning_uwdet.core.images import is_image
from lightning_uwdet.formats.findings import Findings, Flaw
from lightning_uwdet.formats.layout import (
    ALL,
    SPLIT_OF_WORD,
    ImageIndex,
    name_key,
    portable,
    read_class_list,
    split_of_folder,
)
from lightning_uwdet.formats.listing import (
    Entry,
    LabelError,
    Listing,
    Row,
    parse_flag,
    parse_number,
    parse_size,
    read_bounded,
    read_list,
)


@dataclass
class _Classes:
    """Class ids: those of a class list, or else in the order in which names are met."""

    listed_in: Path | None = None
    ids: dict[str, int] = field(default_factory=dict)

    def id_of(self, name: str) -> int:
        if not name:
            raise LabelError("the object has no name.")
        if self.listed_in and name not in self.ids:
            raise LabelError(f"class {name!r} is not in {self.listed_in.name}.{closest_match(name, self.ids)}")
        return self.ids.setdefault(name, len(self.ids))


def read_voc(root: Path, images: Sequence[Path], files: Sequence[Path], findings: Findings) -> Listing:
    """Read the XML files among `files`, which with `images` are the content of the folder `root`.

    Classes are ordered as in `classes.txt`, or else alphabetically.
    """
    sources = [file for file in files if file.suffix.lower() == ".xml"]
    listed = read_class_list([root, sources[0].parent])
    classes = _Classes(listed[1], {name: index for index, name in enumerate(listed[0])}) if listed else _Classes()
    index = ImageIndex(root, images)
    entries = [entry for source in sources if (entry := _read_file(source, root, index, classes, findings))]
    class_names = tuple(classes.ids if listed else sorted(classes.ids, key=lambda name: (name.casefold(), name)))
    new_ids = [class_names.index(name) for name in classes.ids]
    for entry in entries:
        entry.rows = [(*row[:4], new_ids[row[4]], *row[5:]) for row in entry.rows]

    # Labelling tools write no file for an image without objects.
    labelled = {entry.image for entry in entries}
    folders = {image.parent for image in labelled}
    for file in images:
        if file not in labelled and (file.parent in folders or split_of_folder(file.parent, root) != ALL):
            entries.append(Entry(file))

    image_sets = _image_sets(files)
    splits: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_list = [split for split, stems in image_sets.items() if name_key(entry.image.stem) in stems]
        for split in by_list or [split_of_folder(entry.image.parent, root)]:
            splits[split].append(entry)
    return Listing("voc", class_names, splits)


def _read_file(source: Path, root: Path, index: ImageIndex, classes: _Classes, findings: Findings) -> Entry | None:
    split, image = split_of_folder(source.parent, root), None
    try:
        # The file's own name is the better guide: renaming a pair leaves <filename> behind.
        image = index.find(source.stem, source.parent, split)
        annotation = _parse(source)
        if annotation.tag != "annotation":
            if image is None:
                return None  # some other XML file
            raise LabelError(f"this is not a Pascal VOC file: it begins with <{annotation.tag}>, not <annotation>.")
        image = image or index.find(_text(annotation, "filename"), source.parent, split)
        size = parse_size(_text(annotation, "size/width"), _text(annotation, "size/height"))
    except LabelError as error:
        findings.fault(str(error), source)
        return Entry(image, source, faulty=True) if image else None
    if image is None:
        findings.flaw(Flaw.LABEL_WITHOUT_IMAGE, source)
        return None
    entry = Entry(image, source, stated_size=size)
    for number, element in enumerate(annotation.iter("object"), 1):
        try:
            entry.rows.append(_row(element, classes, number))
        except LabelError as error:
            findings.fault(str(error), source, f"object {number}")
            entry.faulty = True
    return entry


def _parse(source: Path) -> Element:
    try:
        annotation: Element = fromstring(read_bounded(source).lstrip())
    except (ParseError, ValueError, LookupError) as error:  # ValueError: entities, which are never expanded
        raise LabelError(f"the file cannot be read as XML: {error}.") from error
    for element in annotation.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return annotation


def _row(element: Element, classes: _Classes, number: int) -> Row:
    corners = {tag: _text(element, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax")}
    if missing := [tag for tag, text in corners.items() if not text]:
        raise LabelError(f"<bndbox> lacks {', '.join(missing)}.")
    left, top, right, bottom = map(parse_number, corners.values())
    ignored = parse_flag(_text(element, "difficult"))
    return left, top, right, bottom, classes.id_of(_text(element, "name")), ignored, number


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _image_sets(files: Sequence[Path]) -> dict[str, set[str]]:
    """Return the stems that `ImageSets/Main` lists for each split."""
    lists = {
        file.stem.lower(): file
        for file in files
        if file.suffix == ".txt" and file.parent.name.lower() in ("main", "imagesets")
    }
    chosen = {SPLIT_OF_WORD[word]: file for word, file in lists.items() if word in SPLIT_OF_WORD}
    if "trainval" in lists and not chosen.keys() & {"train", "val"}:
        chosen["train"] = lists["trainval"]
    written = {split: [Path(portable(line)) for line in read_list(file).values()] for split, file in chosen.items()}
    return {
        split: {name_key(path.stem if is_image(path) else path.name) for path in paths}
        for split, paths in written.items()
    }
