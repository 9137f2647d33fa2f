"""The inputs of the readers. Importing this module does not import Arrow."""

from typing import TYPE_CHECKING, Literal

from recsys_core.io.files import InputFile, PartitionedInput

if TYPE_CHECKING:
    from recsys_core.io.formats.mappings import MappingSource
    from recsys_core.io.table import Table

type Source = InputFile | PartitionedInput | Table | MappingSource
# Whether timestamps are read. With "optional", an invalid time is NaN, and an invalid column is ignored with a warning.
# "ordered" is the same, but like "required" it also keeps the row order of ratings.
TimestampPolicy = Literal["required", "ordered", "optional"] | None
