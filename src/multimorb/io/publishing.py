"""Moving staged results into an output directory, as a transaction.

A new directory appears by one rename. An existing directory is never replaced, so it keeps its
mode, owner, group and ACLs, and may be a mount point or have a read-only parent. Its files are
exchanged instead. During the exchange the staging directory has the name `JOURNAL`, which excludes
other processes, marks the output as incomplete, and has what a rollback needs. `RECORD` is removed
first and added last, so it is present only beside a complete result.
"""

import errno
import os
import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from multimorb.io.output_manifest import (
    JOURNAL_FILE,
    MANIFEST_FILE,
    RECORD_FILE,
    find_unchanged_files,
    list_files,
)
from multimorb.io.permissions import copy_restrictions
from multimorb.io.staging import acquire_lock, read_original_name

#: Subdirectories of a staging directory, for the new results and for those that they replace.
NEW = "new"
PREVIOUS = "previous"
#: Without file locks, a journal that still exists after this many seconds is taken as abandoned.
_JOURNAL_TIMEOUT = 5.0
_PUBLICATION_ORDER = {MANIFEST_FILE: -1, "report.html": 1, RECORD_FILE: 2}


def publish_directory(staging: Path, target: Path, find_previous: Callable[[], set[str]]) -> None:
    """Move the results in `staging / NEW` to `target`.

    `find_previous` is called with exclusive access to `target`. It returns the files to delete, or
    raises an exception to leave `target` unchanged.
    """
    if not target.exists() and _rename_if_absent(staging / NEW, target):
        return
    journal = target / JOURNAL_FILE
    try:
        while not _rename_if_absent(staging, journal):
            recover_directory(target)
        _exchange_files(journal, target, find_previous())
    finally:
        if not staging.exists() and read_original_name(journal) == staging.name:
            _close_journal(journal, target, staging)


def recover_directory(target: Path) -> None:
    """Wait for any publication to `target`, and roll it back if its process was killed."""
    journal = target / JOURNAL_FILE
    name = read_original_name(journal)
    if name is None:
        # The repeated checks exclude a publication that starts or ends between the calls.
        if os.path.lexists(journal) and read_original_name(journal) is None and journal.exists():
            raise FileExistsError(errno.EEXIST, f"{JOURNAL_FILE} in it is not a multimorb journal")
        return
    staging = target / Path(name).name
    with acquire_lock(journal, blocking=True) as is_locked:
        if not is_locked and journal.exists():
            time.sleep(_JOURNAL_TIMEOUT)
        if read_original_name(journal) != name:
            return
        _close_journal(journal, target, staging)
    shutil.rmtree(staging, ignore_errors=True)


def _exchange_files(journal: Path, target: Path, previous_names: set[str]) -> None:
    new_names = list_files(journal / NEW)
    for name in previous_names.intersection(new_names):
        copy_restrictions(target / name, journal / NEW / name)
    _move_files(reversed(_sort_for_publication(previous_names)), target, journal / PREVIOUS)
    _move_files(_sort_for_publication(new_names), journal / NEW, target)


def _close_journal(journal: Path, target: Path, staging: Path) -> None:
    """Roll back the exchange unless it is complete, and rename `journal` to `staging`."""
    previous_names = list_files(journal / PREVIOUS) if (journal / PREVIOUS).exists() else []
    if (journal / NEW / RECORD_FILE).exists():
        if not (journal / NEW / MANIFEST_FILE).exists() and (target / MANIFEST_FILE).exists():
            moved_names = set(list_files(target)) - set(list_files(journal / NEW))
            moved_names = find_unchanged_files(target, moved_names, target / MANIFEST_FILE)
            _move_files([*moved_names, MANIFEST_FILE], target, journal / NEW)
        _move_files(_sort_for_publication(previous_names), journal / PREVIOUS, target)
    else:
        _delete_emptied_directories(target, previous_names)
    journal.rename(staging)


def _sort_for_publication(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (_PUBLICATION_ORDER.get(name, 0), name))


def _move_files(names: Iterable[str], source: Path, destination: Path) -> None:
    """Move the files in `names` from `source` to `destination`, without overwriting any."""
    for name in names:
        if os.path.lexists(destination / name):
            raise FileExistsError(errno.EEXIST, f"{destination / name} already exists")
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).rename(destination / name)


def _delete_emptied_directories(target: Path, deleted_names: list[str]) -> None:
    directories = {parent for name in deleted_names for parent in Path(name).parents[:-1]}
    for directory in sorted(directories, reverse=True):
        with suppress(OSError):
            (target / directory).rmdir()


def _rename_if_absent(source: Path, destination: Path) -> bool:
    """Rename the directory `source`, or return False if `destination` is a non-empty directory."""
    try:
        source.rename(destination)
    except OSError as error:
        if error.errno in (errno.EEXIST, errno.ENOTEMPTY):
            return False
        raise
    return True
