# scikit-learn. An unqualified name matches in any module, including removed ones such as cross_validation.
- does: split
  names: [train_test_split]
- does: shuffled-folds
  names: [KFold, StratifiedKFold]
  # The positions of versions before 1.0.
  takes: [n_splits, shuffle, random_state]
  when: {shuffle: ["true"]}
- does: folds
  names: [KFold, StratifiedKFold, LeaveOneOut, LeavePOut]
- does: shuffled-folds
  names: [ShuffleSplit, StratifiedShuffleSplit, RepeatedKFold, RepeatedStratifiedKFold]
- does: group-folds
  names: [GroupKFold, StratifiedGroupKFold, GroupShuffleSplit, LeaveOneGroupOut, LeavePGroupsOut, LabelKFold,
    LabelShuffleSplit, LeaveOneLabelOut]
- does: time-folds
  names: [TimeSeriesSplit]
- does: cross-validate
  names: [cross_val_score, cross_validate, permutation_test_score, learning_curve, validation_curve]
- does: cross-predict
  names: [cross_val_predict]
- does: search
  names: [GridSearchCV, RandomizedSearchCV, HalvingGridSearchCV, HalvingRandomSearchCV]
- does: pipeline
  names: [Pipeline, make_pipeline]
- does: column-pipeline
  names: [ColumnTransformer, make_column_transformer, FeatureUnion, make_union]
- does: clone
  names: [clone]
- does: frozen
  names: [FrozenEstimator]
- does: write
  names: [dump]
- does: load
  names: [load]

- does: preprocessing
  names: [OneHotEncoder, OrdinalEncoder]
  when: {min_frequency: [given], max_categories: [given]}
- does: row-wise
  names: [OneHotEncoder, OrdinalEncoder, MultiLabelBinarizer]
  when: {categories: [given], classes: [given]}
  unless: {categories: [auto]}
- does: vocabulary
  names: [OneHotEncoder, OrdinalEncoder, LabelEncoder, LabelBinarizer, MultiLabelBinarizer, DictVectorizer]
- does: row-wise
  names: [SimpleImputer]
  when: {strategy: [constant]}
- does: row-wise
  names: [CountVectorizer, TfidfVectorizer]
  when: {vocabulary: [given]}
  unless: {use_idf: ["true"]}
- does: row-wise
  names: [TfidfTransformer]
  when: {use_idf: ["false"]}
- does: row-wise
  names: [SplineTransformer]
  when: {knots: [given]}
  unless: {knots: [uniform, quantile]}
- does: row-wise
  names: [StandardScaler, RobustScaler]
  when: {with_mean: ["false"], with_centering: ["false"]}
  unless: {with_std: ["true"], with_scaling: ["true"]}
- does: row-wise
  names: [SelectKBest, SelectPercentile]
  when: {k: [all], percentile: ["100"]}
- does: preprocessing
  names: [RBFSampler]
  when: {gamma: [scale]}
- does: preprocessing
  names: [KNNImputer, IterativeImputer]
  assume: {mixes_columns: 1}
- does: keep
  names: [scale, minmax_scale, maxabs_scale, robust_scale]
  when: {axis: ["1"]}
- does: preprocessing
  names: [VarianceThreshold]
  when: {threshold: [given]}
  unless: {threshold: ["0", "0.0"]}
- does: vocabulary  # It only drops constant columns.
  names: [VarianceThreshold]
- does: preprocessing
  names: [normalize]
  when: {axis: ["0"]}
- does: preprocessing
  names: [StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler, QuantileTransformer, PowerTransformer,
    KBinsDiscretizer, SplineTransformer, KernelCenterer, scale, minmax_scale, maxabs_scale, robust_scale,
    quantile_transform, power_transform, SimpleImputer, Imputer, KNeighborsTransformer, RadiusNeighborsTransformer,
    CountVectorizer, TfidfVectorizer, TfidfTransformer, PCA, RandomizedPCA, KernelPCA,
    IncrementalPCA, SparsePCA, TruncatedSVD, NMF, FastICA, FactorAnalysis, LatentDirichletAllocation, TSNE,
    Isomap, Nystroem, BernoulliRBM, FeatureAgglomeration, RandomTreesEmbedding, sklearn.decomposition.*,
    sklearn.manifold.*]
- does: supervised-step
  names: [SelectKBest, SelectPercentile, SelectFpr, SelectFdr, SelectFwe, GenericUnivariateSelect, RFE, RFECV,
    SelectFromModel, SequentialFeatureSelector, TargetEncoder, NeighborhoodComponentsAnalysis]
- does: supervised-step
  names: [PLSSVD]
  assume: {transforms_target: 1}
- does: importance
  names: [chi2, f_oneway, f_classif, f_regression, r_regression, mutual_info_classif, mutual_info_regression]
- does: importance
  names: [permutation_importance]
  takes: [estimator, X, y]
- does: row-wise
  names: [Normalizer, Binarizer, PolynomialFeatures, FunctionTransformer, HashingVectorizer, FeatureHasher,
    MissingIndicator, RBFSampler, AdditiveChi2Sampler, SkewedChi2Sampler, PolynomialCountSketch,
    GaussianRandomProjection, SparseRandomProjection, SparseCoder]
- does: keep
  names: [normalize, binarize, label_binarize, check_array, add_dummy_feature, as_float_array, column_or_1d,
    safe_sqr, sparse_encode, strip_accents_ascii, strip_accents_unicode, strip_tags]
# Distances and kernels have the rows of their first argument.
- does: keep
  names: [cosine_similarity, "sklearn.metrics.*_kernel", "sklearn.metrics.*_distances", pairwise_kernels,
    pairwise_distances_argmin]
- does: undersampling
  names: [resample]
  when: {replace: ["false"]}
- does: resampling
  names: [resample]
- does: shuffle
  names: [shuffle]

- does: preprocessing
  names: [spectral_clustering, isotonic_regression]
- does: clusters
  names: [IsolationForest, LocalOutlierFactor, OneClassSVM, SGDOneClassSVM, NearestNeighbors, KernelDensity, KMeans,
    MiniBatchKMeans, BisectingKMeans, DBSCAN, HDBSCAN, OPTICS, AffinityPropagation, AgglomerativeClustering, Birch,
    MeanShift, SpectralClustering, SpectralBiclustering, SpectralCoclustering, EllipticEnvelope, EmpiricalCovariance,
    GraphicalLasso, GraphicalLassoCV, LedoitWolf, MinCovDet, OAS, ShrunkCovariance, sklearn.mixture.*]
- does: statistic
  names: [sklearn.cluster.*, sklearn.covariance.*]
- does: importance
  names: [enet_path, lars_path, lars_path_gram, lasso_path, orthogonal_mp, orthogonal_mp_gram, ridge_regression]
- does: scorer
  names: [make_scorer, get_scorer, check_scoring]
- does: nothing
  names: [silhouette_score, silhouette_samples, davies_bouldin_score, calinski_harabasz_score, consensus_score,
    trustworthiness, plot_tree, export_graphviz, export_text, compute_class_weight, compute_sample_weight,
    make_column_selector, get_scorer_names, DistanceMetric, BallTree, KDTree, kneighbors_graph,
    radius_neighbors_graph, sort_graph_by_row_values, l1_min_c, sklearn.inspection.*, sklearn.metrics.pairwise*]
- does: curve
  names: [roc_curve, precision_recall_curve, det_curve, metric_at_thresholds, confusion_matrix_at_thresholds]
- does: keep
  names: [auc]
- does: metric
  names: [calibration_curve, accuracy_score, roc_auc_score, f1_score, r2_score, mean_squared_error,
    mean_absolute_error, classification_report, confusion_matrix, sklearn.metrics.*,
    sklearn.calibration.CalibrationDisplay*]
- does: simulate
  names: [sklearn.datasets.make_*]
- does: load
  names: [load_files, load_svmlight_file, load_svmlight_files]
- does: bundled
  names: [sklearn.datasets.*]
- does: model
  names: [FixedThresholdClassifier]
  assume: {is_fixed_wrapper: 1}
- does: model
  names: [PLSRegression, PLSCanonical, CCA]
  assume: {transforms_target: 1}
- does: model
  names: [HistGradientBoostingClassifier, HistGradientBoostingRegressor]
  # The default, "auto", stops early whenever `fit` receives X_val.
  assume: {early_stopping: 1}
- does: model
  names: ["*Classifier", "*Regressor", "*Regression", "*SVC", "*SVR", "*NB", Ridge, Lasso, ElasticNet,
    sklearn.linear_model.*, sklearn.ensemble.*, sklearn.svm.*, sklearn.neighbors.*, sklearn.calibration.*,
    sklearn.discriminant_analysis.*, sklearn.kernel_ridge.*,
    sklearn.semi_supervised.*, sklearn.multioutput.*, sklearn.lda.*, TunedThresholdClassifierCV]
