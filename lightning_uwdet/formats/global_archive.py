"""GlobalArchive's tables of MaxN by taxon."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from lightning_uwdet.formats.tables import write_csv


class Taxon(NamedTuple):
    """A family, a genus and an epithet."""

    family: str
    genus: str
    species: str

    @classmethod
    def parse(cls, family: str, genus: str, species: str) -> Self:
        """Spell a taxon as GlobalArchive does, with the epithet alone, and `spp` where there is none.

        >>> Taxon.parse("Sparidae", "", "Pagrus auratus"), Taxon.parse("Labridae", "", "")[1:]
        (Taxon(family='Sparidae', genus='Pagrus', species='auratus'), ('Unknown', 'spp'))
        """
        first, _, rest = species.partition(" ")
        if rest and (
            first[0].isupper() if not genus else first.casefold() in (genus.casefold(), f"{genus[0].lower()}.")
        ):
            genus, species = genus or first, rest
        return cls(family or "Unknown", genus or "Unknown", "spp" if species in ("", "spp.") else species)


def archive_files(folder: Path, campaign: str) -> tuple[Path, Path]:
    """Return the paths of the counts and of the metadata. Readers take the campaign from these names."""
    return folder / f"{campaign}_count.csv", folder / f"{campaign}_metadata.csv"


def write_global_archive(
    folder: Path,
    campaign: str,
    taxa: Sequence[Taxon],
    counted: Mapping[str, Iterable[int | None]],
    failed: Mapping[str, str | None],
) -> None:
    """Write the counts, and the metadata without which a failed deployment would read as an absence.

    Args:
        folder: One that holds no other campaign.
        campaign: Its id, which must be fit for a file's name.
        taxa: Those that were looked for.
        counted: Each successful deployment's MaxN for each of the taxa.
        failed: Why each other deployment has no counts.
    """
    folder.mkdir(exist_ok=True)
    counts, metadata = archive_files(folder, campaign)
    outcomes = {**dict.fromkeys(counted, ("Yes", None)), **{name: ("No", cause) for name, cause in failed.items()}}
    write_csv(
        metadata,
        ("campaignid", "opcode", "successful_count", "comment"),
        ((campaign, name, *outcomes[name]) for name in sorted(outcomes)),
    )
    write_csv(
        counts,
        ("campaignid", "opcode", *Taxon._fields, "count"),
        ((campaign, name, *taxon, n) for name, max_n in counted.items() for taxon, n in zip(taxa, max_n, strict=True)),
    )
