"""What a config inherits from the checkpoint that `model.weights` names."""

from nntrain.config.backbone import BackboneSection
from nntrain.config.schema import Config
from nntrain.models.model import AnyModel
from nntrain.tasks.configurator import Configurator
from nntrain.utils.errors import InputError


def inherit_parent_config(config: Config, parent: AnyModel, configurator: Configurator) -> Config:
    """Add the parent's backbone and, unless the config lists other layers, its layers and input.

    Raises:
        InputError: If the config names a different backbone than the parent has.
    """
    config = _inherit_backbone(config, parent)
    parent_layers = list(parent.body_layers)
    if config.model.layers not in (None, parent_layers):
        return config

    preprocessor = parent.preprocessor
    has_fixed_image_shape = preprocessor.content is not None and not preprocessor.has_variable_width
    # Only signatures need the content pinned: they are not detected if the layers are explicit.
    parent_content = "signature" if preprocessor.content == "signature" else None
    data = config.data.replace(
        shape=config.data.shape or (preprocessor.shape if has_fixed_image_shape else None),
        scale=config.data.scale or preprocessor.normalization.method,
        content=config.data.content or parent_content,
    )
    if parent.head.task_name == config.task:
        config = configurator.inherit_sections(config, parent.metadata.config)
    return config.replace(data=data, model=config.model.replace(layers=parent_layers))


def _inherit_backbone(config: Config, parent: AnyModel) -> Config:
    entry = parent.metadata.config["model"].get("backbone")
    if not entry:
        return config
    parent_backbone = BackboneSection.model_validate(entry)
    backbone = config.model.backbone or parent_backbone
    if backbone.name != parent_backbone.name or backbone.stages != parent_backbone.stages:
        raise InputError(
            f"model.weights has the backbone {parent_backbone.name} with {parent_backbone.stages} "
            f"stages, but model.backbone is {backbone.name} with {backbone.stages}; "
            "make them equal, or remove model.backbone"
        )
    return config.replace(model=config.model.replace(backbone=backbone))
