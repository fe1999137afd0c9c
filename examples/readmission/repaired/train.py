import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

FEATURES = ["age", "height_cm", "weight_kg", "days_in_hospital", "medications", "haemoglobin", "creatinine"]

train = pd.read_csv("data/train.csv")
test = pd.read_csv("data/test.csv")

model = make_pipeline(SimpleImputer(), RandomForestClassifier(300, random_state=0))
model.fit(train[FEATURES], train["readmitted"])
print("AUC", roc_auc_score(test["readmitted"], model.predict_proba(test[FEATURES])[:, 1]))
