import torch

from sweeps.cluster.object_store import LARGE
from tests.sweeping import launch, plug_in, weights_of


def test_a_large_checkpoint_arrives_whole_and_goes_out_again_for_the_test(cluster, tmp_path):
    models, train = {"net": plug_in("Healthy", hidden=300)}, {"steps_per_epoch": 2}
    there, here = (launch(tmp_path / str(n), models, cluster=on, train=train) for n, on in enumerate((cluster, None)))
    assert next(there.path.rglob("epoch-*.pt")).stat().st_size > LARGE
    torch.testing.assert_close(weights_of(there, "0001"), weights_of(here, "0001"), rtol=0, atol=0)
    assert there.status()["best"]["test"] == here.status()["best"]["test"]
