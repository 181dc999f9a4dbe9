"""Whose each image is, decided alike for all tasks.

A table's word comes first, and then the DICOM PatientID. A file with neither joins those that
share its study, its person's name and birth date, or its place among the folders.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet

from fedmore.errors import FedmoreError
from fedmore.system.files import file_digest
from tasks.intake.decoding import reading
from tasks.intake.images.layout import NAME_THE_FOLDERS, patient_in, people_by_path
from tasks.intake.images.sources import Person, Source
from tasks.intake.patients import one_spelling, patient_name

_MANY = 5
"""Scans under one name that are too many to be all that a data set holds."""
_NAME_THEM = f"Export them with an identifier for each person. Or else: {NAME_THE_FOLDERS}"

Link = tuple[str, ...]


def image_patients(
    root: Path,
    sources: Sequence[Source],
    last_resort: Callable[[Source], str],
    stated: Mapping[Path, str] | None = None,
    labels: Collection[str] = (),
) -> dict[Path, str]:
    """`stated` is what a table says, and `last_resort` names a patient whom nothing else does.

    Folders that are called by one of the `labels` name nobody.
    """
    places = _places(root, sources, labels)
    names = _own_names(sources, stated or {}, places)
    if all(names.values()):
        return names
    sources = _with_true_studies(sources, places)
    unnamed = sorted((s for s in sources if not names[s.path]), key=_plainest_first)
    guesses = {source.path: last_resort(source) for source in unnamed}
    names |= _joined(guesses, names, _links(sources, names, guesses, places))
    if len(unnamed) == len(sources) and len(set(names.values())) == 1 and _are_many(unnamed):
        raise FedmoreError(
            f"{unnamed[0].path} and {len(unnamed) - 1:,} other files, of many scans, name no "
            "patient, and nothing shows how many people they are.",
            _NAME_THEM,
        )
    return _spelled_alike(names)


def content_digest(path: Path) -> str:
    with reading(path):
        return file_digest(path)


def _places(root: Path, sources: Sequence[Source], labels: Collection[str]) -> dict[Path, Path]:
    """Each path, without the folders that tell no files apart."""
    parts = {
        s.path: s.path.relative_to(root).parts[:-1] if s.path.is_relative_to(root) else ()
        for s in sources
    }
    shared = set.intersection(*map(set, parts.values())) if parts else set()
    return {
        path: Path(
            *(f for f in folders if f not in shared and f.strip().casefold() not in labels),
            path.name,
        )
        for path, folders in parts.items()
    }


def _own_names(
    sources: Sequence[Source], stated: Mapping[Path, str], places: Mapping[Path, Path]
) -> dict[Path, str]:
    """From the table or the header. Empty where neither gives one."""
    names = {s.path: patient_name(stated.get(s.path, "")) for s in sources}
    others = [source for source in sources if not names[source.path]]
    stand_ins = {"", *_stand_ins(others, places, len(sources))}
    listed = {s.person.identifier: names[s.path] for s in sources if names[s.path]}
    for source in others:
        if (own := source.person.identifier) not in stand_ins:
            names[source.path] = listed.get(own, own)
    return _spelled_alike(names)


def _spelled_alike(names: Mapping[Path, str]) -> dict[Path, str]:
    spelled = one_spelling(names.values())
    return {path: spelled[name] for path, name in names.items()}


def _plainest_first(source: Source) -> tuple[int, Path]:
    return len(source.path.name), source.path


def _joined(
    guesses: Mapping[Path, str], names: Mapping[Path, str], links: Mapping[Path, list[Link]]
) -> dict[Path, str]:
    """Files that are linked take the name of a patient whom they reach, or their first guess."""
    owners = defaultdict(set)
    for path, name in names.items():
        for link in links[path] if name else ():
            owners[link].add(name)
    sets = DisjointSet(guesses)
    for path in guesses:
        # Named patients are never merged: a link that reaches two of them tells nobody apart.
        for link in (link for link in links[path] if len(owners[link]) <= 1):
            sets.add(link)
            sets.merge(path, link)
    chosen: dict[object, str] = {}
    for link in sorted(link for link in owners if len(owners[link]) == 1 and link in sets):
        chosen.setdefault(sets[link], *owners[link])
    return {path: chosen.setdefault(sets[path], guess) for path, guess in guesses.items()}


def _links(
    sources: Sequence[Source],
    names: Mapping[Path, str],
    guesses: Mapping[Path, str],
    places: Mapping[Path, Path],
) -> dict[Path, list[Link]]:
    by_path = people_by_path(
        {places[s.path]: s.person.study or names[s.path] or _series(s) for s in sources}
    )
    spelled = one_spelling([*by_path.values(), *names.values(), *guesses.values()])
    people = {(s.person.name, s.person.birth_date) for s in sources}

    def links(source: Source) -> Iterator[Link]:
        """Numbered, the surest first."""
        person, path = source.person, source.path
        if person.study:
            yield "1 study", person.study
        # One name for everybody is the anonymiser's.
        if person.name and len(people) > 1:
            yield "2 person", person.name, person.birth_date
        for key in filter(None, (by_path.get(places[path]), names[path], guesses.get(path))):
            yield "3 path", spelled[key]

    return {source.path: list(links(source)) for source in sources}


def _series(source: Source) -> str:
    """Slices that state no study are one scan with the others in their folder."""
    return str(source.path.parent) if source.position else ""


def _with_true_studies(sources: Sequence[Source], places: Mapping[Path, Path]) -> list[Source]:
    """An anonymiser may give everybody one study, too."""
    groups = defaultdict(list)
    for source in sources:
        groups[source.person.study].append(source)
    shared = {study for study, group in groups.items() if _are_several(group, places, True)}
    return [
        replace(s, person=replace(s.person, study="")) if s.person.study in shared else s
        for s in sources
    ]


def _are_many(group: Sequence[Source]) -> bool:
    return len({s.person.study or s.person.series for s in group} - {""}) >= _MANY


def _stand_ins(sources: Sequence[Source], places: Mapping[Path, Path], total: int) -> set[str]:
    """The identifiers that several people share."""
    groups = defaultdict(list)
    for source in sources:
        if source.person.identifier:
            groups[source.person.identifier].append(source)
    found = set()
    for identifier, group in groups.items():
        is_only = len(groups) == 1 and len(group) > total / 2
        if _are_several(group, places, is_only):
            found.add(identifier)
        elif is_only and len({_scan_of(source) for source in group}) >= _MANY:
            raise FedmoreError(
                f"{group[0].path} and {len(group) - 1:,} other files, of many studies, all have "
                f"the PatientID {identifier!r:.60}, and nothing shows how many people they are.",
                _NAME_THEM,
            )
    return found


def _scan_of(source: Source) -> str:
    return source.person.study or source.person.series or str(source.path.parent)


def _are_several(group: list[Source], places: Mapping[Path, Path], trust_paths: bool) -> bool:
    """One trait may differ once, by a marriage or a slip, and it is still one person."""

    def distinct(trait: Callable[[Person], str]) -> int:
        return len({trait(source.person) for source in group} - {""})

    counts = distinct(lambda p: p.name), distinct(lambda p: p.birth_date), distinct(lambda p: p.sex)
    if max(counts) > 2 or sum(count > 1 for count in counts) > 1:
        return True
    folders = {patient_in(places[source.path].parent) for source in group} - {""}
    return trust_paths and len(set(one_spelling(folders).values())) > 1
