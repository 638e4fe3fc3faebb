import numpy as np
import pytest
from scipy import sparse

from duti import DutiError, correction_path

VALID_ARGUMENTS = {
    "X": np.arange(8.0).reshape(4, 2),
    "y": [0, 1, 0, 1],
    "X_trusted": [[1, 2]],
    "y_trusted": [1],
}
SOFTMAX = {"loss": "softmax"}


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"X": np.full((4, 2), np.nan)}, "X has values that are missing"),
        ({"X": sparse.csr_array(np.full((4, 2), np.inf))}, "X has values that are missing"),
        ({"X": [["a", "b"]] * 4}, "X must hold real numbers"),
        ({"X": [[1, 2], [3]]}, "X must hold real numbers"),
        ({"X": np.ones((4, 2), complex)}, "complex"),
        ({"X": np.ones((4, 2, 2))}, "X has shape"),
        ({"X": np.ones((1, 2))}, "X has shape"),
        ({"X_trusted": [[1, 2, 3]]}, "X has 2 columns"),
        ({"X_trusted": None}, "y_trusted has shape"),
        ({"y_trusted": None}, "y_trusted has shape"),
        ({"y": [0, 1]}, "y has shape"),
        ({"y": [0, 1, None, 1]}, "y has values that are missing"),
        ({"y": list("abab")}, "y must hold real numbers"),
        ({"y": [0, 1, np.nan, 1], **SOFTMAX}, "labels are missing"),
        ({"y": list("abab"), **SOFTMAX}, "cannot be compared"),
        ({"y": [1, 1, 1, 1], **SOFTMAX}, "Every label is 1"),
        ({"y_trusted": [2], **SOFTMAX}, "Class 2 is in y_trusted"),
        ({"loss": "hinge"}, "Unknown loss"),
        ({"loss": object()}, "Unknown loss"),
        ({"penalty": "l1"}, "Unknown penalty"),
        ({"kernel": "poly"}, "Unknown kernel"),
        ({"sigma": 0}, "sigma is 0"),
        ({"lam": -1}, "lam is -1"),
        ({"lam": "auto"}, "lam is 'auto'"),
        ({"huber_delta": 1}, "huber_delta is 1, but loss is 'squared'"),
        ({"loss": "huber", "huber_delta": np.nan}, "huber_delta is nan"),
        ({"confidence": -1}, "confidence is negative"),
        ({"confidence": [1, 2]}, "wrong shape"),
        ({"budget": 0}, "budget is 0"),
        ({"budget": 0.05}, "budget is 0.05"),
        ({"gammas": []}, "gammas is empty"),
        ({"gammas": [1, -1]}, "negative"),
        ({"seed": -1}, "seed is -1"),
    ],
)
def test_invalid_argument_error_names_cause_and_remedy(overrides, cause):
    with pytest.raises(DutiError, match=rf"{cause}.*\. (Give|Pass|Fill|Drop|Encode|Check)"):
        correction_path(**VALID_ARGUMENTS | overrides)


def test_arguments_are_not_modified():
    arguments = {name: np.array(value, dtype=float) for name, value in VALID_ARGUMENTS.items()}
    correction_path(**arguments, kernel="linear", intercept=False)
    assert all(np.array_equal(arguments[name], VALID_ARGUMENTS[name]) for name in VALID_ARGUMENTS)
