"""Builds the data behind the MovieLens 20M figures in docs/studies/paper.md from two of GroupLens's archives.

    python examples/genome_2023.py ml-20m.zip ml-latest.zip data/ml-20m-2023

It has the ratings of MovieLens 20M. Its scores are those of ml-latest, for the movies in MovieLens 20M's Tag Genome.
"""

import sys
from pathlib import Path
from zipfile import ZipFile

import pandas as pd

ml_20m, ml_latest, output_directory = ZipFile(sys.argv[1]), ZipFile(sys.argv[2]), Path(sys.argv[3])
output_directory.mkdir(parents=True)
for name in ("ratings.csv", "movies.csv", "genome-tags.csv"):
    (output_directory / name).write_bytes(ml_20m.read(f"ml-20m/{name}"))

movie_ids = pd.read_csv(ml_20m.open("ml-20m/genome-scores.csv"), usecols=["movieId"]).drop_duplicates()
movie_ids.to_csv(output_directory / "genome-movie-ids.csv", index=False)

scores = pd.read_csv(ml_latest.open("ml-latest/genome-scores.csv"))
scores[scores.movieId.isin(movie_ids.movieId)].to_csv(output_directory / "genome-scores.csv", index=False)
