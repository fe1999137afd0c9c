"""Paraphrases with a real model, which is downloaded on first use."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest

PARAPHRASES = {
    "How do I get a red wine stain out of a carpet?": "What removes spilled red wine from a rug?",
    "Why does the moon change its shape during the month?": "What causes the phases of the moon?",
    "My laptop will not turn on after it was charged.": "The notebook computer stays off even with a full battery.",
    "Which vaccines does a puppy need in its first year?": "What shots should a young dog get before it turns one?",
    "How long should an egg boil for a soft yolk?": "What is the cooking time of soft-boiled eggs?",
    "What led to the collapse of the Roman Empire?": "Explain the reasons why ancient Rome fell.",
}
SUBJECTS = ("The farmer", "A violinist", "Our landlord", "The senator", "A nurse", "My uncle", "The pilot", "A student")
ACTIONS = ("painted", "sold", "lost", "repaired", "photographed", "borrowed", "hid", "measured")
OBJECTS = ("a wooden boat", "the blue tent", "an old map", "two bicycles", "the iron gate", "a silk scarf", "a drum")
LOCATIONS = ("in Lisbon", "last winter", "near the harbor", "during the storm", "at the festival", "before dawn")


@pytest.mark.skipif(
    not find_spec("sentence_transformers"), reason='needs the `semantic` extra: pip install ".[semantic]"'
)
def test_real_model_finds_rephrased_questions(rng):
    sentences = [" ".join(rng.choice(words) for words in (SUBJECTS, ACTIONS, OBJECTS, LOCATIONS)) for _ in range(60)]
    # The last document is longer than the model's window.
    train = [*PARAPHRASES.values(), *sentences[:50], " ".join(rng.choice(" ".join(sentences).split(), 400))]
    pd.DataFrame({"prompt": train}).to_csv("train.csv", index=False)
    pd.DataFrame({"prompt": [*PARAPHRASES, *sentences[50:52]]}).to_csv("test.csv", index=False)
    Path("leakcheck.yaml").write_text(
        "data: {train: train.csv, test: test.csv}\ntext_model: sentence-transformers/all-MiniLM-L6-v2\n"
    )
    # A subprocess shows everything that the model's libraries print.
    command = [sys.executable, "-m", "leakcheck", "audit", "--select", "linked-records", "--rows", "rows.csv"]
    process = subprocess.run([*command, "--fail-on", "warning"], capture_output=True, text=True, check=False)
    assert (process.returncode, process.stderr) == (1, "")
    rows = pd.read_csv("rows.csv").query("kind == 'paraphrase' and row == other_row")
    assert sorted(rows.row) == list(range(1, len(PARAPHRASES) + 1))
