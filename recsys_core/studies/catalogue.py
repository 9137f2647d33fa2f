"""The studies that come with ursim."""

from recsys_core.config.loading import list_presets, read_config
from recsys_core.config.study import Study


def read_built_in_studies() -> dict[str, Study]:
    """Each preset that has a study, by the name that `reproduce` takes."""
    return {name: study for name in list_presets() if (study := read_config(name).study)}
