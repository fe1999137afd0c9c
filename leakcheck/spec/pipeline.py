"""The spec's `pipeline`: the steps of an experiment, in order."""

from typing import Literal

from msgspec import Struct

ScoredSplit = Literal["train", "validation", "test"]
# Each step is compared with each evaluation. Real pipelines have about ten steps.
MAX_PIPELINE_STEPS = 200


class PipelineStep(Struct, frozen=True):
    """One step, which either fits (`uses` or `kind`), splits (`split`) or evaluates (`evaluate_on`)."""

    name: str | None = None
    uses: str | None = None
    kind: Literal["preprocessing", "supervised-step", "resampling", "model"] | None = None
    split: Literal["random", "group", "time"] | None = None
    fit_on: tuple[ScoredSplit, ...] = ()
    chosen_on: ScoredSplit | None = None
    evaluate_on: tuple[ScoredSplit, ...] = ()

    def __post_init__(self) -> None:
        if sum(map(bool, (self.uses or self.kind, self.split, self.evaluate_on))) != 1:
            raise ValueError("a pipeline step needs exactly one of `uses` or `kind`, `split`, and `evaluate_on`.")
        if (self.fit_on or self.chosen_on) and not (self.uses or self.kind):
            raise ValueError("`fit_on` and `chosen_on` belong to a step that learns, with `uses` or `kind`.")

    @property
    def label(self) -> str:
        if self.name:
            return self.name
        if self.split:
            return f"{self.split} split"
        if self.evaluate_on:
            return f"evaluate on {' and '.join(self.evaluate_on)}"
        return self.uses.rpartition(".")[2] if self.uses else f"the {self.kind}".replace("-", " ")
