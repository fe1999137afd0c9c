# XGBoost, LightGBM and CatBoost.
- does: model
  names: [catboost.CatBoost]
  takes: [params]
  assume: {use_best_model: 1}
- does: model
  names: [catboost.CatBoostClassifier, catboost.CatBoostRegressor, catboost.CatBoostRanker]
  # With an evaluation set, CatBoost keeps the best iteration on it by default.
  assume: {use_best_model: 1}
- does: model
  names: [LGBMModel, LGBMClassifier, LGBMRegressor, LGBMRanker]
  assume: {stops_on_every_set: 1}
- does: model
  names: [XGBModel, "*Classifier", "*Regressor", "*Ranker"]
- does: dataset
  names: [DMatrix, QuantileDMatrix, ExtMemQuantileDMatrix, Dataset, Pool]
- does: train
  names: [xgboost.train]
  # Versions before 3.0 take `evals` by position.
  takes: [params, X, num_boost_round, eval_set]
- does: train
  names: [lightgbm.train]
  assume: {stops_on_every_set: 1}
  takes: [params, X]
- does: train
  names: [catboost.train]
  takes: [X, params]
  assume: {use_best_model: 1}
- does: cross-validate
  names: [xgboost.cv, lightgbm.cv]
  takes: [params, X]
- does: cross-validate
  names: [catboost.cv]
  takes: [X, params]
  when: {type: [timeseries]}
- does: cross-validate
  names: [catboost.cv]
  takes: [X, params]
  assume: {shuffle: 1}
- does: early-stopping
  names: [early_stopping, early_stop, EarlyStopping]
- does: nothing
  names: [plot_importance, plot_tree, plot_metric, log_evaluation, record_evaluation,
    plot_split_value_histogram, create_tree_digraph, to_graphviz]
