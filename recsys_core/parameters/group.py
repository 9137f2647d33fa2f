"""Nested pydantic models whose parameters form one flat namespace.

A field declares a parameter once. Its flag, YAML key, help text, result column and cache key derive from that field.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import ConfigDict
from pydantic.fields import FieldInfo

from recsys_core.errors import SettingsError, cite
from recsys_core.parameters.fields import (
    ActiveWhen,
    Condition,
    SearchBounds,
    StrictModel,
    declare_parameter,
    find_metadata,
)
from recsys_core.parameters.plugin_code import PluginCall, PluginCode
from recsys_core.parameters.spec import InvalidSettingError, ParameterSpec
from recsys_core.storage.files import compute_digest


@dataclass(frozen=True, eq=False)
class _Variants:
    """Field metadata: the group that each value of the parameter selects."""

    by_name: Mapping[str, type[ParameterGroup]]


def declare_group(group_type: type[ParameterGroup], when: Condition | None = None) -> Any:
    """A field that holds a nested group, whose parameters join the outer group's namespace."""
    return declare_parameter(group_type.from_params({}), "", when)


def declare_variants(variants: Mapping[str, type[ParameterGroup]], default: str, description: str) -> Any:
    """A parameter whose value is a key of `variants` or a plug-in function. The field holds the selected group."""
    field = declare_parameter(variants[default].from_params({}), description)
    field.metadata.append(_Variants(variants))
    return field


class _Field(NamedTuple):
    """A field's metadata, looked up once for each class, because a sweep builds thousands of groups."""

    default: Any
    active_when: ActiveWhen | None
    variants: _Variants | None
    is_nested_group: bool

    @staticmethod
    def from_info(info: FieldInfo) -> _Field:
        variants = find_metadata(info, _Variants)
        is_nested_group = isinstance(info.default, ParameterGroup) and not variants
        return _Field(info.default, find_metadata(info, ActiveWhen), variants, is_nested_group)

    def is_active(self, group: ParameterGroup) -> bool:
        return self.active_when is None or bool(self.active_when.condition(group))


class ParameterGroup(StrictModel):
    """Parameters of a model, or of a part of one. Two groups that give the same result are equal."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    # The name of a model or variant in result rows.
    name: ClassVar[str]

    @classmethod
    @cache
    def _get_fields(cls) -> dict[str, _Field]:
        return {name: _Field.from_info(info) for name, info in cls.model_fields.items()}

    @classmethod
    @cache
    def get_specs(cls, with_variants: bool = True) -> dict[str, ParameterSpec]:
        """The parameters of this group, of its nested groups and, if `with_variants`, of every variant."""
        specs: dict[str, ParameterSpec] = {}
        for name, spec in super().get_specs().items():
            field = cls._get_fields()[name]
            if variants := field.variants:
                choices = Literal[tuple(variants.by_name)]  # type: ignore[valid-type]
                specs[name] = ParameterSpec(name, choices, field.default.name, spec.description, accepts_plugin=True)
                for variant in variants.by_name.values() if with_variants else ():
                    specs |= variant.get_specs()
            else:
                specs |= field.default.get_specs(with_variants) if field.is_nested_group else {name: spec}
        return specs

    @classmethod
    def from_params(cls, params: Mapping[str, Any], reserved_names: frozenset[str] = frozenset()) -> Self:
        """Builds the group from flat parameters. An inactive field keeps its default.

        Args:
            params: Values by parameter name. Names that the group does not declare are ignored.
            reserved_names: Names in use outside the group. A plug-in's parameter of such a name gets a prefix.
        """
        reserved_names = reserved_names.union(cls.get_specs(with_variants=False))
        fields = cls._get_fields()
        values = {name: cls._build_value(name, params, reserved_names) for name in fields}
        # The values are already validated, and `model_construct` saves building the schema at start-up.
        group = cls.model_construct(**values)
        inactive = {
            name: field.default
            for name, field in fields.items()
            if values[name] is not field.default and not field.is_active(group)
        }
        return group.copy_with(**inactive) if inactive else group

    @classmethod
    def _build_value(cls, name: str, params: Mapping[str, Any], reserved_names: frozenset[str]) -> Any:
        field = cls._get_fields()[name]
        if field.is_nested_group:
            return field.default.from_params(params, reserved_names)
        spec = cls.get_specs()[name]
        value = params.get(name, spec.default)
        if spec.accepts_plugin and isinstance(value, PluginCode):
            return PluginCall.from_params(value, params, reserved_names)
        try:
            value = spec.validate(value) if name in params else value
        except InvalidSettingError as error:
            raise SettingsError(
                f"For the built-in models, {error} Give a setting of your own with {cite('set')}."
            ) from None
        return field.variants.by_name[value].from_params(params, reserved_names) if field.variants else value

    def get_params(self) -> dict[str, Any]:
        """The active parameters, flattened. This is the inverse of `from_params`."""
        params: dict[str, Any] = {}
        for name, field in self._get_fields().items():
            if not field.is_active(self):
                continue
            value = getattr(self, name)
            if isinstance(value, PluginCall):
                params |= {name: value.code} | value.get_params()
            elif field.is_nested_group:
                params |= value.get_params()
            elif field.variants:
                params |= {name: value.name} | value.get_params()
            else:
                params[name] = value
        return params

    @classmethod
    def get_search_bounds(cls) -> dict[str, SearchBounds]:
        """The bounds that its own fields declare or, if there are none, those of its nested groups."""
        fields = cls.model_fields
        bounds = {name: entry for name, field in fields.items() if (entry := find_metadata(field, SearchBounds))}
        nested = [field.default.get_search_bounds() for field in cls._get_fields().values() if field.is_nested_group]
        return bounds or {name: entry for group_bounds in nested for name, entry in group_bounds.items()}

    def list_plugins(self) -> list[PluginCode]:
        """The plug-ins among the active parameters' values."""
        return [value for value in self.get_params().values() if isinstance(value, PluginCode)]

    @property
    def is_cacheable(self) -> bool:
        return all(plugin.is_cacheable for plugin in self.list_plugins())

    @property
    def fingerprint(self) -> str:
        values = {name: getattr(value, "fingerprint", repr(value)) for name, value in self.get_params().items()}
        return compute_digest(type(self).__qualname__, values, [plugin.cache_key for plugin in self.list_plugins()])
