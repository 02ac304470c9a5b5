"""Replacing several files in a folder at one instant, while the folder and its other files stay.

Each name first becomes a link through `current`, which points at the old files. One rename points it at the new ones,
and each link is then replaced by the file behind it. Wherever this stops, the names lead to all old files or all new.
"""

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

_WORK = ".export.partial"
_LAST = "config.json"  # nothing loads a folder without it


class Swap:
    """One replacement of files in `folder`: `begin`, write in `new`, `commit`, and whatever happened, `end`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.work = folder / _WORK
        self.new = self.work / "new"
        self._old = self.work / "old"
        self._current = self.work / "current"
        self._is_copying = False

    def begin(self) -> Path:
        """Finish what a killed run left, and return the empty folder for the new files."""
        self.end()
        self.new.mkdir(parents=True)
        return self.new

    def commit(self, old_names: Collection[str]) -> None:
        """Put the new files in the place of those in `old_names`. A replaced file keeps its mode."""
        new_names = files_in(self.new)
        for name in set(new_names).intersection(old_names):
            shutil.copymode(self.folder / name, self.new / name)
        for inner in filter(Path.is_dir, self.new.iterdir()):
            (self.folder / inner.name).mkdir(exist_ok=True)
        if self._link_old_files(old_names):
            for name in sorted({*old_names, *new_names}):
                self._link(self.folder / name, self._current / name)
            self._link(self._current, self.new)
        else:
            self._copy_in(old_names, new_names)

    def end(self) -> None:
        """Make each link the file that it leads to, and remove what was only there for the swap."""
        if self._is_copying:  # it stopped halfway, so `new` holds the only complete model
            return
        for link in filter(self._leads_to_current, [*self.folder.glob("*"), *self.folder.glob("*/*")]):
            if link.exists():
                link.resolve().replace(link)
            else:
                self._remove(link)
        shutil.rmtree(self.work, ignore_errors=True)

    def _link_old_files(self, names: Collection[str]) -> bool:
        """False on a file system without links, such as FAT or a mounted cloud drive."""
        try:
            for name in names:
                (self._old / name).parent.mkdir(parents=True, exist_ok=True)
                os.link((self.folder / name).resolve(), self._old / name)
            self._current.symlink_to(self._old.name, target_is_directory=True)
        except OSError:
            return False
        return True

    def _link(self, path: Path, target: Path) -> None:
        link = self.work / "link"
        link.symlink_to(os.path.relpath(target, path.parent), target_is_directory=target.is_dir())
        link.replace(path)

    def _leads_to_current(self, path: Path) -> bool:
        is_inside_work = path.parent == self.work
        return not is_inside_work and path.is_symlink() and _WORK in path.readlink().parts

    def _copy_in(self, old_names: Collection[str], new_names: Collection[str]) -> None:
        """Without links, `folder` holds no model for a moment, but never a mixture, and `new` stays complete."""
        self._is_copying = True
        for name in sorted(old_names, key=lambda name: name != _LAST):
            self._remove(self.folder / name)
        for name in sorted(new_names, key=lambda name: name == _LAST):
            (self.folder / name).parent.mkdir(exist_ok=True)
            shutil.copy(self.new / name, self.folder / name)
        self._is_copying = False

    def _remove(self, path: Path) -> None:
        path.unlink()
        if path.parent != self.folder:
            with suppress(OSError):  # other files are still in it
                path.parent.rmdir()


def files_in(folder: Path) -> list[str]:
    """The paths of all the files under `folder`, relative to it."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
