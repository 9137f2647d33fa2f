"""An external program that reads ursim's split and writes predictions: each user's mean rating.

ursim split --dataset demo --out split
python examples/other_tool.py split user_means.csv
ursim compare --dataset demo --models baseline --external user_means.csv
"""

import sys

import pandas as pd

split_directory, output_path = sys.argv[1:]
train, test = (
    pd.read_csv(f"{split_directory}/{name}.csv", dtype={"user": str, "item": str}) for name in ("train", "test")
)
user_means = train.groupby("user").rating.mean()
test["prediction"] = test.user.map(user_means).fillna(train.rating.mean())
test.to_csv(output_path, index=False)
