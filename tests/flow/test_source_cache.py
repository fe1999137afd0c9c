"""The cache of parsed files, which scripts share."""

import pytest
from code_samples import LEAKY, write_files

import leakcheck
from leakcheck.flow import documents


@pytest.mark.parametrize(("max_characters", "parse_count"), [(documents.MAX_CACHED_CHARACTERS, 1), (1, 3)])
def test_shared_module_is_parsed_again_only_after_eviction(monkeypatch, max_characters, parse_count):
    external_imports = "".join(f"import external_{index}\n" for index in range(50))
    write_files({"shared.py": LEAKY} | dict.fromkeys(["a.py", "b.py"], f"import shared\n{external_imports}"))
    parsed_names, parse_file = [], documents.parse_file
    monkeypatch.setattr(documents, "parse_file", lambda path: parsed_names.append(path.name) or parse_file(path))
    monkeypatch.setattr(documents, "MAX_CACHED_CHARACTERS", max_characters)
    assert [finding.location.path for finding in leakcheck.check(".").findings] == ["shared.py"]
    assert parsed_names.count("shared.py") == parse_count
