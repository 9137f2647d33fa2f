"""The MovieLens archives that GroupLens publishes."""

from typing import NamedTuple

GROUPLENS_URL = "https://files.grouplens.org/datasets/movielens/"

LICENCE_NOTICE = (
    "MovieLens is GroupLens's data, for research use. Credit it in publications (Harper and Konstan 2015) and imply "
    "no endorsement. Commercial use needs GroupLens's permission, and so does passing most of the sets on. "
    "The README inside the archive has the full terms."
)


class Archive(NamedTuple):
    size_bytes: int
    sha256: str


ARCHIVES = {
    "ml-100k": Archive(4924029, "50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229"),
    "ml-1m": Archive(5917549, "a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20"),
    "ml-latest-small": Archive(978202, "696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436"),
    "ml-20m": Archive(198702078, "96f243c338a8665f6bcc89c53edf6ee39162a846940de6b7c8c48aeada765ff3"),
    "ml-25m": Archive(261978986, "8b21cfb7eb1706b4ec0aac894368d90acf26ebdfb6aced3ebd4ad5bd1eb9c6aa"),
    "ml-32m": Archive(238950008, "e4a68655d7386b8f95f2f2424b2ff975dfdd15ffd59e0d864a14dca43e99d6ee"),
}
