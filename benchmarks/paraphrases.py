"""Plants rephrased test items in training text, and counts the test items that an audit flags.

    python benchmarks/paraphrases.py DECONTAMINATOR GSM8K MMLU OUTPUT_DIRECTORY [SET...]

DECONTAMINATOR and GSM8K are clones of github.com/lm-sys/llm-decontaminator and github.com/openai/grade-school-math.
MMLU holds the test files of that benchmark, named SUBJECT_test.csv.
OUTPUT_DIRECTORY receives the tables and the embedding cache.
"""

import json
import re
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd

from leakcheck.cli.main import main

SPEC = "data: {train: train.parquet, test: test.parquet}\ntext_model: sentence-transformers/all-MiniLM-L6-v2\n"
# The subjects for which the repository has both the questions and their rephrasings.
PAIRED_SUBJECTS = ("sociology", "abstract_algebra", "high_school_us_history")
# Every eighth of the other subjects, in alphabetical order.
OTHER_SUBJECTS = (
    "anatomy",
    "college_medicine",
    "global_facts",
    "high_school_mathematics",
    "international_law",
    "moral_disputes",
    "professional_psychology",
)
DEVELOPMENT_SETS = ("gsm8k", "humaneval", *PAIRED_SUBJECTS, "high_school_us_history:last_line", *OTHER_SUBJECTS)
# Every eighth again, from the third. The method was not developed on these.
EVALUATION_SETS = (
    "business_ethics",
    "computer_security",
    "high_school_chemistry",
    "high_school_physics",
    "logical_fallacies",
    "nutrition",
    "security_studies",
)
# The unrelated training texts of each set but GSM8K, which has its own.
BACKGROUND_SIZE = 2000
GSM8K_PLANTED_COUNT = 300


def read_texts(path: Path, key: str = "text") -> list[str]:
    return [json.loads(line)[key] or "" for line in path.read_text().rstrip("\n").split("\n")]


def remove_answers(texts: list[str]) -> list[str]:
    return [text.removeprefix("Question: ").partition("\nAnswer:")[0].strip() for text in texts]


def read_rephrased_mmlu(data: Path) -> pd.DataFrame:
    """Return the subject, the rephrased question and the set of options of each prompt."""
    prompts = pd.Series(read_texts(data / "rephrase/mmlu_english_question_only.jsonl"))
    frame = prompts.str.extract(
        r"(?s)about +(?P<subject>.*?)\.\n\n(?P<question>.*?)\nA\. (?P<options>.*)\nAnswer"
    ).dropna()
    options = [frozenset(map(str.strip, re.split(r"\n[B-D]\. ", text))) for text in frame.options]
    return frame.assign(subject=frame.subject.str.replace(" ", "_"), options=options)


def sample_background(texts: pd.Series) -> pd.Series:
    return texts.iloc[np.random.default_rng(0).choice(len(texts), BACKGROUND_SIZE, replace=False)]


def load_set(name: str, data: Path, gsm8k: Path, mmlu: Path) -> tuple[list[str], list[str], list[str]]:
    """Return the test items, the rephrasing of each or an empty string, and the unrelated training texts."""
    if name == "gsm8k":
        test, train = (read_texts(gsm8k / f"{split}.jsonl", "question") for split in ("test", "train"))
        return test, remove_answers(read_texts(data / "rephrase/rephrase_gsm8k.jsonl")), train
    if name == "humaneval":
        background = sample_background(pd.Series(read_texts(data / "train/CodeAlpaca-20k.jsonl"))).tolist()
        return (
            read_texts(data / "test/HumanEval.jsonl"),
            read_texts(data / "rephrase/humaneval_python.jsonl"),
            background,
        )
    subject, _, variant = name.partition(":")
    prompts = read_rephrased_mmlu(data)
    questions = sample_background(prompts.question[~prompts.subject.isin(PAIRED_SUBJECTS)])
    background = questions[prompts.subject != subject].tolist()
    if subject in PAIRED_SUBJECTS:
        # The questions alone, as the repository's own evaluation reads them.
        test = pd.read_csv(data / f"rephrase/{subject}_test.csv", header=None)[0].tolist()
        # A history question follows a long quotation, which its rephrasing omits.
        test = [text.strip().rpartition("\n")[2] for text in test] if variant else test
        path = data / f"rephrase/{subject}_test_rephrase_english_filtered_question.jsonl"
        return test, remove_answers(read_texts(path)), background
    # Some rephrasings are missing, so a question is matched to its own by the options, which were not rephrased.
    table = pd.read_csv(mmlu / f"{subject}_test.csv", header=None, dtype=str, keep_default_na=False)
    table = table[table[0] != "question"]
    options = [frozenset(map(str.strip, row)) for row in table[[1, 2, 3, 4]].to_numpy()]
    rephrased = dict(prompts.loc[prompts.subject == subject, ["options", "question"]].to_numpy().tolist())
    return table[0].tolist(), [rephrased.get(key, "") * (options.count(key) == 1) for key in options], background


def audit_texts(directory: Path, train: list[str], test: list[str]) -> tuple[np.ndarray, str]:
    """Return a mask of the flagged test items, and the findings' severities."""
    pd.DataFrame({"text": train}).to_parquet(directory / "train.parquet")
    pd.DataFrame({"text": test}).to_parquet(directory / "test.parquet")
    (directory / "leakcheck.yaml").write_text(SPEC)
    options = ["--select=duplicate-rows", "--select=linked-records", "--format=json"]
    with redirect_stdout(StringIO()) as output:
        main(["audit", str(directory), *options, f"--rows={directory / 'rows.csv'}"])
    severities = [finding["severity"] for finding in json.loads(output.getvalue())["findings"]]
    return np.isin(np.arange(len(test)) + 1, pd.read_csv(directory / "rows.csv").row), ", ".join(severities) or "none"


def run_benchmark(decontaminator: str, gsm8k: str, mmlu: str, output_directory: str, *names: str) -> None:
    directory = Path(output_directory)
    directory.mkdir(parents=True, exist_ok=True)
    for name in names or (*EVALUATION_SETS, *DEVELOPMENT_SETS):
        test, rephrased, train = load_set(
            name, Path(decontaminator, "data"), Path(gsm8k, "grade_school_math/data"), Path(mmlu)
        )
        candidates = np.flatnonzero([bool(text) for text in rephrased])
        planted_count = GSM8K_PLANTED_COUNT if name == "gsm8k" else len(candidates) // 2
        planted = np.random.default_rng(0).choice(candidates, planted_count, replace=False)
        is_clean_flagged, clean_severities = audit_texts(directory, train, test)
        is_flagged, severities = audit_texts(directory, [*train, *(rephrased[index] for index in planted)], test)
        print(
            f"{name}: found {is_flagged[planted].sum()} of {planted_count}, "
            f"flagged {np.delete(is_flagged, planted).sum()} of {len(test) - planted_count} others ({severities}); "
            f"with none planted, flagged {is_clean_flagged.sum()} ({clean_severities})",
            flush=True,
        )


if __name__ == "__main__":
    run_benchmark(*sys.argv[1:])
