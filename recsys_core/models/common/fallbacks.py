"""Bit flags for the reasons why a prediction could not use the full model."""

UNSEEN_USER, UNSEEN_ITEM, NO_NEIGHBOURS, NO_S_UI = 1, 2, 4, 8

FLAG_NAMES = {
    UNSEEN_USER: "unseen_user",
    UNSEEN_ITEM: "unseen_item",
    NO_NEIGHBOURS: "no_neighbours",
    NO_S_UI: "no_s_ui",
}
# The label of each combination of flags, indexed by its value.
FLAG_LABELS = [
    " ".join(name for bit, name in FLAG_NAMES.items() if flags & bit) for flags in range(2 * max(FLAG_NAMES))
]
