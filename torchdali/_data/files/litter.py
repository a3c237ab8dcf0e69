"""What operating systems and tools leave among people's data."""

_FILES = {
    *(".DS_Store", ".localized", "Icon\r", ".directory", ".nomedia"),
    *("Thumbs.db", "thumbs.db", "ehthumbs.db", "Desktop.ini", "desktop.ini"),
    *(".gitkeep", ".gitignore", ".gitattributes"),
}
_FILE_PREFIXES = "._", ".trashed-", ".~lock."
_FOLDERS = {
    *("__macosx", ".appledouble", ".ipynb_checkpoints", "__pycache__", ".git", "lost+found"),
    *("$recycle.bin", "system volume information", "@eadir", "#recycle", ".thumbnails"),
}
_DOCUMENT_ENDINGS = (
    *(".txt", ".md", ".rst", ".pdf", ".html", ".log", ".py", ".ipynb", ".sh", ".md5", ".cache"),
    *(".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".xml", ".xmp", ".yaml", ".yml", ".toml", ".ini"),
    *(".zip", ".tar", ".tgz", ".tar.gz", "readme", "license", "licence"),
)


def is_litter_file(name: str) -> bool:
    return name in _FILES or name.startswith(_FILE_PREFIXES)


def without_litter(files: list[str]) -> list[str]:
    # Most folders have none, which shows without a loop in Python.
    if "/." not in "/" + "/".join(files) and _FILES.isdisjoint(files):
        return files
    return [name for name in files if not is_litter_file(name)]


def is_litter_folder(name: str) -> bool:
    return name.lower() in _FOLDERS


def is_document(name: str) -> bool:
    """Whether it is named like the notes, labels and archives that come with a data set."""
    return name.lower().endswith(_DOCUMENT_ENDINGS)
