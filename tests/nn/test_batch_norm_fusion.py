import numpy as np

from nntrain.nn.inference import InferenceEngine
from nntrain.parallel.pool import WorkerPool
from tests.support.networks import create_network


def test_inference_follows_weights_when_batch_norm_can_no_longer_be_fused():
    layers = [{"conv": {"filters": 1, "kernel": 1}}, {"max_pool": 2}, "batch_norm"]
    network = create_network(layers, (2, 2, 1))
    [gain] = [parameter for parameter in network.parameters if parameter.path == "2/weight"]
    weights = np.ones(network.size)
    outputs = []
    with WorkerPool(1) as pool:
        engine = InferenceEngine(network, weights, pool)
        for value in (1, -1, -2):
            gain.get_view(weights)[...] = value
            outputs.append(engine.run(1, lambda rows, out: out.fill(1)).item())
    np.testing.assert_allclose(outputs, [2, 0, -1], atol=1e-4)
