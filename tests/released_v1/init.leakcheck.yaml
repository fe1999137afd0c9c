# The experiment that `leakcheck audit` checks. Paths are relative to this file.
# Each line marked GUESS was guessed from the files. Correct it, or delete the mark if it is right.

data:
  train: train.csv  # GUESS: from the name
  test: test.csv  # GUESS: from the name

# The outcome that the model predicts.
target: readmitted

# What must never be on both sides of a split, such as a patient.
group: patient_id  # GUESS: from its name, and 290 values in 506 rows

# What names a row. It is not a feature.
id: visit_id  # GUESS: nearly every row has its own value

# When each prediction is made.
time: seen_at  # GUESS: the only date

# When each outcome becomes known.
# outcome_time: COLUMN

# For a feature, the column that says when it was recorded.
# feature_times: {FEATURE: COLUMN}

# What the model is for: new-groups, later-period, both or independent-rows. By default, `group`
# means new groups and `time` a later period.
# predicts: both

# For each of your models, the column that holds its predictions.
# predictions: {MODEL: COLUMN}

# Columns that the model never sees.
# not_features: [COLUMN]

# The scripts and notebooks that train and score the model. They are read, never run.
# code: train.py

# What the files cannot say about themselves.
# read: {date_format: "%d/%m/%Y"}

# Where each audit writes its HTML report.
# report: leakcheck.html
