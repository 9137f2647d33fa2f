"""Wraps another library's model in `fit` and `predict`. It needs `pip install scikit-surprise`.

ursim compare --dataset demo --models svd,examples/surprise_model.py:SurpriseNmf --factors 5
"""

import numpy as np
import pandas as pd
import surprise


class SurpriseNmf:
    def __init__(self, factors: int = 15, epochs: int = 50) -> None:
        self.factors, self.epochs = factors, epochs

    def fit(self, data) -> None:
        entries = data.ratings.tocoo()
        frame = pd.DataFrame({"user": entries.row, "item": entries.col, "rating": entries.data})
        ratings = surprise.Dataset.load_from_df(frame, surprise.Reader(rating_scale=data.scale))
        self.model = surprise.NMF(self.factors, self.epochs, random_state=data.seed)
        self.model.fit(ratings.build_full_trainset())

    def predict(self, users: np.ndarray, items: np.ndarray) -> list[float]:
        return [self.model.predict(user, item).est for user, item in zip(users.tolist(), items.tolist())]
