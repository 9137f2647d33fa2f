"""A kNN model whose fields do not match is rejected with the field's name and both values."""

from dataclasses import replace

import pytest
from support import fit_test_model, make_dense_problem, make_training_set

from recsys_core.data.sparse import CsrMatrix
from recsys_core.storage.npz import CorruptFileError


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("item-knn", {"k": 0}, "k is 0; expected at least 1"),
        ("item-knn", {"reverse_neighbours": CsrMatrix.create_empty(3, 3)}, r"listed_by has shape \(3, 3\); expected"),
        ("item-knn", {"rule": "regression"}, r"lines has shape \(0, 0\); expected \(2, "),
        ("item-knn", {"neighbours": None}, "lists or listed_by is missing"),
        ("user-knn", {"similarity": "content-cosine"}, "similarity is content-cosine; expected a similarity of"),
        ("user-knn", {"model_size": -1}, "model_size is -1; expected None or at least 1"),
    ],
)
def test_validation_names_the_field(name, changes, message):
    model = fit_test_model(make_training_set(make_dense_problem(0)[0]), model=name, model_size=3)
    model.validate()
    with pytest.raises(CorruptFileError, match=message):
        replace(model, **changes).validate()
