# See also methods.yaml.
- does: query
  names: [read_database, read_database_uri]
- does: count
  names: [approx_n_unique]
- does: horizontal
  names: [business_day_count, date_diff, from_epoch, time]
- does: duration
  names: [duration]
- does: read
  names: [polars.read_*, polars.scan_*]
- does: table
  names: [DataFrame, LazyFrame, from_pandas, from_numpy, from_arrow, from_dataframe, from_dict, from_dicts,
    from_records, from_torch, json_normalize]
- does: column
  names: [col, all, Series]
- does: stack
  names: [concat]
- does: keep
  names: [lit, from_epoch]
- does: count
  names: [approx_n_unique]
- does: positions
  names: [arg_where]
- does: drop
  names: [polars.selectors.exclude]
- does: selector
  names: [polars.selectors.*, polars.selectors.duration, polars.selectors.date, polars.selectors.datetime,
    polars.selectors.struct, polars.selectors.time, nth]
- does: horizontal
  names: [all_horizontal, any_horizontal, cum_sum_horizontal, coalesce, concat_arr, concat_list, concat_str, struct,
    fold, reduce, cum_fold, cum_reduce, format, date_diff, business_day_count, date, datetime, arctan2]
