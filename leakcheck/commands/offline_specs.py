"""The part of a spec that can be audited without a network connection."""

from pathlib import Path

from msgspec.structs import replace

from leakcheck.findings import SKIPPED_SOURCE_RULE, Skipped
from leakcheck.spec.databases import is_remote
from leakcheck.spec.model import Spec


def remove_remote_inputs(spec: Spec) -> tuple[Spec | None, list[Skipped]]:
    """Return `spec` without the inputs that need a connection, or None if `data` is one, and a skip for each."""

    def build_skip(subject: str) -> Skipped:
        reason = (
            f"{subject} of {spec.origin.locate_key().path} was not checked, since it needs a network connection; "
            "add --connect to the hook's `args`, or run `leakcheck audit`"
        )
        return Skipped(reason, SKIPPED_SOURCE_RULE)

    if any(key_path[0] == "data" and is_remote(location) for key_path, location in spec.iter_data_locations()):
        return None, [build_skip("the data")]
    remote_names = [name for name, settings in spec.sources.items() if any(map(is_remote, settings.path))]
    skips = [build_skip(f"the source {name!r}") for name in remote_names]
    spec = replace(spec, sources=spec.sources | {name: replace(spec.sources[name], path=()) for name in remote_names})
    if spec.text_model and not (spec.origin.directory / Path(spec.text_model).expanduser()).is_dir():
        return replace(spec, text_model=None), [*skips, build_skip("the search for paraphrases with the `text_model`")]
    return spec, skips
