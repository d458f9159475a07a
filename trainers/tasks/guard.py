"""Makes sure that trials are compared on the same data, and that its splits are apart."""

import time
from dataclasses import replace
from functools import partial

from sweeps.trainers.attempt import Attempt, KnownData
from sweeps.trainers.group import Group
from sweeps.trainers.refusal import DataChanged, TaskError
from sweeps.trainers.reports import Fingerprint, Split
from sweeps.trainers.tasks.data import ON_THE_MODULE, Data, Reader
from sweeps.trainers.tasks.fingerprint import difference
from sweeps.trainers.tasks.items import Items
from sweeps.trainers.tasks.overlap import repeats_draws
from sweeps.trainers.user_code import opened_files
from sweeps.trainers.user_code.opened_files import Files

_CAUSES = (
    "a generator or a list that outlives the call, such as one at the top of the file; a generator with no seed; or "
    "draws in the constructor"
)


def check_unchanged(before: Fingerprint, now: Fingerprint) -> None:
    _check_files(before.files, now.files)
    _check_same(before, now)


def checked_data(reader: Reader, attempt: Attempt, group: Group) -> tuple[Data, Fingerprint | None]:
    """The attempt's data, and its fingerprint if that tells the sweep anything new."""
    known, began = attempt.known_data, time.time()
    if known is None:
        return reader.read(attempt.config, attempt.seed), None
    try:
        data, is_new = _read(reader, attempt, known)
    except Exception:
        _check_files(known.files, opened_files.states(list(known.files)), all_of_them=True)  # which may be the cause
        raise
    found = data.fingerprint
    if different := difference(group.first(found).samples, found.samples):
        raise TaskError(f"The ranks get different data: on rank {group.rank}, {different}. Look for {_CAUSES}.")
    unknown = {path: state for path, state in found.files.items() if path not in known.files}
    new_files = opened_files.unwritten_since(began, unknown)
    data.left.remember(replace(found, files=opened_files.unwritten_since(began, found.files)))
    return data, replace(found, files=new_files) if is_new or new_files else None


def _read(reader: Reader, attempt: Attempt, known: KnownData) -> tuple[Data, bool]:
    """Nothing says which settings the data depends on. So data that the sweep has not seen is taken only if the
    settings of its first data still give that, and if it comes out the same twice."""
    config, seen = attempt.config, known.fingerprints
    own = next((one for one in seen if one.options == config.sections["model"]), None)
    # A first reading only serves for comparison, and with another seed it shows what the constructor drew.
    data = reader.read(config, attempt.seed if seen else attempt.seed + 1)
    first = data.fingerprint
    _check_files(known.files, first.files)
    if own:
        _check_same(own, first)
    if own or any(not _difference(one, first) for one in seen):
        return data, False

    overlap = _overlap(reader, attempt, data)
    del data  # which may be large
    if seen:
        _check_same(seen[0], reader.read(config.replacing("model", seen[0].options), attempt.seed).fingerprint)
    data = reader.read(config, attempt.seed)  # last, since `data` may set a global
    samples = data.fingerprint.samples
    if difference({ON_THE_MODULE: first.samples[ON_THE_MODULE]}, samples):  # it may hold a timing, say
        del samples[ON_THE_MODULE]
    if different := difference(first.samples, samples):
        raise TaskError(
            f"`data` gives other data each time, so trials could not be compared: in a second reading, {different}. "
            f"Look for {_CAUSES}. Make the generator inside `data`, from a seed, or draw from torch's own."
        )
    if overlap:  # only now, since data that differs at each call overlaps too
        raise TaskError(overlap)
    return data, True


def _overlap(reader: Reader, attempt: Attempt, data: Data) -> str | None:
    """The splits of `data()` are taken as they are given."""
    pairs: list[tuple[Split, Split]] = [("train", "val"), ("train", "test")]
    if data.drew.get("test") != data.drew.get("train"):  # with one draw for all, one held-out part may serve twice
        pairs.append(("val", "test"))
    for first, split in (pair for pair in pairs if data.by_split and pair[1] in data.splits):
        redrawn = partial(_redrawn, reader, attempt, split) if split in data.drew else None
        one_draw = data.drew.get(split) == data.drew.get(first)
        if repeats_draws(data.splits[first], data.splits[split], redrawn, one_draw, may_be_equal=first == "val"):
            return (
                f'data("{split}") overlaps data("{first}"), so its score would be too good. Each call starts from '
                "the same seed, and separate draws then give the same numbers. Write data() with no argument: draw "
                'once, and return {"train": ..., "val": ..., "test": ...}.'
            )
    return None


def _redrawn(reader: Reader, attempt: Attempt, split: Split) -> Items:
    return reader.read(attempt.config, attempt.seed, reseeded=split).splits[split]


def _difference(before: Fingerprint, now: Fingerprint) -> str | None:
    """What `data` leaves may depend on the module's first weights, and so on its seed."""
    unsure = () if before.seed == now.seed else (ON_THE_MODULE,)
    return difference(before.samples, {name: sample for name, sample in now.samples.items() if name not in unsure})


def _check_same(before: Fingerprint, now: Fingerprint) -> None:
    if different := _difference(before, now):
        raise DataChanged(
            f"With the same settings, {different}. If no source of it was changed, look for draws with no seed at the "
            "top of the file, or for the order of a set in a Python that was started without PYTHONHASHSEED=0."
        )


def _check_files(before: Files, now: Files, all_of_them: bool = False) -> None:
    for path, state in before.items():
        different = state.difference(now[path]) if path in now else "is gone" if all_of_them else None
        if different:
            raise DataChanged(f"{path} {different}.")
