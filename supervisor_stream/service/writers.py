"""Whether any program has a file open for writing. No one means tells that everywhere, so three are used.

A read lease is exact, but Linux gives one only to the file's owner. inotify serves any reader, but knows only
what was done on this machine since the watch began. /proc shows the open files of our own user's processes.
"""

import contextlib
import ctypes
import glob
import os
import signal
import struct
import sys
import weakref
from collections.abc import Iterator
from pathlib import Path

if sys.platform == "linux":
    import fcntl

# From inotify(7).
_MODIFY, _CLOSE_WRITE, _MOVED_FROM, _MOVED_TO, _CREATE, _OVERFLOW = 0x2, 0x8, 0x40, 0x80, 0x100, 0x4000
_EVENT = struct.Struct("iIII")
# These refuse a lease whenever the server has not delegated the file, writer or none.
_REMOTE = ("nfs", "cifs", "smb")


class Writers:
    """Call `watch` often, so that no event is missed."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._writing: bool | None = None
        """By the events so far."""
        self._place = ""
        self._file_watch = self._directory_watch = self._events = -1
        self._unclosed: set[bytes] = set()
        """The directory's other files that are being written, since one may be renamed to ours."""
        self._moving_unclosed = False
        if sys.platform == "linux":
            self._libc = ctypes.CDLL(None)
            self._events = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._events >= 0:
            weakref.finalize(self, os.close, self._events)

    def watch(self) -> None:
        """Take in what has happened, and follow the path to wherever it now leads."""
        if self._events < 0:
            return
        for watch, mask, name in self._read_events():
            self._note(watch, mask, name)
        if (place := os.path.realpath(self._path)) != self._place:
            self._place, self._writing = place, None
            self._unclosed.clear()
        # A file that is mounted on its own tells its directory nothing, and a new file is not watched yet.
        self._file_watch = self._move_watch(self._file_watch, place, _MODIFY | _CLOSE_WRITE)
        mask = _MODIFY | _CLOSE_WRITE | _MOVED_FROM | _MOVED_TO | _CREATE
        self._directory_watch = self._move_watch(self._directory_watch, os.path.dirname(place), mask)

    def any(self) -> bool | None:
        """None if it cannot be told."""
        if (exact := _refuses_lease(self._path)) is not None:
            return exact
        self.watch()
        return True if self._writing or _open_in_proc(self._path) else self._writing

    def forget(self) -> None:
        """The file is finished. That says nothing of its next change, which may be made on another machine."""
        self._writing = self._writing or None

    def _note(self, watch: int, mask: int, name: bytes) -> None:
        if mask & _OVERFLOW:
            self._writing = None
            self._unclosed.clear()
        elif watch == self._file_watch or (watch, name) == (self._directory_watch, self._name):
            if mask & _MOVED_TO:
                self._writing = self._moving_unclosed
            elif mask & (_MODIFY | _CLOSE_WRITE):
                self._writing = bool(mask & _MODIFY)
            elif mask & _CREATE:
                self._writing = None
        elif mask & _MODIFY:
            self._unclosed.add(name)
        else:
            self._moving_unclosed = bool(mask & _MOVED_FROM) and name in self._unclosed
            self._unclosed.discard(name)

    @property
    def _name(self) -> bytes:
        return os.fsencode(os.path.basename(self._place))

    def _move_watch(self, old: int, path: str, mask: int) -> int:
        new: int = self._libc.inotify_add_watch(self._events, os.fsencode(path), mask)
        if old not in (new, -1):
            self._libc.inotify_rm_watch(self._events, old)
        return new

    def _read_events(self) -> Iterator[tuple[int, int, bytes]]:
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self._events, 65_536):
                at = 0
                while at < len(data):
                    watch, mask, _, length = _EVENT.unpack_from(data, at)
                    at += _EVENT.size + length
                    yield watch, mask, data[at - length : at].rstrip(b"\0")


def _refuses_lease(path: str) -> bool | None:
    if sys.platform != "linux":
        return None
    try:
        with open(path, "rb") as file:
            # A writer that comes in the instant before the close sends us a signal. The default, SIGIO, would be fatal.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return None if _is_remote(path) else True
    except OSError:
        return None
    return False


def _is_remote(path: str) -> bool:
    with contextlib.suppress(OSError):
        device = os.stat(path).st_dev
        for mount in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
            if mount.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                return mount.partition(" - ")[2].startswith(_REMOTE)
    return False


def _open_in_proc(path: str) -> bool:
    place = os.path.realpath(path)
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            # The link's own permissions are the mode in which the file was opened.
            if os.readlink(link) == place and os.lstat(link).st_mode & 0o200:
                return True
    return False
