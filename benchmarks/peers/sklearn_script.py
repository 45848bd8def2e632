"""A pandas and scikit-learn script that does the work of a command or job. It runs in the project's environment."""

import sys

import joblib
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

operation, source, destination, component_count = sys.argv[1:]
is_csv = destination.endswith(".csv")
rows = pd.read_csv(source) if is_csv else pd.read_parquet(source)
if operation == "fit":
    joblib.dump(make_pipeline(StandardScaler(), PCA(int(component_count))).fit(rows), "model.joblib")
    sys.exit()

pipeline = joblib.load("model.joblib")
scores = pipeline.transform(rows)
if operation == "transform":
    result = pd.DataFrame(scores, columns=[f"PC{number + 1}" for number in range(scores.shape[1])])
else:
    result = pd.DataFrame(pipeline.inverse_transform(scores), columns=rows.columns)
if operation == "anomaly-score":
    error = (((rows - result) / pipeline[0].scale_) ** 2).sum(axis=1)
    result = pd.DataFrame({"reconstruction_error": error, "t2": scores**2 @ (1 / pipeline[1].explained_variance_)})
(result.to_csv if is_csv else result.to_parquet)(destination, index=False)
