"""The public `gradcheck` function."""

from nntrain.config.loading import ConfigLike, load_config
from nntrain.config.overrides import Overrides
from nntrain.experiments.preparation import prepare_training
from nntrain.tasks.definition import TASK_SCHEMAS
from nntrain.training.gradcheck.report import GradientReport
from nntrain.training.gradcheck.self_test import run_self_test
from nntrain.training.gradcheck.setup_check import check_setup_gradients
from nntrain.training.watcher import Watcher
from nntrain.utils.errors import InputError
from nntrain.utils.system import count_available_cores


def gradcheck(
    config: ConfigLike | None = None, overrides: Overrides | None = None, every_weight: bool = False
) -> GradientReport:
    """Compare backpropagation with finite differences.

    Args:
        config: Check this experiment's network and loss on its data, as `fit` does. With None,
            check every registered layer and loss on small networks.
        overrides: Values for dotted config keys, like `--set`.
        every_weight: Check each weight separately, which is slow, instead of each tensor.

    Returns:
        The result for each tensor. A failure does not raise; see `GradientReport.passed`.
    """
    if config is None:
        if overrides:
            raise InputError("--set overrides the keys of a config; specify a config file")
        return run_self_test(every_weight=every_weight)
    loaded_config, origin = load_config(config, TASK_SCHEMAS, overrides)
    setup = prepare_training(loaded_config, origin, count_available_cores(), Watcher())
    return check_setup_gradients(setup, every_weight=every_weight)
