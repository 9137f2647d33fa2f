"""The blend has no settings."""

from recsys_core.models.ranking.config import RankingConfig


class BlendConfig(RankingConfig):
    name = "blend"
    implementation = "blend.model:Blend"
    uses_features = uses_timestamps = True
