"""Finds a folder's names among the links of its page."""

from html.parser import HTMLParser
from urllib.parse import unquote_to_bytes, urljoin, urlsplit

from torchdali._runtime.strings import decode_name
from torchdali._storage.stores.resource import Listing


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.targets += [value for name, value in attrs if (tag, name) == ("a", "href") and value]


def _steps(path: str) -> list[str]:
    steps = path.encode(errors="surrogateescape").split(b"/")
    return [decode_name(unquote_to_bytes(step)) for step in steps]


def listing_in(page: str, url: str) -> Listing:
    """Links that lead out of the folder at ``url``, or only sort its page, are passed over."""
    links, base = _Links(), urlsplit(url)
    links.feed(page)
    base = base._replace(path=base.path.rstrip("/") + "/", query="", fragment="")
    folder = _steps(base.path)[:-1]
    files: set[str] = set()
    folders: set[str] = set()
    for target in links.targets:
        try:
            link = urlsplit(urljoin(base.geturl(), target))
        except ValueError:
            continue
        steps = _steps(link.path)
        if link.hostname == base.hostname and steps[: len(folder)] == folder:
            name, *below = steps[len(folder) :] or [""]
            if name not in ("", ".", "..") and "/" not in name and "\0" not in name:
                (folders if below else files).add(name)
    return [*files - folders], [*folders]
