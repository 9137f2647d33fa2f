"""Builds the two small datasets of docs/studies/paper.md from GroupLens's archives.

    python examples/genome_subsets.py data/ml-1m.zip data/ml-20m.zip data

Both have the ratings of MovieLens 1M and the Tag Genome of MovieLens 20M, which use the same movie ids.
"""

import sys
from pathlib import Path
from zipfile import ZipFile

import pandas as pd

TAGS_PER_MOVIE = 5
# The genome has 146 movies up to this id.
MAX_DENSE_MOVIE_ID = 158

ml_1m, ml_20m, output_directory = ZipFile(sys.argv[1]), ZipFile(sys.argv[2]), Path(sys.argv[3])
# "1::1193::5::978300760" has an empty column between each two colons.
ratings = pd.read_csv(ml_1m.open("ml-1m/ratings.dat"), sep=":", header=None, usecols=[0, 2, 4])
ratings.columns = ["userId", "movieId", "rating"]
genome = pd.read_csv(ml_20m.open("ml-20m/genome-scores.csv"))

top_tags = genome.sort_values("relevance", ascending=False, kind="stable").groupby("movieId").head(TAGS_PER_MOVIE)
dense = genome[genome.movieId <= MAX_DENSE_MOVIE_ID]
subsets = {
    "ml-1m-tags": (ratings, top_tags.sort_index()),
    "dense-genome": (ratings[ratings.movieId.isin(dense.movieId)], dense),
}
for name, (subset_ratings, subset_genome) in subsets.items():
    directory = output_directory / name
    directory.mkdir(parents=True)
    subset_ratings.to_csv(directory / "ratings.csv", index=False)
    subset_genome.to_csv(directory / "genome-scores.csv", index=False)
    for member in ("movies.csv", "genome-tags.csv"):
        (directory / member).write_bytes(ml_20m.read(f"ml-20m/{member}"))
    print(f"{directory}: {len(subset_ratings):,} ratings")
