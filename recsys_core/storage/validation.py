"""Checks of a stored record's fields. Each failure names the field, its value and the expected value."""

from typing import Any

from recsys_core.storage.npz import CorruptFileError


def check_equal(description: str, actual: Any, expected: Any) -> None:
    """Raises, for example, "len(titles) is 40; expected 41"."""
    if actual != expected:
        raise CorruptFileError(f"{description} is {actual}; expected {expected}")


def check_shape(field_name: str, value: Any, expected: tuple[int, ...]) -> None:
    """Raises, for example, "item_factors has shape (40, 8); expected (41, 8)". `value` is an array or a matrix."""
    if value.shape != expected:
        raise CorruptFileError(f"{field_name} has shape {value.shape}; expected {expected}")


def check_condition(description: str, actual: Any, is_valid: bool, requirement: str) -> None:
    """Raises, for example, "k is 0; expected at least 1"."""
    if not is_valid:
        raise CorruptFileError(f"{description} is {actual}; expected {requirement}")


def check_float32(field_name: str, array: Any, expected: tuple[int, ...]) -> None:
    """`check_shape` for an array that a kernel reads as float32."""
    check_shape(field_name, array, expected)
    check_equal(f"{field_name}.dtype", array.dtype, "float32")
