# See also methods.yaml.
- does: query
  names: [read_sql, read_sql_query, read_gbq]
- does: some-columns
  names: [wide_to_long, lreshape, from_dummies]
- does: read
  names: [pandas.read_*]
- does: table
  names: [DataFrame, from_dict, from_records, json_normalize]
- does: column
  names: [Series, col]
- does: stack
  names: [concat]
- does: join
  names: [merge_asof, merge_ordered]
- does: forward-window
  names: [FixedForwardWindowIndexer]
- does: period
  names: [Grouper]
  when: {freq: [given]}
- does: keep
  names: [get_dummies, to_numeric, Categorical, Index, array, from_dummies]
- does: duration
  names: [Timedelta, DateOffset, to_timedelta, Day]
- does: dates
  names: [to_datetime, DatetimeIndex]
- does: cross-table
  names: [crosstab]
- does: nothing
  names: [set_option, date_range, bdate_range, period_range, timedelta_range, Timestamp, Grouper, pandas.plotting.*]
