import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score

FEATURES = ["age", "height_cm", "weight_kg", "days_in_hospital", "medications", "haemoglobin", "creatinine"]

train = pd.read_csv("data/train.csv")
test = pd.read_csv("data/test.csv")

both = pd.concat([train, test])
X = SimpleImputer().fit_transform(both[FEATURES])
X_train, X_test = X[: len(train)], X[len(train) :]

model = RandomForestClassifier(300, random_state=0).fit(X_train, train["readmitted"])
print("AUC", roc_auc_score(test["readmitted"], model.predict_proba(X_test)[:, 1]))
