"""Recognizes URIs, and removes their credentials. An input that is not a local file is named by a URI."""

import re

from leakcheck.core.patterns import compile_lazily

# A scheme has at least two characters, so that a Windows drive is not one.
_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]{1,31}://"
_URI_START = compile_lazily(_SCHEME)
# Up to a space, a quote or the next URI of a list. A path may contain spaces if a query follows it.
_URI_IN_TEXT = compile_lazily(
    rf"""{_SCHEME}(?:(?:(?!://)[^"'?#]){{0,1024}}\?[\w.-]+=)?(?:(?!,{_SCHEME})[^\s"'])*(?<![,\]}}])"""
)
# `Path` collapses the two slashes of a URI that was given where a local path is expected.
_URI_IN_PATH = compile_lazily(r"(?:^|/)(s3|gc?s|abfss?|postgres(?:ql)?(?:\+\w+)?):/(.*)", re.DOTALL)
# A secret key may contain an unescaped slash. A query starts with `?name=`, since `?` alone is a glob wildcard.
_URI_PARTS = compile_lazily(
    rf"(?P<scheme>{_SCHEME})(?:(?P<user>[^/:@]*)(?::(?P<password>[^/]*|[^@]*))?@)?"
    r"(?P<location>.*?)(?:\?(?P<query>[\w.-]+=.*))?",
    re.DOTALL,
)
AZURE_SCHEMES = ("abfs://", "abfss://")
OBJECT_STORE_SCHEMES = ("s3://", "gs://", "gcs://", *AZURE_SCHEMES)


def is_uri(text: object) -> bool:
    """Return whether `text` is a string that starts with a scheme, such as `s3://`."""
    return isinstance(text, str) and _URI_START.match(text) is not None


def split_uri(uri: str) -> tuple[str, str, str, str, str]:
    """Return the lowercase scheme with its `://`, the user, the password, the host with the path, and the query."""
    match = _URI_PARTS.fullmatch(uri)
    assert match
    scheme, user, password, location, query = match.groups("")
    return scheme.lower(), user, password, location, query


def redact_uri(uri: str) -> str:
    """Return an object's URI without its credentials and query, or only the scheme of any other URI."""
    scheme, user, _, location, _ = split_uri(uri)
    if scheme not in OBJECT_STORE_SCHEMES:
        return f"{scheme}..."
    # In Azure's URIs, the user is the container or the account.
    return f"{scheme}{user}@{location}" if user and scheme in AZURE_SCHEMES else scheme + location


def redact_path(path: str) -> str:
    """Return `path`, or if it was made from a URI, that URI redacted."""
    match = _URI_IN_PATH.search(path) if ":" in path else None
    return redact_uri("://".join(match.groups())) if match else path


def redact_uris(text: str) -> str:
    """Return `text` with `redact_uri` applied to each URI in it."""
    return _URI_IN_TEXT.sub(lambda match: redact_uri(match.group()), text)
