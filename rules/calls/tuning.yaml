# Optuna, Hyperopt and scikit-optimize.
- does: study
  names: [create_study]
- does: search
  names: [OptunaSearchCV, BayesSearchCV]
- does: minimise
  names: [fmin, gp_minimize, forest_minimize]
