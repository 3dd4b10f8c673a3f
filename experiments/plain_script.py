"""What an analyst would write instead: LightGBM, SHAP values of the cases, k-means on those, and a UMAP of them.

python experiments/plain_script.py FILE LABEL ID OUTPUT.html
"""

import sys

import lightgbm
import pandas as pd
import plotly.express as px
import umap
from sklearn.cluster import KMeans
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors


def main(path: str, label: str, id_column: str, output: str) -> None:
    table = pd.read_csv(path).drop(columns=id_column)
    x, y = pd.get_dummies(table.drop(columns=label)), table[label]
    x_seen, x_test, y_seen, y_test = train_test_split(x, y, test_size=0.2, stratify=y, random_state=0)
    x_train, x_val, y_train, y_val = train_test_split(x_seen, y_seen, test_size=0.2, stratify=y_seen, random_state=0)

    model = lightgbm.LGBMClassifier(n_estimators=1000, learning_rate=0.05, random_state=0, verbose=-1)
    model.fit(x_train, y_train, eval_set=[(x_val, y_val)], callbacks=[lightgbm.early_stopping(50, verbose=False)])
    auc = roc_auc_score(y_test, model.predict_proba(x_test)[:, 1])

    shap = model.predict(x[y == 1], pred_contrib=True)[:, :-1]
    kinds = KMeans(5, n_init=10, random_state=0).fit_predict(shap)
    # Left to find the neighbours of so few rows, UMAP compiles for half a minute, which would flatter us.
    distances, neighbours = NearestNeighbors(n_neighbors=15).fit(shap).kneighbors(shap)
    points = umap.UMAP(random_state=0, precomputed_knn=(neighbours, distances)).fit_transform(shap)
    px.scatter(x=points[:, 0], y=points[:, 1], color=kinds.astype(str), title=f"AUC {auc:.3f}").write_html(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
