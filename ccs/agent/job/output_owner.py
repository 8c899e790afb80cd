"""Keeps a job from destroying another run's output.

An output file has the label of its submit in an extended attribute. A job that finds another's file
under its own name renames that to NAME.LABEL, where the earlier job is still found. The new job
keeps the plain name, since that is what its receipt has said and what scripts will read.

Some file systems, such as NFS before 4.2, have no extended attributes. There the label is the
target of a link in a hidden directory beside the file. The link's name is the file's inode number.

The caller must have the user's rights, and may hang.
"""

import contextlib
import errno
import fcntl
import itertools
import os
import re
import stat
from typing import NamedTuple

_ATTRIBUTE = "user.ccs.submit"
UNKNOWN = b"old"


class Owner(NamedTuple):
    """The submit that a job's output files belong to."""

    label: bytes
    presumed: bytes = UNKNOWN
    """The label presumed for a file that has none."""
    emptied: frozenset[bytes] = frozenset()
    """The files that the user has named anew, to have them overwritten."""


def own_file(path: bytes, label: bytes) -> bytes:
    """Return the path at which a submit's output is now."""
    aside = b"%s.%s" % (_resolved(path), label)
    return aside if label and os.path.lexists(aside) else path


def label_of(file: int) -> bytes | None:
    try:
        label = os.getxattr(file, _ATTRIBUTE)
    except OSError:
        try:
            link, found = _label_link(file), os.fstat(file)
            if not found.st_size and os.lstat(link).st_mtime_ns < found.st_mtime_ns:
                return None  # The link is of a deleted file that had this inode.
            label = os.readlink(link)
        except OSError:
            return None
    return label if re.fullmatch(rb"[\w-]{1,64}", label) else UNKNOWN  # It becomes a file name.


def _label_link(file: int) -> bytes:
    directory, found = os.path.dirname(os.readlink(b"/proc/self/fd/%d" % file)), os.fstat(file)
    return b"%s/.ccs-labels-%d/%d" % (directory, found.st_uid, found.st_ino)


def claim(file: int, path: bytes, owner: Owner) -> bool:
    """Label the open file as ours. False if it was another's, and `path` must be opened again."""
    found = os.fstat(file)
    if not stat.S_ISREG(found.st_mode) or (label := label_of(file)) == owner.label:
        return True
    if path in owner.emptied:
        return _set_label(file, owner.label)
    if label is None and (not found.st_size or owner.presumed == owner.label):
        return _set_label(file, owner.label, os.XATTR_CREATE)
    try:
        _set_aside(file, _resolved(path), label or owner.presumed)
    except FileNotFoundError:
        pass  # Another job has just done it.
    except OSError:
        return _set_label(file, owner.label)  # Adding to the file destroys nothing either.
    return False


def _set_label(file: int, label: bytes, flags: int = 0) -> bool:
    """Label the file. Return False if another job labelled it first."""
    try:
        os.setxattr(file, _ATTRIBUTE, label, flags)
    except OSError as error:
        if error.errno == errno.ENOTSUP:
            with contextlib.suppress(OSError):
                os.makedirs(os.path.dirname(link := _label_link(file)), exist_ok=True)
                os.symlink(label, draft := b"%s.%s" % (link, os.urandom(4).hex().encode()))
                os.replace(draft, link)
        return not isinstance(error, FileExistsError)
    return True


def _set_aside(file: int, path: bytes, label: bytes) -> None:
    # Without the lock, one element of an array could rename the new file that another has made.
    with contextlib.suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_EX)
    try:
        if os.path.samestat(os.fstat(file), os.stat(path)):
            first = b"%s.%s" % (path, label)
            names = itertools.chain([first], (b"%s.%d" % (first, n) for n in itertools.count(2)))
            os.rename(path, next(name for name in names if not os.path.lexists(name)))
    finally:
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_UN)


def _resolved(path: bytes) -> bytes:
    return os.path.realpath(path) if os.path.islink(path) else path
