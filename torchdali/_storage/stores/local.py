"""Files of this machine."""

import errno
import os
import stat

from torchdali._storage.files import Status, status_of
from torchdali._storage.stores.resource import Bytes, Listing, Piece, Resource, Room, Version
from torchdali._storage.system.descriptors import open_to_read, read_at


def version_of(status: Status) -> Version:
    """Its ``detail`` is the whole status."""
    return Version(size=status[0], modified=status[1], detail=status)


class LocalFile(Resource):
    def version(self) -> Version:
        if stat.S_ISDIR((found := os.stat(self.name)).st_mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), self.name)
        return version_of(status_of(self.name, found))

    def read(self, start: int, end: int | None) -> Piece:
        with open_to_read(self.name) as file:
            if end is None:
                file.seek(start)
                data = file.read()
            else:
                data = read_at(file.fileno(), end - start, start)
            # A write changes the file's times before its bytes, so this has to come last.
            return Piece(data, version_of(status_of(file.fileno())))

    def read_into(self, start: int, end: int, room: Room) -> tuple[Bytes, Version]:
        with open_to_read(self.name) as file:
            file.seek(start)
            count = file.readinto(data := room(end - start))
            return data[:count], version_of(status_of(file.fileno()))

    def listing(self) -> Listing:
        """A broken link counts as a file."""
        files: list[str] = []
        folders: list[str] = []
        with os.scandir(self.name) as entries:
            for entry in entries:
                (folders if entry.is_dir() else files).append(entry.name)
        return files, folders
