"""Plug-ins, which are users' classes and functions: their parameters, and calls to them."""

import contextlib
import copy
import importlib
import importlib.util
import inspect
import secrets
import sys
import threading
import traceback
from annotationlib import Format, ForwardRef
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

from recsys_core.errors import PluginError, SettingsError, UrsimError, cite
from recsys_core.parameters.spec import REQUIRED, InvalidSettingError, ParameterSpec
from recsys_core.storage.files import compute_digest

# The prefix of a key that refers only to a plug-in's parameter.
PLUGIN_PREFIX = "set."
# The inputs of a similarity or profile function. Its other parameters are settings.
_INPUT_NAMES = ("data", "ratings", "residuals", "features")
# Starts the fingerprint of a plug-in that was passed as an object, and so has no source file.
IN_MEMORY_PREFIX = "@"
# Path prefixes of the frames to omit from a plug-in's traceback: this package and Python's import machinery.
_INTERNAL_PATHS = (str(Path(__file__).parents[1]), "<frozen", importlib.__path__[0], contextlib.__file__)

# Plug-ins need not be thread-safe.
_plugin_lock = threading.RLock()


@dataclass(frozen=True, repr=False)
class PluginCode:
    """A user's class, function or model instance. Two are equal if their reference and source code are."""

    reference: str  # For `load_plugin`: `/path/mine.py:Class`, `package.module:Class` or an entry point's name.
    fingerprint: str
    target: Any = field(compare=False)
    # The modules that it needs and that are not installed.
    modules: tuple[str, ...] = field(default=(), compare=False)
    # Whether it declares the files that it reads, so that its results may be stored in the disk cache.
    is_cacheable: bool = field(default=False, compare=False)
    # A digest of the code and its inputs. Random if the inputs are unknown, so that no earlier result matches.
    cache_key: str = field(default_factory=secrets.token_hex, compare=False)

    @property
    def name(self) -> str:
        location, colon, attribute = self.reference.rpartition(":")
        return Path(location).name + colon + attribute

    @property
    def short_name(self) -> str:
        return str(getattr(self.target, "__name__", type(self.target).__name__))

    def __repr__(self) -> str:
        return f"<{self.reference} {self.fingerprint[:16]}>"

    def __str__(self) -> str:
        return self.reference

    @property
    def has_source(self) -> bool:
        return not self.fingerprint.startswith(IN_MEMORY_PREFIX)

    @property
    def is_instance(self) -> bool:
        return hasattr(self.target, "fit") and not inspect.isclass(self.target)

    def get_specs(self) -> dict[str, ParameterSpec]:
        """A spec for each keyword parameter. One without a usable annotation has the type of its default."""
        if self.is_instance:
            return {}
        specs = {}
        for name, parameter in _inspect_parameters(self.target).items():
            is_input = not inspect.isclass(self.target) and (name in _INPUT_NAMES or parameter.default is REQUIRED)
            if is_input or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            annotation, default = parameter.annotation, parameter.default
            if annotation is REQUIRED or isinstance(annotation, str) or _has_forward_reference(annotation):
                annotation = Any if default is REQUIRED or default is None else type(default)
                annotation = int | float if annotation is int else annotation  # `alpha=1` usually allows floats too.
            specs[name] = ParameterSpec(name, annotation, default, f"A setting of {self.name}.")
        return specs


def _has_forward_reference(annotation: Any) -> bool:
    return isinstance(annotation, ForwardRef) or any(map(_has_forward_reference, get_args(annotation)))


def _inspect_parameters(target: Any) -> dict[str, inspect.Parameter]:
    """The parameters of `target`, with each `default_factory` of a dataclass evaluated."""
    signature = inspect.signature(target, annotation_format=Format.FORWARDREF)
    with suppress(NameError):  # An annotation may name what only a type checker imports.
        signature = inspect.signature(target, eval_str=True)
    parameters = dict(signature.parameters)
    for member in fields(target) if is_dataclass(target) else ():
        if member.name in parameters and member.default_factory is not MISSING:
            parameters[member.name] = parameters[member.name].replace(default=member.default_factory())
    return parameters


@dataclass(frozen=True)
class PluginCall:
    """A plug-in with a value for each of its parameters."""

    code: PluginCode
    # Keyed by parameter name, with `PLUGIN_PREFIX` if the name is reserved.
    _values: dict[str, Any] = field(compare=False)
    # The `repr` of `_values`, for equality and hashing, because a value may be unhashable.
    _values_repr: str

    @staticmethod
    def from_params(code: PluginCode, params: Mapping[str, Any], reserved_names: frozenset[str]) -> PluginCall:
        """Validates the plug-in's values in `params`. One in `reserved_names` is read only under its prefixed key."""
        values = {}
        for name, spec in code.get_specs().items():
            prefixed_key = PLUGIN_PREFIX + name
            key = prefixed_key if name in reserved_names else name
            # A parameter named `seed` defaults to the run's seed, so that repeats differ and are reproducible.
            candidate_keys = prefixed_key, "seed" if name == "seed" else key
            source_key = next((candidate for candidate in candidate_keys if candidate in params), None)
            if source_key is None and spec.default is REQUIRED:
                raise SettingsError(f"{code.name} needs a value for {name}. Give {cite(prefixed_key, 'VALUE')}.")
            try:
                values[key] = spec.default if source_key is None else spec.validate(params[source_key])
            except InvalidSettingError as error:
                raise SettingsError(f"For {code.name}, {error}") from None
        return PluginCall(code, values, repr(values))

    def get_params(self) -> dict[str, Any]:
        return dict(self._values)

    @cached_property
    def fingerprint(self) -> str:
        return compute_digest(self.code.cache_key, self._values_repr)

    @property
    def is_cacheable(self) -> bool:
        return self.code.is_cacheable

    def __call__(self, *inputs: Any) -> Any:
        with wrap_plugin_errors(self.code.name):
            if self.code.is_instance:  # Each fit gets its own copy.
                return copy.deepcopy(self.code.target)
            keywords = {key.removeprefix(PLUGIN_PREFIX): copy.deepcopy(value) for key, value in self._values.items()}
            return self.code.target(*inputs, **keywords)


@contextmanager
def wrap_plugin_errors(name: str, error_type: type[UrsimError] = PluginError) -> Iterator[None]:
    """Reraises a plug-in's exception as `error_type` with its frames, and redirects its output to standard error."""
    try:
        with _plugin_lock, redirect_stdout(sys.stderr):
            yield
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_INTERNAL_PATHS)]
        failure = error_type(f"{name} raised {type(error).__name__}: {error}")
        failure.redacted_message = f"{name} raised {type(error).__name__}."
        failure.user_traceback = "".join(report.format())
        raise failure from error
