# The methods of tables and arrays in pandas, NumPy, Polars and PyTorch. The receiver is the first argument.
# A function of those libraries with no description of its own uses that of the method with the same name.
- does: array
  names: [.values, .A, .to_numpy, .as_matrix, .numpy]
- does: list
  names: [.to_list, .tolist]
- does: list
  names: [.to_dict]
  takes: [X, orient]
  when: {orient: [records]}
- does: period
  names: [.floor, .ceil]
  takes: [X, freq]
  when: {freq: [given]}
- does: period
  names: [.to_period, .normalize, .truncate, .strftime, .date, .month_start, .month_end, .offset_by]
- does: keep
  names: [.copy, .clone, .astype, .cast, .to_pandas, .to_frame, .to_series, .to_dict, .toarray, .todense, .tocsr,
    .ravel, .flatten, .squeeze, .unsqueeze, .detach, .cpu, .cuda, .to, .float, .long, .item, .reset_index, .abs,
    .round, .log, .log1p, .log2, .log10, .exp, .expm1, .sin, .cos, .tanh, .sign, .floor, .ceil, .square, .cbrt,
    .sigmoid, .convert_dtypes, .infer_objects, .lazy, .collect, .tz_localize, .tz_convert, .to_dummies,
    .rename_axis, .batch, .prefetch, .cache, .resolve, .absolute, .as_posix, .isinf, .isfinite, .explode, .codes,
    .double, .int, .type, .permute, .contiguous, .view_as, .softmax, .log_softmax, .expand, .broadcast_to, .rechunk,
    .set_sorted, .with_row_index, .to_torch, .to_timestamp, .droplevel, .upsample, .neg, .not_, .tan, .arctan,
    .arcsinh, .to_physical]
- does: new-axis
  names: [.unstack]
- does: reshape
  names: [.reshape, .view]
- does: affix
  names: [.add_prefix, .add_suffix, .prefix, .suffix]
- does: keep
  names: [.persist, .repartition, .coalesce, .withColumnRenamed, .expanduser]
- does: combine
  names: [.withColumn]
- does: array
  names: [.na]
- does: fill
  names: [.fill]
- does: statistic
  names: [.approxQuantile]
- does: stack
  names: [.unionAll, .unionByName]
- does: random-pieces
  names: [.randomSplit]
- does: read
  names: [.csv, .parquet, .orc]
- does: root
  names: [.sqrt]
- does: backward-fill
  names: [.fillna, .fill_null, .reindex, .reindex_like, .asfreq]
  when: {method: [bfill, backfill], strategy: [backward]}
- does: interpolate
  names: [.reindex, .reindex_like]
  when: {method: [nearest]}
- does: some-columns
  names: [.reindex]
  when: {columns: [given]}
- does: keep
  names: [.asfreq, .reindex_like, .asof]
- does: forward-fill
  names: [.fillna, .fill_null]
  when: {method: [ffill, pad], strategy: [forward]}
- does: preprocessing
  names: [.fill_null]
  when: {strategy: [mean, min, max]}
- does: fill
  names: [.fillna, .fill_null, .fill_nan, .nan_to_num]
- does: combine
  names: [.replace, .replace_strict, .clip, .where, .mask, .add, .sub,
    .subtract, .mul, .multiply, .div, .divide, .truediv, .pow, .power, .combine_first, .maximum,
    .minimum, .reindex, .then, .otherwise, .when, .get, .floordiv, .mod, .radd, .rsub, .rmul, .rdiv, .rtruediv,
    .zip_with]
- does: horizontal
  names: [.sum_horizontal, .mean_horizontal, .min_horizontal, .max_horizontal]
- does: update
  names: [.update]
- does: compare
  names: [.eq, .ne, .lt, .le, .gt, .ge, .between, .is_between, .equal, .duplicated]
- does: blanks
  names: [.isna, .isnull, .isnan, .notna, .notnull, .is_null, .is_not_null, .is_nan]
- does: cells
  names: [.str, .dt, .cat, .list, .arr]
- does: each-row
  names: [.iterrows]
- does: each-column
  names: [.items, .iteritems]
- does: array
  names: [.itertuples]
- does: locate
  names: [.loc, .iloc, .ix, .at, .iat]
- does: transpose
  names: [.T, .transpose]
- does: apply
  names: [.apply, .map, .applymap, .progress_apply, .map_elements]
- does: pipe
  names: [.pipe, .map_batches]
- does: write
  names: [.to_csv, .to_parquet, .to_pickle, .to_feather, .to_excel, .to_json, .write_csv, .write_parquet,
    .write_ipc, .write_json, .write_ndjson, .write_excel, .sink_csv, .sink_parquet, .sink_ipc, .sink_ndjson, .to_orc]
- does: parent
  names: [.parent]
- does: path
  names: [.joinpath]
- does: open
  names: [.open]
- does: nothing
  names: [.plot, .hist, .boxplot, .info, .dtype, .ndim, .style, .to_string, .memory_usage, .null_count]

- does: query
  names: [.sql, .execute, .executescript, .exec_driver_sql, .query, .query_and_wait]
- does: fetch
  names: [.df, .pl, .arrow, .to_df, .fetchdf, .fetch_df, .fetchall, .fetch_pandas_all, .to_dataframe, .to_arrow,
    .toPandas, .DataFrame, .PolarsDataFrame]
- does: keep
  names: [.result, .bindparams, .render, .substitute]
- does: view
  names: [.createOrReplaceTempView, .createTempView, .create_view, .to_view, .register]
- does: text
  names: [.read, .read_text]

- does: select
  names: [.select, .select_seq, .get_column]
- does: assign
  names: [.assign, .with_columns, .with_columns_seq, .with_column]
- does: insert
  names: [.insert]
- does: drop
  names: [.drop, .exclude]
- does: pop
  names: [.pop]
- does: rename
  names: [.rename, .alias]
- does: some-columns
  names: [.select_dtypes, .intersection, .union, .melt, .unpivot, .set_axis, ._get_numeric_data]
- does: align
  names: [.align]
- does: join
  names: [.merge, .join, .join_asof, .join_where, .hstack]
- does: names
  names: [.columns, .dtypes, .keys, .feature_names]

- does: clean
  names: [.dropna, .drop_nulls, .drop_nans, .drop_duplicates]
- does: take
  names: [.head, .tail, .filter, .take, .slice, .get_group, .xs, .limit, .gather, .gather_every, .nth,
    .at_time, .between_time]
- does: resampling
  names: [.sample]
  takes: [X, n, frac, replace]
  when: {replace: ["true"], with_replacement: ["true"]}
- does: sample
  names: [.sample]
- does: repeat
  names: [.repeat, .tile, .repeat_interleave]
- does: shuffle
  names: [.shuffle]
- does: sort
  names: [.sort_values, .sort, .argsort, .nlargest, .nsmallest, .top_k, .bottom_k]
- does: reorder
  names: [.sort_index, .reverse]
- does: index
  names: [.set_index]
- does: member
  names: [.isin, .is_in, .in1d]
- does: positions
  names: [.index, .nonzero]
- does: without
  names: [.difference]
- does: distinct
  names: [.unique]
- does: shape
  names: [.shape]
- does: stack
  names: [.append, ._append, .vstack, .extend]

- does: statistic
  names: [.mean, .median, .mode, .sum, .var, .quantile, .percentile, .describe, .corr, .corrwith, .cov, .skew,
    .kurt, .kurtosis, .mad, .ptp, .prod, .average, .nanmean, .nanmedian, .nanvar, .nansum, .nanpercentile,
    .nanquantile, .fmean, .first, .last, .product, .approx_quantile, .std_mean, .var_mean, .aminmax]
- does: ranking
  names: [.value_counts]
- does: count
  names: [.count, .size, .len, .nunique, .n_unique, .any, .all]
- does: spread
  names: [.std, .nanstd, .stdev, .pstdev]
- does: standard-error
  names: [.sem]
- does: extreme
  names: [.max, .min, .amax, .amin, .nanmax, .nanmin, .nan_max, .nan_min]
- does: best-place
  names: [.argmax, .argmin, .idxmax, .idxmin, .nanargmax, .nanargmin, .arg_max, .arg_min]
- does: group
  names: [.groupby, .group_by]
- does: time-group
  names: [.resample, .group_by_dynamic]
- does: over
  names: [.over]
- does: per-group
  names: [.transform]
- does: regroup
  names: [.agg, .aggregate, .pivot_table, .pivot, .ohlc]
- does: preprocessing
  names: [.rank, .qcut, .bin_quantiles, .bin_ranks]
- does: bins
  names: [.cut, .bin_intervals]
- does: vocabulary
  names: [.factorize]

- does: product
  names: [.dot, .matmul, .mm]
- does: dataset
  names: [.create_valid]
  takes: [reference, X, y]
- does: gradients
  names: [.backward]
- does: descent
  names: [.step, .apply_gradients, .assign_sub]

- does: shift
  names: [.shift]
- does: shift
  names: [.roll]
  takes: [X, periods, axis]
- does: change
  names: [.diff, .pct_change]
- does: centred-window
  names: [.rolling, .rolling_mean, .rolling_std, .rolling_var, .rolling_sum, .rolling_min, .rolling_max,
    .rolling_median, .rolling_quantile, .rolling_skew, .rolling_kurtosis, .rolling_rank, .rolling_map]
  when: {center: ["true"]}
- does: window
  names: [.rolling, .expanding, .ewm, .ewm_mean, .ewm_mean_by, .ewm_std, .ewm_var, .ewm_sum, .ewm_sum_by,
    .rolling_mean, .rolling_std, .rolling_var, .rolling_sum, .rolling_min, .rolling_max, .rolling_median,
    .rolling_quantile, .rolling_skew, .rolling_kurtosis, .rolling_rank, .rolling_map, .rolling_corr, .rolling_cov,
    .rolling_mean_by, .rolling_std_by, .rolling_var_by, .rolling_sum_by, .rolling_min_by, .rolling_max_by,
    .rolling_median_by, .rolling_quantile_by, .rolling_rank_by, .cumulative_eval]
- does: window
  names: [.unfold]
  takes: [X, axis, window_shape, step]
- does: running
  names: [.cumsum, .cumprod, .cummax, .cummin, .cumcount, .cum_sum, .cum_prod, .cum_max, .cum_min, .cum_count,
    .nancumsum, .nancumprod, .cumulative_sum, .cumulative_prod]
- does: forward-fill
  names: [.ffill, .pad, .forward_fill]
- does: backward-fill
  names: [.bfill, .backfill, .backward_fill]
- does: forward-fill
  names: [.interpolate]
  when: {method: [ffill, pad]}
- does: interpolate
  names: [.interpolate, .interpolate_by, .nearest]
- does: centred-window
  names: [.peak_max, .peak_min]
