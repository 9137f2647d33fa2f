"""The commands `download`, `preprocess`, `split` and `profile`."""

from pathlib import Path

import click

from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.datasets.archives import ARCHIVES
from recsys_core.datasets.options import DataSettings
from recsys_core.models.baseline.config import BiasConfig
from recsys_core.splitting.options import SplitSettings
from ursim import console
from ursim.options import LOADING_OPTIONS, force_option, make_command


@make_command(("data_dir", "mirror"))
@click.argument("name", type=click.Choice(list(ARCHIVES), case_sensitive=False))
@click.option("--from", "local_copy", type=click.Path(path_type=Path), metavar="ZIP", help="Adopt this copy instead.")
@force_option
def download(name: str, local_copy: Path | None, force: bool, config: ExperimentConfig) -> None:
    """Fetch or adopt a MovieLens archive, and verify it.

    \b
    Example:
      ursim download ml-100k
    """
    from recsys_core.datasets import download

    click.echo(download.download_archive(name, config.settings, local_copy, force))


@make_command(DataSettings, SplitSettings, ("seed", "format"), LOADING_OPTIONS, common=("min_ratings", "test_size"))
@force_option
def preprocess(force: bool, config: ExperimentConfig) -> None:
    """Read, clean and split the data, and print its counts.

    Later commands that name no data use what is named here.

    \b
    Example:
      ursim preprocess --dataset demo --min-ratings 20
    """
    from recsys_core.workflows.inputs import open_dataset_cache
    from recsys_core.workflows.preprocess import preprocess_datasets

    config = config.with_default_data()
    tables = preprocess_datasets(config, open_dataset_cache(config), force)
    console.print_table(config.settings.format, *tables)


@make_command(
    DataSettings,
    SplitSettings,
    ("profile", "measure", "format"),
    BiasConfig.get_specs,
    LOADING_OPTIONS,
    common=("profile",),
)
@click.option("--user", metavar="ID", help="Show this user's most liked and disliked features.")
@click.option("-n", "feature_count", type=click.IntRange(1), default=10, show_default=True, help="How many of each.")
def profile(user: str | None, feature_count: int, config: ExperimentConfig) -> None:
    """Show users' tastes, as weights on the items' features.

    Such a profile gives s_ui, the similarity of a user and an item. It is w-biased unless you name another.

    \b
    Example:
      ursim profile --dataset demo --user 7
    """
    from recsys_core.workflows.inputs import open_dataset_cache
    from recsys_core.workflows.preprocess import describe_profiles

    config = config.with_default_data()
    table = describe_profiles(config, open_dataset_cache(config), user, feature_count)
    console.print_table(config.settings.format, table)


@make_command(DataSettings, SplitSettings, ("raw_ids",), LOADING_OPTIONS, common=("test_size",))
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="DIRECTORY", help="Where to write.")
@click.option("--as", "suffix", default="csv", show_default=True, help="The files' format, such as tsv or parquet.")
@force_option
def split(out: Path, suffix: str, force: bool, config: ExperimentConfig) -> None:
    """Write the exact training and test sets, for another tool.

    Its predictions then join the tables through `ursim compare --external`.

    \b
    Example:
      ursim split --dataset demo --out split
    """
    from recsys_core.workflows.inputs import open_dataset_cache
    from recsys_core.workflows.split import write_splits

    config = config.with_default_data()
    write_splits(config, open_dataset_cache(config), out, suffix.lstrip("."), force)


COMMANDS = download, preprocess, split, profile
