# Will a patient be readmitted within 30 days of discharge? The data is synthetic.
data:
  train: data/train.csv
  test: data/test.csv
  deploy: data/deploy.csv
target: readmitted
predicts: both # new patients, in a later period
id: stay_id
group: patient_id
time: discharged_at
outcome_time: outcome_at
feature_times: {creatinine: creatinine_at}
known_in_advance: [age, days_in_hospital, creatinine]
gap: 30 days
code: train.py
