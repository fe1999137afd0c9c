"""A short description of each spec key, for the comments that `init` writes and for the JSON Schema."""

KEY_DESCRIPTIONS = {
    "data": "The files, objects or database tables: `train`, `validation`, `test` and `deploy`, or one `table`.",
    "target": "The column that the model predicts.",
    "group": "The entity whose rows must all be in one split, such as a patient.",
    "id": "The column that identifies a row. It is not a feature.",
    "time": "When each prediction is made.",
    "outcome_time": "When each outcome becomes known.",
    "feature_times": "For a feature, the column that says when it was recorded.",
    "sources": "The timestamped tables that features were computed from, each with its `path`, `key` and `time`.",
    "horizon": "How far ahead the model predicts, such as P7D. Features may use the target up to `time` minus this.",
    "known_in_advance": "Features that you know to be available when the prediction is made.",
    "predicts": (
        "What the model is for: new-groups, later-period, both or independent-rows. "
        "By default, `group` means new groups and `time` a later period."
    ),
    "gap": "The minimum time between the end of training and the held-out period, such as P30D or 30 days.",
    "predictions": "For each of your models, the column that holds its predictions.",
    "not_features": "Columns that the model never sees.",
    "backtests": "The time windows to divide one table into.",
    "code": "The scripts, notebooks and SQL that build and score the model. They are read, never run.",
    "pipeline": "The steps of the experiment, in order. A step before the split learns from every row.",
    "calls": "What your own functions do to data, where leakcheck cannot read them.",
    "text_model": "A sentence-transformers model, by hub name or directory, with which to find paraphrases.",
    "read": "Options for reading the files, where they cannot be detected.",
    "rules": "For a rule, its severity, or a mapping of `severity` and its thresholds.",
    "accept": "Findings that someone has reviewed. They do not affect the exit status.",
    "false_alarm_rate": "The probability that clean data raises any warning.",
    "report": "Where each audit writes its HTML report.",
}
