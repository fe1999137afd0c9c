# Every stay in one table, for out-of-time validation. The data is synthetic.
data:
  table: stays.csv
target: readmitted
predicts: both # new patients, in a later period
id: stay_id
group: patient_id
time: discharged_at
outcome_time: outcome_at
feature_times: {creatinine: creatinine_at}
backtests: {count: 3, validation: P3M, holdout: P3M}
