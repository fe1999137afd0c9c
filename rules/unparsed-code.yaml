summary: Code that could not be analyzed
why: >-
  No rule can find a leak in code that it cannot parse. A whole file that was not analyzed is an error, whether it
  was named or imported. A notebook cell, a statement, or the remainder of a script that exceeds the step limit is
  a warning. A cell with no assignment, call or import, such as prose, is a note. An unreadable directory is
  a warning.
fix: correct the syntax, or leave the file out of the check
severity: error
examples:
  code:
    setup: |
      import pandas as pd
    bad: |
      rows = pd.read_csv("visits.csv"
    good: |
      rows = pd.read_csv("visits.csv")
