# PySpark ML and pyspark.sql.functions. The methods of a DataFrame are in methods.yaml.
- does: preprocessing
  names: [IDF, StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler, Imputer, PCA, QuantileDiscretizer,
    CountVectorizer, Word2Vec, VarianceThresholdSelector]
- does: supervised-step
  names: [ChiSqSelector, UnivariateFeatureSelector, TargetEncoder]
- does: vocabulary
  names: [StringIndexer, OneHotEncoder, OneHotEncoderEstimator, VectorIndexer, RFormula]
- does: row-wise
  names: [VectorAssembler, VectorSlicer, Tokenizer, RegexTokenizer, StopWordsRemover, NGram, HashingTF, FeatureHasher,
    Normalizer, Binarizer, Bucketizer, PolynomialExpansion, Interaction, ElementwiseProduct, DCT, IndexToString]
- does: column
  names: [col]
- does: keep
  names: [lit]
- does: statistic
  names: [mean, avg, median, stddev, percentile_approx]
- does: pipeline
  names: [Pipeline]
- does: search
  names: [CrossValidator, TrainValidationSplit]
- does: model
  names: [LogisticRegression, LinearSVC, NaiveBayes, OneVsRest, ALS, "pyspark.ml.*Classifier", "pyspark.ml.*Regressor",
    "pyspark.ml.*Regression"]
