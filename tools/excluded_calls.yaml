# Public calls and parameters that rules/calls/ leaves out on purpose. `*` is a wildcard.
# `.name` is a method of tables, and `name(parameter)` is a parameter. An undescribed call is treated as unknown code.
- reason: Reads or changes settings, or prints versions.
  names: ["*.get_config", "*.set_config", "*.config_context", "*.show_versions", "*.build_info", "*.test",
    "pandas.*_option", pandas.option_context]
- reason: A base class, a mixin or a record, which user code does not apply to data.
  names: ["sklearn.*.Base*", "sklearn.*Mixin", "sklearn.utils.*Tags", sklearn.utils.Bunch, lightgbm.EvalResult,
    lightgbm.Sequence, xgboost.DataIter, xgboost.RabitTracker, statsmodels.api.VCSpec, "statsmodels.*Result",
    "statsmodels.*Results", "*.RollingStore"]
- reason: A helper for the authors of estimators, which validates or formats its input.
  names: ["*.utils.check_*", "*.check_cv", "*.check_increasing", sklearn.utils.all_estimators, sklearn.utils.get_tags,
    sklearn.utils.assert_all_finite, sklearn.utils.deprecated, sklearn.utils.estimator_html_repr, "sklearn.utils.gen_*",
    sklearn.utils.indexable, sklearn.utils.murmurhash3_32, sklearn.utils.safe_mask, "imblearn.exceptions.*",
    imblearn.utils.Substitution, "*.strip4", statsmodels.api.webdoc]
- reason: A callback that logs, saves or schedules, and selects nothing by a score.
  names: ["sklearn.callback.*", lightgbm.register_logger, lightgbm.reset_parameter, "xgboost.callback.Training*",
    "*.LearningRateScheduler", "*.EvaluationMonitor", "*.CallbackContainer"]
- reason: Loads a model that was trained elsewhere. Its methods identify it as a model.
  names: ["*.Booster", lightgbm.CVBooster, "statsmodels.api.load*"]
- reason: Takes no rows.
  names: ["*.ParameterGrid", "*.ParameterSampler", "*.johnson_lindenstrauss_min_dim", "*.ArmaProcess",
    "*.arma_generate_sample"]
- reason: Works on the pixels or patches of an image, which are not the rows of the dataset.
  names: ["sklearn.feature_extraction.image.*", "*_to_graph"]
- reason: The data decides its folds, so they are accepted as declared.
  names: ["*.PredefinedSplit", "*.InstanceHardnessCV"]
- reason: Plots cross-validated scores, and returns none.
  names: ["*.LearningCurveDisplay", "*.ValidationCurveDisplay"]
- reason: A user's function or a generator of batches decides the rows.
  names: [imblearn.FunctionSampler, "*.BalancedBatchGenerator", "*.balanced_batch_generator"]
- reason: A test or a diagnostic of a series, whose result is read and is not a feature.
  names: ["statsmodels.tsa.api.*acf*", "statsmodels.tsa.api.*ccf", "statsmodels.tsa.api.*covf", "statsmodels.tsa.api.*_test",
    "statsmodels.tsa.api.*_select_*", "*.adfuller", "*.bds", "*.block_jackknife", "*.coint", "*.kpss", "*.leybourne",
    "*.q_stat", "*.zivot_andrews", "*.seasonal_mean"]
- reason: A model for inference, which is not scored on held-out rows.
  names: ["*.MANOVA", "*.MI", "*.MICE", "*.MICEData", "*.BayesGaussMI", "*.impute_ros", "*.Factor", "*.SurvfuncRight",
    "*.LocalProjections"]
- reason: Fits each row on earlier rows only.
  names: ["*.RecursiveLS", "*.RollingOLS", "*.RollingWLS", "*.hamilton_filter"]
- reason: Returns its output in attributes that are not tracked.
  names: [statsmodels.api.PCA, "*.x13_arima_analysis", statsmodels.tsa.api.add_lag]
- reason: Configures Polars or pandas, or describes a type, a plan or a frequency.
  names: ["polars.*_extension_type", "polars.*_string_cache", "polars.Credential*", "polars.*dtype*", polars.field,
    polars.struct_with_fields, polars.explain_all, polars.escape_regex, polars.get_index_type, polars.set_random_seed,
    polars.thread_pool_size, polars.delete_iceberg, pandas.infer_freq, pandas.set_eng_float_format,
    pandas.api.indexers.check_array_indexer]
- reason: Generates a range or a constant, and reads no column's values.
  names: ["polars.*_range", "polars.*_ranges", polars.arange, "polars.linear_space*", polars.ones, polars.zeros,
    polars.row_index, polars.from_repr, pandas.interval_range]
- reason: Runs a function or an expression string that is not interpreted.
  names: [pandas.eval, polars.defer, polars.sql_expr, polars.map_groups, polars.element]
- reason: Reorders, nests or collects rows and learns nothing from them, as unknown code is assumed to.
  names: [polars.align_frames, polars.merge_sorted, polars.arg_sort_by, polars.implode,
    "polars.collect_all*"]
- reason: A window's bounds, which are taken to end at the current row.
  names: ["*.BaseIndexer", "*.VariableOffsetWindowIndexer"]
- reason: Only selects an engine.
  names: [.online]

- reason: Kept for code that was written for an earlier version.
  names: ["*KFold(shuffle)", "*KFold(random_state)", xgboost.train(eval_set), ".fillna(method*)"]
- reason: The default, "auto", stops early whenever `fit` receives X_val.
  names: ["*.HistGradientBoosting*(early_stopping)"]
- reason: Has one value for each row or group of the features or of an evaluation set, which are read.
  names: ["*(*weight*)", "*(*base_margin*)", "*(*init_score)", "*(*group)", "*(*qid)", "*(eval_y)", "*(y_val)", "*(Xy)"]
- reason: Gives starting coefficients, which the fit replaces.
  names: ["*(coef_init)", "*(intercept_init)"]
- reason: Defines the objective or the metric, and not the rows that they are computed on.
  names: ["*(obj)", "*(feval)", "*(*metric)", "*(metrics)", "*(maximize)", "*(eval_at)", "*(monitor)"]
- reason: Varies the folds, but not whether they are shuffled, or preprocesses within each fold.
  names: ["*.cv(nfold)", "*.cv(stratified)", "*.cv(seed)", "*.cv(fpreproc)"]
- reason: Controls names, column types, logging, copying or the form of the result.
  names: ["*(*_names)", "*(feature_name)", "*(categorical_feature)", "*(verbose*)", "*(show_stdv)", "*(as_pandas)",
    "*(evals_result)", "*(return_cvbooster)", "*(keep_training_booster)", "*(check_input)", "*(copy_X)"]
