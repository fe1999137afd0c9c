# imbalanced-learn.
- does: pipeline
  names: [Pipeline, make_pipeline]
- does: resampling
  names: [SMOTE, ADASYN, RandomOverSampler, imblearn.over_sampling.*, imblearn.combine.*]
- does: undersampling
  names: [RandomUnderSampler, make_imbalance, imblearn.under_sampling.*]
- does: nothing
  names: [make_index_balanced_accuracy]
- does: metric
  names: [imblearn.metrics.*]
- does: bundled
  names: [fetch_datasets]
- does: model
  names: ["*Classifier"]
