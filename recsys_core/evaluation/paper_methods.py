"""The rule behind the result column `in_papers`, which lets tables separate reproduced methods from ursim's own."""

from recsys_core.models.baseline.config import BaselineConfig
from recsys_core.models.config import ResultSource
from recsys_core.models.knn.config import ContentSimilarity, Cosine, ItemKnnConfig, Pearson, UserKnnConfig
from recsys_core.models.svd.config import SvdConfig


def is_paper_method(config: ResultSource) -> bool:
    """Whether the s_ui paper or Sarwar et al. (2001) evaluates this model with these options."""
    if config.list_plugins() or (isinstance(config, ItemKnnConfig) and config.prediction == "mean-centred"):
        return False
    if isinstance(config, ItemKnnConfig | UserKnnConfig):
        return isinstance(config.search.similarity, Pearson | Cosine | ContentSimilarity)
    return isinstance(config, BaselineConfig | SvdConfig)
