"""The example tasks, against a plain loop, a closed form, and themselves under other conditions."""

import json
import math
import subprocess

import pytest
import torch

import sweeps
from sweeps.record.folder import Folder
from sweeps.trainers.schedule import Schedule
from sweeps.trainers.settings import TrainSettings
from sweeps.trainers.user_code.loading import load_file
from tests.kit import ROOT, on_sim
from tests.sweeping import SWEEPS, weights_of
from tests.tasks.hosts import sweep_of

pytestmark = pytest.mark.slow
EXAMPLES = ROOT / "examples" / "tasks"


def example(name, out, changes):
    """The first trial of its own spec."""
    overrides = {"search.trials": 1, "search.repeats": 1} | changes
    return sweeps.launch(EXAMPLES / f"{name}.yaml", overrides=overrides, out=out, address="in-process", quiet=True)


def test_the_classifier_gets_the_weights_of_a_plain_loop_and_learns(tmp_path):
    train = {"epochs": 5, "batch_size": 64, "lr": 0.01, "optimizer": "adam"}
    block = {"task": f"{EXAMPLES}/classifier.py:Classifier", "hidden": 16}
    sweep = sweep_of(tmp_path / "sweep", {"lstm": block}, train=train, metric={"name": "accuracy", "goal": "maximize"})

    seed = Folder(sweep.path).state().trials["0001"].created.seed
    torch.manual_seed(seed)
    model = load_file(EXAMPLES / "classifier.py").Classifier(hidden=16)
    torch.manual_seed(0)
    items, _, test = model.data().values()
    optimizer, order = torch.optim.Adam(model.parameters(), 0.01), Schedule(TrainSettings(**train), len(items), seed)
    for step in range(1, 5 * 19 + 1):
        waves, labels = model.collate([items[number] for number in order.batch(step)])
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(waves), labels).backward()
        optimizer.step()
    torch.testing.assert_close(weights_of(sweep, "0001"), model.state_dict(), rtol=0, atol=0)

    best = sweep.module()
    right = sum(best(wave.unsqueeze(1)).argmax().item() == label for wave, label in test) / len(test)
    assert right == pytest.approx(sweep.status()["best"]["test"]["accuracy"])
    assert right > 0.7


LATENT = {
    "sde": {
        "task": f"{EXAMPLES}/latent_sde.py:LatentSDE",
        "hidden": 8,
        "backprop": {"values": ["checkpoint", "adjoint"]},
    }
}
BRIEF = {
    "metric": {"name": "elbo", "goal": "maximize"},
    "train": {"epochs": 3, "batch_size": 128, "steps_per_epoch": 2, "lr": 0.01},
}


def scores(sweep):
    status = sweep.status()
    assert [trial["warnings"] for trial in status["trials"]] == [[], []]
    return [*(trial["val"]["elbo"] for trial in status["trials"]), status["best"]["test"]["elbo"]]


@pytest.fixture(scope="module")
def latent(tmp_path_factory):
    return scores(sweep_of(tmp_path_factory.mktemp("latent") / "sweep", LATENT, **BRIEF))


def test_the_latent_sde_scores_the_same_on_the_simulated_device(tmp_path):
    device = on_sim()
    briefer = BRIEF | {"train": {"epochs": 1, "batch_size": 256, "lr": 0.01}}
    there, here = sweep_of(tmp_path / "sim", LATENT, **briefer, **device), sweep_of(tmp_path / "cpu", LATENT, **briefer)
    assert scores(there) == pytest.approx(scores(here), rel=1e-5)


@pytest.mark.gpu
def test_the_latent_sde_scores_the_same_on_a_gpu(latent, tmp_path):
    spec = {
        "models": LATENT,
        "search": {"method": "grid", "scheduler": "none"},
        "resources": {"device": "cuda"},
        **BRIEF,
    }
    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    subprocess.run([*SWEEPS, "launch", tmp_path / "spec.yaml", "--out", tmp_path / "sweep"], check=True)
    assert scores(sweeps.open_sweep(tmp_path / "sweep")) == pytest.approx(latent, rel=1e-2)


def test_the_latent_sde_scores_the_same_on_two_ranks(latent, cluster, tmp_path):
    sweep = sweep_of(tmp_path / "sweep", LATENT, cluster, resources={"ranks": 2}, **BRIEF)
    assert scores(sweep) == pytest.approx(latent, rel=1e-5)


def test_the_latent_sdes_adjoint_gives_its_encoder_the_gradient_of_direct_backprop(tmp_path):
    direct, adjoint = (
        weights_of(sweep_of(tmp_path / way, {"sde": LATENT["sde"] | {"backprop": way}}, **BRIEF), "0001")
        for way in ("direct", "adjoint")
    )
    torch.testing.assert_close(adjoint, direct, rtol=0, atol=1e-4)


def test_the_gans_samples_approach_the_known_mean_and_variance(tmp_path):
    generator = example("sde_gan", tmp_path / "sweep", {}).module().average
    torch.manual_seed(0)
    paths = generator(torch.randn(20_000, generator.state))
    decay = torch.tensor([math.exp(-2 * step / 8) for step in range(9)])
    torch.testing.assert_close(paths.mean(0), 1 - 2 * decay, rtol=0, atol=0.06)
    misses = (paths.var(0) - (0.25 + (0.09 - 0.25) * decay**2)).abs()
    assert misses.mean() < 0.06 and misses.max() < 0.11  # another CPU's rounding acts as another seed would


def test_the_translator_writes_digits_backwards(tmp_path):
    changes = {"train.epochs": 5, "train.lr": 0.02, "models.attention.hidden": 64, "models.attention.width": 16}
    module = example("seq2seq", tmp_path / "sweep", changes).module()
    strings = torch.randint(10, (20, 6), generator=torch.Generator().manual_seed(1)).tolist()
    assert sum(module.translate(digits) == digits[::-1] for digits in strings) >= 15
