"""Keeps the secrets of URLs, and control characters, out of everything that we write."""

import contextlib
import hashlib
import re
import warnings
from collections.abc import Callable
from typing import Any, cast

MASK = "***"

# pathlib drops the second slash of a URL.
_LOGIN = re.compile(
    r"""
    \b(?!(?:file|local|memory|zip|tar):) ([a-z][a-z0-9+]{1,15}:// | (?:https?|s?ftp):/(?!/))
    (?: [^/?\#\s]*@
        # A password with a slash or a blank in it, or one that a message has cut short.
      | [^/?\#\s:@\[]*: (?!\d+\b|[\s:]|//|$) (?: .{0,200}?@(?:[^/\s]*@)? | \S* )
    )""",
    re.IGNORECASE | re.VERBOSE,
)
# Only on the web does a question mark start a query. Elsewhere it may belong to a name.
# A blank ends it, unless a further parameter follows within a few words.
_WEB_QUERY = re.compile(
    r"(\bhttps?:/[^?\n]{0,2000})\?(\S+(?:(?: [^\s&?]*){1,8}&[\w.-]+=\S*)*)", re.IGNORECASE
)
_PARAMETER = re.compile(r"([?&#;])([\w.-]{1,40})=([^&\s]+)")
_SIGNING_NAME = re.compile(
    r"^x-(amz|goog|oss)-|sig|token|secret|pass|auth|credential|expir|hmac|policy|session"
    r"|(api|access)[_-]?(key|id)|key-pair|^(pwd?|pin|code|jwt|s[eiprstv]|spr|srt|sk[a-z]{1,3})$",
    re.IGNORECASE,
)
_HARMLESS = re.compile(
    r"(id|index|name|file|filename|page|size|width|height|format|download|raw)=[\w.-]{1,20}",
    re.IGNORECASE,
)
_MASKED = re.compile(r"\*\*\*([0-9a-f]{12})?")
_TAR_MEMBER, _TAR_BLOCK = re.compile(r":(\d{3,18}):"), 512

# C0, C1, the marks that reorder text or end a line, and bytes that were no text.
_CONTROLS = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def _split_off_tail(text: str) -> tuple[str, str]:
    """A query, and what a message or the name of a tar member has put right behind it."""
    members = (m.start() for m in _TAR_MEMBER.finditer(text) if int(m[1]) % _TAR_BLOCK == 0)
    end = next(members, len(text.rstrip(".,:;)]}>'\"")))
    return text[:end], text[end:]


def _digest(value: str) -> str:
    if _MASKED.fullmatch(value):
        return value
    return MASK + hashlib.sha256(value.encode(errors="backslashreplace")).hexdigest()[:12]


def _masked_parameter(parameter: str) -> str:
    """Any value may be a secret. One that may also name the file is told apart by a digest."""
    name, _, value = parameter.partition("=")
    if not parameter or _HARMLESS.fullmatch(parameter):
        return parameter
    if not value.strip("=") or not re.fullmatch(r"[\w.-]{1,40}", name):
        return _digest(parameter)
    return f"{name}={MASK if _SIGNING_NAME.search(name) else _digest(value)}"


def _masked_query(match: re.Match[str]) -> str:
    query, tail = _split_off_tail(match[2])
    return f"{match[1]}?{'&'.join(map(_masked_parameter, query.split('&')))}{tail}"


def _masked_signature(match: re.Match[str]) -> str:
    if not _SIGNING_NAME.search(match[2]):
        return match[0]
    return f"{match[1]}{match[2]}={MASK}{_split_off_tail(match[3])[1]}"


def _masked_login(match: re.Match[str]) -> str:
    login = match[0].removeprefix(match[1])
    # On the web a token may take the user's place. Elsewhere that is an account or a container.
    is_secret = ":" in login or match[1].lower().startswith("http")
    return match[1] + MASK + "@" * login.endswith("@") if is_secret else match[0]


def redact(text: str) -> str:
    """The text with a mask over the logins and query values of the URLs in it."""
    # urllib3 quotes a URL without its start.
    if ":/" not in text and "url: /" not in text:
        return text
    text = _WEB_QUERY.sub(_masked_query, _LOGIN.sub(_masked_login, text))
    return _PARAMETER.sub(_masked_signature, text)


def may_hold_secrets(names: bytes) -> bool:
    """A quick test of many names at once. Searching for one byte is much faster than for two."""
    return (b"?" in names or b"@" in names or b"=" in names) and b":/" in names


def without_login_and_query(name: str) -> str:
    """What stays the same when a URL is signed anew."""
    name = _LOGIN.sub(_masked_login, name).replace(f"/{MASK}@", "/")
    name = _WEB_QUERY.sub(lambda match: match[1] + _split_off_tail(match[2])[1], name)
    return redact(name)


def _escaped(match: re.Match[str]) -> str:
    if "\udc80" <= match[0] <= "\udcff":  # A byte of a name that is not in the locale's encoding.
        return f"\\x{ord(match[0]) & 0xFF:02x}"
    return ascii(match[0])[1:-1]


def safe_line(text: str) -> str:
    """One line without secrets, which cannot steer a terminal."""
    return _CONTROLS.sub(_escaped, redact(text))


def safe_text(text: str) -> str:
    """The same for a message whose line breaks and tabs are meant."""
    return _CONTROLS.sub(lambda m: m[0] if m[0] in "\n\t" else _escaped(m), redact(text))


def warn(message: str, stacklevel: int = 1) -> None:
    """For warnings that name a file, or quote one."""
    warnings.warn(safe_line(message), stacklevel=stacklevel + 1)


def _cleaner_of(error: BaseException) -> Callable[[str], str]:
    """Our own complaints about data are one line, so a line break in one is a file's."""
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    module = "" if trace is None else trace.tb_frame.f_globals.get("__name__", "")
    is_ours = module.startswith("torchdali.") and not isinstance(error, RuntimeError)
    return safe_line if is_ours else safe_text


def _scrub_one(error: BaseException) -> None:
    clean = _cleaner_of(error)

    def cleaned(value: Any) -> Any:
        return clean(value) if isinstance(value, str) else value

    if notes := getattr(error, "__notes__", None):
        vars(error)["__notes__"] = [*map(cleaned, notes)]
    if clean(text := str(error)) == text:
        return
    error.args = tuple(map(cleaned, error.args))
    if isinstance(error, OSError):
        for name in ("strerror", "filename", "filename2"):
            if (value := getattr(error, name)) is not None:
                setattr(error, name, cleaned(value))
    if clean(text := str(error)) == text:
        return
    # It spells its message from objects of its own, as aiohttp's errors do.
    error.args, kind = (text := clean(text),), type(error)
    if str(error) != text:
        members = {"__slots__": (), "__module__": kind.__module__}
        spelling = {"__str__": BaseException.__str__, "__repr__": BaseException.__repr__}
        error.__class__ = type(kind.__name__, (kind,), members | spelling)


def scrub(error: BaseException) -> None:
    """Make an error and all its causes safe to print, in place. They keep their types."""
    waiting: list[BaseException | None] = [error]
    seen: set[int] = set()
    while waiting:
        if (link := waiting.pop()) is not None and id(link) not in seen:
            seen.add(id(link))
            # An odd error of the user's must not hide the failure that is being reported.
            with contextlib.suppress(Exception):
                _scrub_one(link)
            waiting += link.__cause__, link.__context__
            # By name, since before Python 3.11 groups come from the package `exceptiongroup`.
            if any(kind.__name__ == "BaseExceptionGroup" for kind in type(link).__mro__):
                waiting += cast(Any, link).exceptions
