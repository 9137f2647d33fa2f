"""Prints settings.md from the declared settings. Run it with `make docs`."""

from recsys_core.config.sweeps import get_built_in_specs
from recsys_core.models.registry import MODELS, build_model_config
from ursim.options import MODEL_SECTION, SECTIONS, format_help, get_help_section


def print_section(title: str) -> None:
    print(f"\n## {'Model' if title == MODEL_SECTION else title}\n\n| Setting | Meaning |\n|---|---|")
    for name, spec in get_built_in_specs().items():
        if get_help_section(name) == title:
            # The help text of these two already lists their values.
            choices = ", ".join(f"`{choice}`" for choice in spec.choices if name not in ("model", "similarity"))
            print(f"| `{name}` | {format_help(name)}{f' Values: {choices}.' if choices else ''} |")


def print_model_defaults() -> None:
    print("\n## Models' own defaults\n")
    print(
        "Each row has the settings that a model reads by default, with their values. `none` means that the value is\n"
        "derived as the tables above describe, or that the feature is off."
    )
    print("\n| Model | Defaults |\n|---|---|")
    for name in MODELS:
        params = build_model_config({"model": name}).get_params()
        defaults = ", ".join(f"`{key}: {str(value).lower()}`" for key, value in params.items())
        print(f"| `{name}` | {defaults or 'It has no settings.'} |")


print("# Settings\n\n<!-- Generated from the declared settings by `make docs`. -->\n")
print("Each setting is a flag (`--test-size`), a YAML key and a Python keyword (`test_size`).")
for title in SECTIONS:
    print_section(title)
print_model_defaults()
