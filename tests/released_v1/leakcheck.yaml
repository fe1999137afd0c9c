data:
  train: train.csv
  test: test.csv
target: readmitted
predicts: both
group: patient_id
id: visit_id
time: seen_at
known_in_advance: [age]
not_features: [remark]
gap: 0 days
predictions: {logistic: risk}
read: {separator: ",", encoding: utf-8, decimal: ".", date_format: "%Y-%m-%d", missing: ["", NA]}
code: train.py
pipeline:
  - split: group
  - split: time
  - uses: sklearn.impute.SimpleImputer
  - {name: classifier, kind: model, fit_on: [train]}
  - evaluate_on: test
calls:
  - {names: [clinic.balance], does: resampling, takes: [X, y, method], when: {method: [smote]}}
rules:
  raw-date-feature: ignore
  small-split: {severity: note, min_train_rows: 50}
accept:
  - {rule: train-after-test, splits: [train, test], reason: Six visits were exported twice.}
false_alarm_rate: 0.01
