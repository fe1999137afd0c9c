- id: leakcheck
  name: leakcheck
  description: Find data leaks in scripts, notebooks, SQL and pipeline specs, without running them
  entry: leakcheck check
  language: python
  language_version: python3.15
  files: \.(py|ipynb|qmd|Rmd|md|sql|ya?ml)$
  require_serial: true

- id: leakcheck-audit
  name: leakcheck audit
  description: Audit the data when a spec, a data file or its DVC pointer changes
  entry: leakcheck staged
  language: python
  language_version: python3.15
  # Any file can be data, since an unknown suffix is read as delimited text. The specs decide.
  files: ""
  require_serial: true
