"""The `model.backbone` section. `nntrain.models` builds the network that it describes."""

import re
from typing import Annotated, Any

from pydantic import Field, field_validator, model_validator

from nntrain.utils.formatting import suggest_name
from nntrain.utils.settings import PositiveInt, Settings

# The number of residual blocks in each stage of the backbones that can be downloaded.
BACKBONE_BLOCKS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}
STAGE_COUNT = 4

# Removing this turns spellings such as `ResNet-18` and `timm/resnet18.a1_in1k` into `resnet18`.
_NAME_DECORATION = re.compile(r"^timm/|\.a1_in1k$|[-_ ]")


class BackboneSection(Settings):
    """A pretrained ResNet that precedes `model.layers`. A bare name stands for `{name: NAME}`.

    Attributes:
        name: A key of `BACKBONE_BLOCKS`, or the path of a `.safetensors` file.
        stages: The number of stages that are kept.
        frozen: Whether the whole backbone is frozen, or the number of leading stages that are.
    """

    name: str
    stages: Annotated[PositiveInt, Field(le=STAGE_COUNT)] = STAGE_COUNT
    frozen: bool | Annotated[int, Field(strict=True, ge=1, le=STAGE_COUNT)] = False

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @field_validator("name")
    @classmethod
    def _normalize_name(cls, name: str) -> str:
        if name.lower().endswith(".safetensors"):
            return name
        normalized_name = _NAME_DECORATION.sub("", name.lower())
        if normalized_name not in BACKBONE_BLOCKS:
            suggestion = suggest_name(name, [*BACKBONE_BLOCKS, "FILE.safetensors"])
            raise ValueError(f"unknown backbone '{name}'; {suggestion}")
        return normalized_name
