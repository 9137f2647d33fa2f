"""One command's settings. In order of precedence: flags, YAML, the record of `preprocess`, the defaults."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from recsys_core.config import grid
from recsys_core.config.preprocess_record import PREPROCESS_RECORD_NAME, read_record, write_record
from recsys_core.config.run_config import (
    DATA_SOURCE_SETTINGS,
    PROTOCOL_SETTINGS,
    RESERVED_NAMES,
    ExecutionOptions,
    RankingSettings,
    RunConfig,
    get_common_specs,
)
from recsys_core.config.study import Study
from recsys_core.config.sweeps import Sweep, drop_settings, find_model_defaults, merge_sweeps, serialize_sweep
from recsys_core.datasets.options import DataSettings
from recsys_core.errors import SettingsError, cite
from recsys_core.metrics.base import InputKind, Metric
from recsys_core.metrics.registry import MetricSelector, list_metrics
from recsys_core.models import registry
from recsys_core.models.config import Capability
from recsys_core.parameters.fields import STANDARD_INPUT
from recsys_core.parameters.plugin_code import PluginCode
from recsys_core.splitting.options import SplitSettings

_INTERACTION_SOURCES = ("dataset", "ratings", "events")
_DEFAULT_TOP_N = 10


@dataclass(frozen=True)
class ExperimentConfig:
    """The settings of one command, which expand into runs."""

    # The settings that every run shares.
    values: Sweep = field(default_factory=dict)
    # One sweep for each entry of `models:`, which overrides `values`.
    models: list[Sweep] = field(default_factory=list)
    study: Study | None = None
    source: str | None = None  # The path of the YAML file.
    applied_record_path: Path | None = None  # Set if the data settings came from the record of `preprocess`.
    plugins: tuple[PluginCode, ...] = ()
    searched_parameters: tuple[str, ...] = ()  # A search varies these, so `to_resolved_dict` omits their defaults.
    detected_only_events: bool = False  # Set if the ratings table holds implicit feedback.
    has_in_memory_events: bool = False  # Set if a Python caller passed events as an object.
    requested_metric: Metric[Any] | None = None  # See `RunConfig`.

    @property
    def has_only_events(self) -> bool:
        return self.detected_only_events or self.settings.specifies_only_events

    @property
    def has_events(self) -> bool:
        """Whether there are events, with or without ratings."""
        return self.has_only_events or self.has_in_memory_events or bool(self.settings.events)

    @property
    def settings(self) -> RunConfig:
        """The first value of each setting that belongs to no model. Use it for settings that are not swept."""
        return grid.build_common_config({name: values[0] for name, values in self.values.items()})

    def expand_runs(self, selectors: list[Sweep] | None = None) -> list[RunConfig]:
        runs = grid.expand_sweeps(merge_sweeps(self.values, selector) for selector in selectors or self.models or [{}])
        return [run.copy_with(requested_metric=self.requested_metric) for run in runs]

    @property
    def specified_names(self) -> set[str]:
        """The settings in `values` or in any model entry."""
        return {name for sweep in (self.values, *self.models) for name in sweep}

    def list_values(self, name: str) -> list[Any]:
        """The values of the setting `name`, from `values` and from every model entry."""
        return [value for sweep in (self.values, *self.models) for value in sweep.get(name, ())]

    def get_single_run(self, command: str, selector: Sweep | None = None) -> RunConfig:
        """Rejects a sweep with an error that names `command`. `selector` replaces the model entries."""
        runs = self.expand_runs([selector] if selector else None)
        if len(runs) > 1:
            raise SettingsError(f"{command} takes one value of each setting, but these make {len(runs)} runs.")
        return runs[0]

    def check_single_protocol(self, subject: str) -> None:
        """Rejects a sweep of any data or split setting. The error message starts with `subject`."""
        for name in PROTOCOL_SETTINGS:
            if len(set(self.list_values(name))) > 1:
                raise SettingsError(f"{subject} needs one dataset and split, so {name} takes one value.")

    def add_popularity_baseline(self, selectors: list[Sweep]) -> list[Sweep]:
        """Adds the popularity model to `selectors` if top-N metrics are computed."""
        has_popularity = any("popularity" in selector.get("model", ()) for selector in selectors)
        return selectors if has_popularity or not self.settings.top_n else [*selectors, {"model": ["popularity"]}]

    def with_default_top_n(self) -> ExperimentConfig:
        """Sets a default `top_n` if any run can be evaluated only by ranking metrics."""
        if self.has_ranking_only_run(self.expand_runs()):
            return self.with_defaults(top_n=_DEFAULT_TOP_N)
        return self

    def has_ranking_only_run(self, runs: list[RunConfig]) -> bool:
        """Whether any of these runs predicts no ratings."""
        return self.has_only_events or any(
            run.specifies_only_events or Capability.PREDICT not in run.model.capabilities for run in runs
        )

    def with_metric(self, selector: MetricSelector) -> ExperimentConfig:
        """Requests the metric of every run, and sets the `top_n` that it requires."""
        metric, top_n = selector.metric, selector.top_n
        if top_n and top_n not in self.values.get("top_n", [top_n]):
            raise SettingsError(
                f"{cite('metric', str(selector))} needs lists of {top_n}. Add that to {cite('top_n')}, or leave it out."
            )
        if self.has_only_events and not metric.requires_rankings:
            raise SettingsError(
                f"{metric.label} measures predicted ratings, and this data has only events. "
                f"Lists are judged by {', '.join(other.name for other in list_metrics(InputKind.RANKINGS))}."
            )
        if metric.list_plugins():
            parameter_names = [name for plugin in self.plugins for name in plugin.get_specs()]
            if metric.name in RESERVED_NAMES.union(registry.collect_model_parameter_specs(), parameter_names):
                raise SettingsError(f"{metric.reference} has the name {metric.name!r}, which is a result column.")
        config = self if metric.is_primary else replace(self, requested_metric=metric)
        return config.with_defaults(top_n=top_n or _DEFAULT_TOP_N) if metric.requires_rankings else config

    @property
    def specifies_model(self) -> bool:
        return bool(self.models) or "model" in self.values

    def with_default_model(self) -> ExperimentConfig:
        model = registry.DEFAULT_RANKING_MODEL if self.has_only_events else registry.DEFAULT_RATING_MODEL
        return self.with_defaults(model=model)

    def apply_model_entry(self, selector: Sweep) -> Sweep:
        """`selector` merged over the config's only entry for the same model, such as the result of tuning."""
        entries = [entry for entry in self.models if entry.get("model") == selector.get("model")]
        return merge_sweeps(entries[0], selector) if len(entries) == 1 else selector

    def check_single_test_set(self, subject: str) -> None:
        """Like `check_single_protocol`, and also rejects a protocol with several folds or repeats."""
        self.check_single_protocol(subject)
        splitters = [self.settings.copy_with(split=split).splitter for split in self.list_values("split")]
        has_random_folds = any(splitter.fold_count > 1 and not splitter.has_ordered_folds for splitter in splitters)
        is_fixed = self.settings.test or (splitters and not any(splitter.is_stochastic for splitter in splitters))
        if has_random_folds or (max(self.list_values("repeats"), default=1) > 1 and not is_fixed):
            raise SettingsError(
                f"{subject} needs one test set, or one split's test ratings would help to choose for another. "
                f"Give {cite('split', 'random')} {cite('repeats', 1)}; "
                f"{cite('folds')} sets the cross-validation inside the training ratings."
            )

    def get_model_sweep(self) -> Sweep:
        return drop_settings(self.values, get_common_specs())

    def with_defaults(self, **defaults: Any) -> ExperimentConfig:
        return replace(self, values={name: [value] for name, value in defaults.items()} | self.values)

    def with_flags(self, flags: Sweep) -> ExperimentConfig:
        """Overrides the shared settings, each model entry and the study with `flags`."""
        replaces_data = self.specifies_data and any(name in flags for name in _INTERACTION_SOURCES)
        values = self.drop_data_source().values if replaces_data else self.values
        models = self.models
        if "model" in flags:
            models = [entry | {"model": [name]} for name in flags["model"] for entry in self._find_model_entries(name)]
        overrides = drop_settings(flags, ("model", "external", *ExecutionOptions.model_fields))
        study = self.study and self.study.with_overrides(overrides)
        models = [entry | overrides for entry in models]
        return ExperimentConfig(values | flags, models, study, self.source, plugins=self.plugins)

    def _find_model_entries(self, model: Any) -> list[Sweep]:
        """The config's entries for `model`, or one empty entry if it has none."""
        return [entry for entry in self.models if model in entry.get("model", ())] or [{}]

    def with_externals_as_models(self) -> ExperimentConfig:
        """Makes `external` a model entry, after the specified models or else the default ones."""
        if "external" not in self.values:
            return self
        values = drop_settings(self.values, ["external"])
        rating_models = [registry.DEFAULT_EXPERIMENT_MODEL, registry.DEFAULT_RATING_MODEL]
        default_models = [registry.DEFAULT_RANKING_MODEL] if self.has_only_events else rating_models
        models = self.models or [self.select_values("model") or {"model": default_models}]
        return replace(self, values=values, models=[*models, self.select_values("external")])

    @property
    def external_paths(self) -> list[Path]:
        """The files of other tools' results."""
        return [Path(source) for source in self.list_values("external") if isinstance(source, str)]

    @property
    def specifies_data(self) -> bool:
        return _specifies_data(self.values)

    @property
    def has_published_splits(self) -> bool:
        """Whether its study lists published splits, which are used if no data is specified."""
        return bool(self.study and self.study.datasets)

    def drop_data_source(self) -> ExperimentConfig:
        return replace(self, values=drop_settings(self.values, DATA_SOURCE_SETTINGS))

    def with_default_data(self) -> ExperimentConfig:
        """If no data is specified, applies the record of `preprocess`, or else selects the demo."""
        if "dataset" in self.values and "ratings" in self.values:
            raise SettingsError(f"Give either {cite('dataset')} or {cite('ratings')}, not both.")
        if _specifies_data(self.values) or (self.models and all(map(_specifies_data, self.models))):
            return self
        record = self.record_path
        if record.is_file():
            return replace(self, values=read_record(record) | self.values, applied_record_path=record)
        for name in ("test", "features", "user_features", "titles"):
            if any(self.values.get(name, ())):
                raise SettingsError(
                    f"{cite(name)} needs ratings to go with. Give {cite('ratings')} or {cite('dataset')}."
                )
        return self.with_defaults(dataset="demo")

    def with_training_data(self) -> ExperimentConfig:
        """Like `with_default_data`, but the demo must be explicit, so that a forgotten option is an error."""
        config = self.with_default_data()
        if config is not self and config.settings.dataset == "demo":
            raise SettingsError(
                f"Say what to train on: {cite('ratings', 'FILE')}, {cite('events', 'FILE')}, "
                f"{cite('dataset', 'NAME')}, or {cite('dataset', 'demo')}."
            )
        # Training has no sweeps, so several files are the parts of one table.
        paths_by_name = config.select_values("ratings", "events")
        joined: Sweep = {name: [tuple(paths)] for name, paths in paths_by_name.items() if len(paths) > 1}
        return replace(config, values=config.values | joined, models=[entry | joined for entry in config.models])

    @property
    def reads_standard_input(self) -> bool:
        values = [value for name in DATA_SOURCE_SETTINGS for value in self.values.get(name, ())]
        return any(STANDARD_INPUT in (value if isinstance(value, tuple) else [value]) for value in values)

    @property
    def record_path(self) -> Path:
        return Path(self.settings.data_dir, PREPROCESS_RECORD_NAME)

    def write_record(self) -> None:
        """Saves the data and split settings as the defaults of commands that name no data."""
        write_record(self.record_path, self.values)

    def to_resolved_dict(self) -> dict[str, Any]:
        """YAML content that repeats this run, with every default explicit."""
        common_defaults = RunConfig.model_construct().select_values(DataSettings, SplitSettings, RankingSettings)
        plugin_parameters = [name for plugin in self.plugins for name in plugin.get_specs()]
        model_defaults = drop_settings(_collect_shared_defaults(), [*self.searched_parameters, *plugin_parameters])
        default_values = common_defaults | model_defaults
        defaults = {name: [value] for name, value in default_values.items() if value not in (None, ())}
        content = serialize_sweep(drop_settings(merge_sweeps(defaults, self.values), ExecutionOptions.model_fields))
        if self.models:
            content.pop("model", None)
            content["models"] = [
                serialize_sweep(entry if "external" in entry else self.select_values("model") | entry)
                for entry in self.models
            ]
        if self.study:
            content["study"] = self.study.model_dump(mode="json", exclude_defaults=True, fallback=str)
        return content

    def select_values(self, *names: str) -> Sweep:
        return {name: self.values[name] for name in names if name in self.values}


def _collect_shared_defaults() -> dict[str, Any]:
    """The default of each model parameter that has the same default in every model that declares it."""
    specs = registry.collect_model_parameter_specs()
    return {name: spec.default for name, spec in specs.items() if name != "model" and not find_model_defaults(name)}


def _specifies_data(sweep: Sweep) -> bool:
    return any(value for name in _INTERACTION_SOURCES for value in sweep.get(name, ()))
