import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import StandardScaler

table = pd.read_csv("train.csv")
X = StandardScaler().fit_transform(table[["age", "weight"]])
print(cross_val_score(LogisticRegression(), X, table["readmitted"]).mean())
