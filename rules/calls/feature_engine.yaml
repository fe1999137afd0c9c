# feature-engine, including its class names from before version 1.0.
- does: vocabulary
  names: [OrdinalEncoder, OrdinalCategoricalEncoder]
  takes: [encoding_method]
  when: {encoding_method: [arbitrary]}
- does: preprocessing
  names: [OneHotEncoder, OneHotCategoricalEncoder]
  when: {top_categories: [given]}
- does: vocabulary
  names: [OneHotEncoder, OneHotCategoricalEncoder, StringSimilarityEncoder]
- does: preprocessing
  names: [CategoricalImputer]
  takes: [imputation_method]
  when: {imputation_method: [frequent]}
- does: supervised-step
  names: [OrdinalEncoder, MeanEncoder, WoEEncoder, PRatioEncoder, DecisionTreeEncoder,
    DecisionTreeDiscretiser, DecisionTreeFeatures, ProbeFeatureSelection, MRMR, OrdinalCategoricalEncoder,
    MeanCategoricalEncoder, WoERatioCategoricalEncoder, feature_engine.selection.Select*,
    feature_engine.selection.Recursive*]
- does: lag-features
  names: [LagFeatures, WindowFeatures, ExpandingWindowFeatures]
- does: row-wise
  names: [CyclicalFeatures, LogCpTransformer]
  when: {max_values: [given], C: [given]}
  unless: {C: [auto]}
- does: row-wise
  names: [CategoricalImputer, CategoricalVariableImputer, ArbitraryNumberImputer, AddMissingIndicator,
    DropMissingData, ArbitraryDiscretiser, ArbitraryOutlierCapper, LogTransformer, ReciprocalTransformer,
    PowerTransformer, ArcsinTransformer, MathFeatures, RelativeFeatures, ArcSinhTransformer, GeoDistanceFeatures,
    feature_engine.text.*, feature_engine.datetime.*,
    feature_engine.preprocessing.*]
- does: column-pipeline
  names: [DropFeatures, SklearnTransformerWrapper]
- does: pipeline
  names: [Pipeline, make_pipeline]
- does: preprocessing
  names: [Winsorizer, OutlierTrimmer, BoxCoxTransformer, YeoJohnsonTransformer, MeanNormalizationScaler,
    CyclicalFeatures, LogCpTransformer, DropDuplicateFeatures, DropHighPSIFeatures,
    DropConstantFeatures, DropCorrelatedFeatures, SmartCorrelatedSelection, "*Imputer", "*Discretiser",
    "*Encoder"]
