"""The schema of a study: a paper's experiments, published metrics and claims. Field names are YAML keys."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    create_model,
    field_serializer,
    model_validator,
)

from recsys_core.config.run_config import DATA_SOURCE_SETTINGS, get_common_specs
from recsys_core.config.study_files import PublishedDatasetSpec, RelativePath
from recsys_core.config.sweeps import Sweep, drop_settings, resolve_parameter_name, validate_sweep
from recsys_core.datasets.options import DataSettings
from recsys_core.errors import SettingsError, quote_value
from recsys_core.metrics.registry import MAX_TOP_N, METRICS, MetricSelector, get_metric
from recsys_core.parameters.fields import StrictModel
from recsys_core.parameters.spec import InvalidSettingError

AS_PRINTED = "as printed"


def _validate_selector(value: Any, info: ValidationInfo) -> Sweep:
    """`value` is a mapping of settings, or a model's name. `info.context` holds the config's plug-ins."""
    return validate_sweep(value if isinstance(value, Mapping | list) else {"model": value}, info.context or ())


def _resolve_setting_name(key: str, info: ValidationInfo) -> str:
    return resolve_parameter_name(key, info.context or ())


def _check_ranking_metric(name: str) -> str:
    if not (name in METRICS and METRICS[name].requires_rankings):
        raise ValueError(f"{quote_value(name)} is no ranking metric, so it takes no cutoff")
    return name


RankingMetricName = Annotated[str, AfterValidator(_check_ranking_metric)]
Cutoff = Annotated[int, Field(ge=1, le=MAX_TOP_N)]
Selector = Annotated[dict[str, list[Any]], BeforeValidator(_validate_selector)]
SettingName = Annotated[str, AfterValidator(_resolve_setting_name)]
# One selector, or a list of them.
Selectors = Annotated[list[Selector], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]


class StudyDataset(PublishedDatasetSpec):
    reading: Selector = Field(default_factory=dict)  # Settings that its files need, such as a layout.
    # The name of the dataset that this one splits in another way. It shares that one's quoted values, and has no
    # newcomer.
    variant_of: str | None = None

    @model_validator(mode="after")
    def _check_reading_settings(self) -> Self:
        allowed = DataSettings.model_fields.keys() - DATA_SOURCE_SETTINGS
        if any(name not in allowed or len(values) > 1 for name, values in self.reading.items()):
            raise ValueError("reading takes one value each of settings such as layout and user_column")
        return self


class StudySection(StrictModel):
    data: str | None = None  # The name of one of the study's datasets. Default: the first.


_PlottedColumn = Literal[(*METRICS, "seconds", "predictions_per_second")]  # type: ignore[valid-type]


class PlotSpec(StrictModel):
    x: SettingName
    y: list[_PlottedColumn] = Field(["rmse"], min_length=1)
    panels: list[SettingName] = Field(default_factory=list)


class StudyExperiment(StudySection):
    name: str = Field(pattern=r"^[a-z0-9][a-z0-9-]{0,60}$")  # Used in file names.
    title: str
    runs: list[Selector] = Field(min_length=1)
    compare: bool = False  # Whether `ursim compare` prints it too.
    across: SettingName | None = None  # Each value of this setting gets a table column.
    reference: Selector | None = None  # Percentages are relative to the row with these settings overridden.
    plot: PlotSpec | None = None
    # Whether each row has a line of published values, and a line for each labelled method variant.
    side_by_side: bool = False


class ScatterSpec(StrictModel):
    """Residual against s_ui for a few users."""

    name: str = Field(pattern=r"^[a-z0-9][a-z0-9-]{0,60}$")
    title: str
    run: Selector


_METRIC_FIELDS: dict[str, Any] = dict.fromkeys(METRICS, (float | None, None))
_PublishedMetrics = create_model("_PublishedMetrics", __base__=StrictModel, **_METRIC_FIELDS)


class PublishedResult(StudySection, _PublishedMetrics):  # type: ignore[valid-type, misc]
    """The published metrics of a run, or of a `quoted` model that is not run.

    A run without metrics is not in the paper. It is reported in each metric that is published for its dataset.
    """

    run: Selector | None = None
    quoted: str | None = None
    label: str | None = None  # Replaces the model's name and settings in the table of published values.
    top_n: Cutoff | None = None  # The metrics' cutoff. Default: the study's.
    # From keys such as `recall@50`. `Study` replaces it by an entry for each cutoff.
    by_cutoff: dict[Cutoff, dict[RankingMetricName, float]] = Field(default_factory=dict)
    seconds: float | None = Field(default=None, gt=0)  # Shown beside the measured time, and not scored.
    # These two default to the study's.
    source: str | None = None
    decimals: int | None = Field(default=None, ge=1, le=10)
    note: str = ""

    @model_validator(mode="before")
    @classmethod
    def _collect_cutoff_keys(cls, content: Any) -> Any:
        if not isinstance(content, Mapping):
            return content
        fields: dict[Any, Any] = {}
        by_cutoff: dict[str, dict[str, Any]] = {}
        for key, value in content.items():
            name, separator, cutoff = str(key).partition("@")
            if separator:
                by_cutoff.setdefault(cutoff, {})[name] = value
            else:
                fields[key] = value
        return fields | {"by_cutoff": by_cutoff} if by_cutoff else fields

    @model_validator(mode="after")
    def _check_run_or_quoted(self) -> Self:
        if (self.run is None) == (self.quoted is None):
            raise ValueError("a published result has either run or quoted")
        return self

    @property
    def metric_values(self) -> dict[str, float]:
        return {name: value for name in METRICS if (value := getattr(self, name)) is not None}

    def split_by_cutoff(self) -> list[PublishedResult]:
        """An entry for each cutoff, in which the metrics are plain fields."""
        if not self.by_cutoff:
            return [self]
        plain_entry = self.copy_with(by_cutoff={})
        empty_entry = plain_entry.copy_with(**dict.fromkeys(self.metric_values))
        entries = [empty_entry.copy_with(top_n=top_n, **values) for top_n, values in self.by_cutoff.items()]
        return [plain_entry, *entries] if self.metric_values else entries


class Claim(StudySection):
    """Each of `better` beats each of `worse` and of the `quoted` results, at every point of `for_each`."""

    text: str
    better: Selectors = Field(min_length=1)
    worse: Selectors = Field(default_factory=list)
    quoted: list[str] = Field(default_factory=list)
    for_each: Selector = Field(default_factory=dict)
    paired: bool = False  # Compare the nth entry of `better` only with the nth of `worse`.
    margin_percent: float = Field(default=0.0, ge=0)  # The claimed gain, as a percentage of the metric of `worse`.
    tune: Selector = Field(default_factory=dict)  # A grid over which each of `worse` is tuned on validation data.

    @model_validator(mode="after")
    def _check_comparison(self) -> Self:
        if not (self.worse or self.quoted):
            raise ValueError("a claim needs worse or quoted")
        if self.paired and len(self.better) != len(self.worse):
            raise ValueError(
                f"paired needs equal lengths, but better has {len(self.better)} and worse {len(self.worse)}"
            )
        if invalid_names := self.tune.keys() & {*get_common_specs(), "model"}:
            raise ValueError(f"tune takes a model's settings, not {min(invalid_names)}")
        return self

    def with_overrides(self, overrides: Sweep) -> Claim:
        """Applies `overrides`, except for settings that both sides specify, since those define the claim."""
        contrasted = {name for better in self.better for worse in self.worse for name in better.keys() & worse.keys()}
        overrides = drop_settings(overrides, contrasted)
        return self.copy_with(
            for_each=self.for_each | overrides,
            better=[drop_settings(selector, overrides) for selector in self.better],
            worse=[drop_settings(selector, overrides) for selector in self.worse],
        )


class MethodVariant(StrictModel):
    """An alternative interpretation of a detail that the paper leaves open. The YAML key is `readings`."""

    text: str
    settings: Selector
    found_by_search: bool = False  # Whether it was selected for being close to the published metrics.
    # A variant with a label is reported first, side by side with the paper as printed.
    label: str | None = Field(default=None, pattern=r"^[a-z][a-z0-9 -]{1,23}$")

    @model_validator(mode="after")
    def _check_model_settings(self) -> Self:
        if any(name in (*get_common_specs(), "model") or len(values) > 1 for name, values in self.settings.items()):
            raise ValueError("a reading takes one value each of some of the models' settings")
        return self


class OfficialDataset(StrictModel):
    """The dataset on which the published metrics were measured."""

    dataset: str
    protocol: Selector = Field(default_factory=dict)  # The settings that they were measured with.
    content: str | None = None  # The ratings' fingerprint, which `preprocess --format json` shows.
    features: int | None = None  # How many item features the paper used, if any.
    genome_edition: str | None = None  # With another edition of the Tag Genome, runs that use it are approximate.
    # A file beside the ratings that lists the paper's items. Runs without features are also scored on just those.
    items_file: RelativePath | None = None
    # Ratings, users and items. Without a fingerprint, the original counts identify the dataset.
    counts: dict[Literal["original", "preprocessed"], tuple[int, int, int]] = Field(default_factory=dict)


class Study(StrictModel):
    title: str
    note: str = ""  # Shown with the verdicts.
    # These two are shown in the list of studies.
    data_size: str = ""
    running_time: str = ""
    metric: str = "rmse"  # The name of a registered metric.
    top_n: Cutoff | None = None  # From a metric such as ndcg@10.
    tolerance: float = Field(default=0.005, gt=0)
    decimals: int = Field(default=4, ge=1, le=10)  # The precision of the published metrics.
    source: str = ""  # Where the metrics were published.
    least_gain_percent: float = Field(default=0.1, ge=0)  # The minimum relevant gain, as a percentage.
    # Its data is either one set that it splits at random, or published splits.
    official: OfficialDataset | None = None
    datasets: list[StudyDataset] = Field(default_factory=list)
    other_data: Selector = Field(default_factory=dict)  # Default settings, such as a split, in place of `datasets`.
    newcomer: Selector | None = None  # A model that is not in the paper, for the last row of each table.
    experiments: list[StudyExperiment] = Field(default_factory=list)
    scatter: ScatterSpec | None = None
    published: list[PublishedResult] = Field(default_factory=list)
    claims: list[Claim] = Field(default_factory=list)
    readings: list[MethodVariant] = Field(default_factory=list, max_length=25)
    summary_only: bool = False  # Whether the terminal shows only the summary table. The files have every table.

    @model_validator(mode="before")
    @classmethod
    def _parse_metric(cls, content: Any) -> Any:
        if not (isinstance(content, Mapping) and "metric" in content):
            return content
        try:
            selector = MetricSelector.parse(content["metric"])
        except SettingsError as error:
            if error.user_traceback:
                raise
            raise InvalidSettingError("metric", error.template) from None
        return {**content, "metric": selector.name, "top_n": selector.top_n or content.get("top_n")}

    @field_serializer("metric")
    def _serialize_metric(self, name: str) -> str:
        return get_metric(name).reference

    @model_validator(mode="after")
    def _resolve_references(self) -> Self:
        names = [data.name for data in self.datasets]
        if names and (self.official or len(set(names)) < len(names)):
            raise ValueError("datasets must have distinct names, and cannot be combined with official")
        base_names = [data.name for data in self.datasets if not data.variant_of]
        for data in self.datasets:
            if data.variant_of not in (None, *base_names):
                raise ValueError(
                    f"variant_of must name a dataset that is no variant, not {quote_value(data.variant_of)}"
                )
        self.published[:] = [part for entry in self.published for part in entry.split_by_cutoff()]
        for sections in (self.experiments, self.published, self.claims):
            for index, section in enumerate(sections):
                if section.data not in (None, *names):
                    raise ValueError(f"none of the study's datasets is named {quote_value(section.data)}")
                sections[index] = section.copy_with(data=section.data or next(iter(names), None))  # type: ignore[call-overload]
        labels = [AS_PRINTED, *(variant.label for variant in self.readings if variant.label)]
        if len(set(labels)) < len(labels):
            raise ValueError(f"each reading needs a distinct label, but the labels are {', '.join(labels)}")
        for claim in self.claims:
            if missing := set(claim.quoted) - {entry.quoted for entry in self.get_quoted_results(claim)}:
                raise ValueError(f"a claim quotes {quote_value(min(missing))}, which has no published {self.metric}")
        return self

    def get_quoted_results(self, claim: Claim) -> list[PublishedResult]:
        entries = self.list_related_entries(claim.data)
        quoted = [entry for entry in entries if entry.quoted in claim.quoted and entry.top_n in (None, self.top_n)]
        return [entry for entry in quoted if self.metric in entry.metric_values]

    def get_base_name(self, dataset_name: str | None) -> str | None:
        """The dataset of which `dataset_name` is a variant, or else `dataset_name`."""
        return next((data.variant_of for data in self.datasets if data.name == dataset_name), None) or dataset_name

    def list_related_entries(self, dataset_name: str | None) -> list[PublishedResult]:
        """The published results of a dataset's base, and of all the variants of that base."""
        base_name = self.get_base_name(dataset_name)
        return [entry for entry in self.published if self.get_base_name(entry.data) == base_name]

    def get_cutoff(self, entry: PublishedResult) -> int | None:
        return entry.top_n or self.top_n

    def list_cutoffs(self, dataset_name: str | None) -> list[int]:
        """The study's cutoff and those of the dataset's published results. Empty if only the study's is in use."""
        other_cutoffs = {entry.top_n for entry in self.list_related_entries(dataset_name)} - {self.top_n}
        return sorted(filter(None, {*other_cutoffs, self.top_n})) if any(other_cutoffs) else []

    def with_overrides(self, overrides: Sweep) -> Study:
        """Applies `overrides` to every run. Published results keep their settings."""

        def override_run(run: Sweep) -> Sweep:
            # A run without s_ui is the reference for the others, so its profile is not overridden.
            return run | overrides | ({"profile": ["none"]} if run.get("profile") == ["none"] else {})

        def is_overridden(variant: MethodVariant) -> bool:
            # An overridden setting has one value in the main tables, where labelled variants appear.
            return bool(variant.label and variant.settings.keys() & overrides.keys())

        return self.copy_with(
            experiments=[entry.copy_with(runs=list(map(override_run, entry.runs))) for entry in self.experiments],
            scatter=self.scatter and self.scatter.copy_with(run=self.scatter.run | overrides),
            claims=[claim.with_overrides(overrides) for claim in self.claims],
            readings=[variant for variant in self.readings if not is_overridden(variant)],
        )


class ConfigSections(StrictModel):
    """The keys of a config that are not settings."""

    models: list[Selector] = Field(default_factory=list)
    study: Study | None = None
