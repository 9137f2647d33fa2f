"""The list of the built-in studies."""

from recsys_core.reporting.document import ReportTable
from recsys_core.studies.catalogue import read_built_in_studies


def build_studies_table() -> ReportTable:
    records = [
        {"study": name, "title": study.title, "data_size": study.data_size, "running_time": study.running_time}
        for name, study in read_built_in_studies().items()
    ]
    rows = [list(record.values()) for record in records]
    notes = ["Run one with `ursim reproduce STUDY`. Times are for two cores and an empty cache, without downloads."]
    return ReportTable("studies", "Studies", ["Study", "Subject", "Data", "Time"], rows, notes, records)
