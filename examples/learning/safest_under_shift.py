"""Which learner is safest under shift, on the diabetes data of Efron, Hastie, Johnstone and Tibshirani (2004).

For a file of your own: sdt compare FILE --target COLUMN --learner RidgeCV --learner ExtraTreesRegressor
"""

from sklearn.datasets import load_diabetes
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sdtframe_learners import compare, summarise

if __name__ == "__main__":
    features, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    learners = {
        "ridge": make_pipeline(StandardScaler(), RidgeCV()),
        "neighbours": make_pipeline(StandardScaler(), KNeighborsRegressor(15)),
        "trees": ExtraTreesRegressor(20),
    }
    print(summarise(compare(learners, features, progression, n=[60, 300], shifts=["groups(sex)", "kl(0.1)"])))
