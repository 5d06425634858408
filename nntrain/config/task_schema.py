"""The interface through which a task takes part in config validation.

This package is below `nntrain.tasks`, so its functions receive the tasks as an argument. That
mapping imports a task when it is looked up, so a valid config looks up only the task that it names.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from nntrain.config.schema import Config
from nntrain.nn.losses.loss import Loss
from nntrain.utils.settings import KeyPath, Settings

# A message, and the path of the key that it is about.
ConfigError = tuple[KeyPath, str]


class TaskSchema(ABC):
    """The rules that a task adds to the config schema.

    Attributes:
        name: The value of the config's `task` key.
        loss_options: Validates a `loss` section that has options and no `name`.
        config_keys: The task-specific keys that this task accepts, in dotted form.
        layers_comment: The comment that `nntrain init` writes after `model.layers`.
    """

    name: ClassVar[str]
    loss_options: ClassVar[type[Settings]]
    config_keys: ClassVar[tuple[str, ...]] = ()
    layers_comment: ClassVar[str]

    @abstractmethod
    def accepts_loss(self, loss_class: type[Loss]) -> bool:
        """Return whether this task can train with a loss, which may come from a plugin."""

    def find_config_errors(self, config: Config) -> Iterator[ConfigError]:
        """Yield the settings that this task does not support.

        It is called on the user's config, and again on the resolved one.
        """
        yield from ()
