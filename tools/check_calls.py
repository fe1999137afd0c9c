"""Compares rules/calls/ and rules/signatures/ with the installed libraries. Exits with 1 if they differ."""

import argparse
import sys

from description_checks import iter_description_problems
from signature_files import generate_signature_files, iter_signature_differences

from leakcheck.flow.signatures import SIGNATURES_DIRECTORY


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update", action="store_true", help="regenerate rules/signatures/ first")
    if parser.parse_args().update:
        for stem, text in generate_signature_files().items():
            (SIGNATURES_DIRECTORY / f"{stem}.txt").write_text(text)
    problems = [*iter_signature_differences(), *iter_description_problems()]
    print("\n".join(problems) or "The descriptions match the installed libraries.")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
