"""Every trial sees the same data, in splits that are apart, or the sweep says why not."""

import json
import os
import subprocess
import sys

import pytest
import torch

import sweeps
from tests.sweeping import cli, command, fresh_cli
from tests.tasks.written import launched, refusal_of, trials_of, write_task

pytestmark = pytest.mark.slow
HERE = ("--address", "in-process")
FLAGS = {"flag": {"values": [0, 1, 2]}}


def with_data(body, top=""):
    """A task that takes any items, and whose `data` has that body."""
    return (
        f'{top}\nN = {{"train": 300, "val": 100, "test": 100}}\n'
        'PART = {"train": slice(300), "val": slice(300, 400), "test": slice(400, 500)}\n'
        f"class Task(Base):\n    def data(self, split):\n        {body}\n"
        "    def collate(self, items):\n        return torch.ones(len(items), 1), torch.ones(len(items), 1)\n"
    )


def statuses(sweep):
    return [trial["status"] for trial in sweeps.open_sweep(sweep).status()["trials"]]


def test_data_with_no_argument_is_called_once_in_a_trial_and_gives_every_split(tmp_path):
    code = """
    class Task(Base):
        def data(self):
            print("read")
            x = torch.ones(8, 1)
            return {"train": TensorDataset(x, 2 * x), "val": TensorDataset(x, 3 * x), "test": TensorDataset(x, 5 * x)}
    """
    assert launched(write_task(tmp_path, code, train={"optimizer": "sgd", "lr": 0.5, "epochs": 1})).returncode == 0
    best = sweeps.open_sweep(tmp_path / "sweep").status()["best"]  # one step takes the weight to 2
    assert (best["val"]["loss"], best["test"]["loss"]) == (1, 9)
    assert (tmp_path / "sweep/trials/0001/output.log").read_text().startswith("read\n--- 0001 m test")


OVERLAPPING = {
    "inputs, then noise": "x = torch.randn(N[split], 3); return TensorDataset(x, x.sum(1) + torch.randn(len(x)))",
    "by NumPy": "x = np.random.randn(N[split], 3); return list(zip(x, np.random.randn(len(x))))",
    "item by item": "return [(random.random(), random.random()) for _ in range(N[split])]",
    "scaled apart": "x = torch.randn(N[split], 3); return (x - x.mean(0)) / x.std(0)",
    "paths by time": "return torch.stack([torch.randn(N[split]) for _ in range(9)], 1).cumsum(1)",
    "shuffled after": "return torch.randn(N[split], 3)[torch.randperm(N[split])]",
    "tokens": "return [torch.randint(50, (random.randint(4, 9),)) for _ in range(N[split])]",
    "rows of a table": "return torch.arange(1000.0).view(-1, 1).sin()[torch.randperm(1000)[: N[split]]]",
    "its own seed": "return np.random.default_rng(7).normal(size=(N[split], 3))",
    "a few": "return torch.rand(12 if split == 'train' else 6, 2)",
    "class by class": "x = [torch.randn(N[split] // 5, 2) + 9 * c for c in range(5)]; "
    "return torch.cat(x)[torch.randperm(N[split])]",
    "a walk, scaled apart": "x = torch.randn(N[split] + 8).cumsum(0); return (x / x.std() - x.mean()).unfold(0, 9, 1)",
    "the test alone": "x = torch.randn(500, 3); return x[:100] if split == 'test' else x[PART[split]]",
}


@pytest.mark.parametrize("how", OVERLAPPING)
def test_splits_that_repeat_each_others_draws_are_refused(tmp_path, how):
    assert 'overlaps data("train")' in refusal_of(write_task(tmp_path, with_data(OVERLAPPING[how])))


def test_a_test_split_that_repeats_the_draws_of_validation_is_refused(tmp_path):
    body = "return torch.randn(300, 3).exp() if split == 'train' else np.random.randn(100, 3)"
    assert 'data("test") overlaps data("val")' in refusal_of(write_task(tmp_path, with_data(body)))


APART = {
    "one random split": "return random_split(torch.randn(500, 3), [300, 100, 100])[list(N).index(split)]",
    "then noise": "x = torch.randn(500, 3)[PART[split]]; return x + 0.1 * torch.randn_like(x)",
    "eight inputs": "x = torch.randint(2, (N[split], 3)); return TensorDataset(x, x.sum(1) + torch.randn(len(x)))",
    "a truth table": "return [(torch.tensor([n & 1, n & 2, n & 4]), n % 3) for n in range(8)]",
    "a grid": "x = torch.linspace(0, 1, 64); return TensorDataset(x, x.sin())",
    "numbered": "return [(x, n, n % 3) for n, x in enumerate(torch.randn(500, 3)[PART[split]])]",
    "windows": "return torch.randn(520).cumsum(0).unfold(0, 20, 1)[PART[split]] + torch.randn(N[split], 1) / 99",
    "the same series later": "return (9 * torch.randn(200, 1) + torch.randn(200, 500))[:, PART[split]][:, :9]",
    "a few duplicates": "x = torch.randn(500, 3); x[300:310] = x[:10]; return x[PART[split]]",
    "a seed each": "return np.random.default_rng(len(split)).normal(size=(N[split], 3))",
    "one held-out part": "return random_split(torch.randn(500, 3), [400, 100])[split != 'train']",
    "augmented": "return Jittered(torch.randn(500, 3)[PART[split]])",
}
JITTERED = """
class Jittered(Dataset):
    def __init__(self, x): self.x, self.generator = x, np.random.default_rng()
    def __len__(self): return len(self.x)
    def __getitem__(self, n): return self.x[n] + self.generator.normal()
"""


@pytest.mark.parametrize("how", APART)
def test_overlap_that_the_data_honestly_has_is_allowed(tmp_path, how):
    status = trials_of(write_task(tmp_path, with_data(APART[how], JITTERED), train={"batch_size": 100})).status()
    assert [(trial["status"], trial["warnings"]) for trial in status["trials"]] == [("completed", [])]


UNREPEATABLE = {
    "a generator at the top": ("rng = np.random.default_rng(0)", "return rng.permutation(500)[PART[split]] / 7"),
    "no seed": ("", "return np.random.default_rng().normal(size=(500, 3))[PART[split]]"),
    "a list shuffled in place": ("ROWS = list(range(500))", "random.shuffle(ROWS); return ROWS[PART[split]]"),
    "the constructor's draws": (
        "class Base(Base):\n    def __init__(self, flag): super().__init__(); self.x = torch.randn(500, 3)",
        "return self.x[PART[split]]",
    ),
}


@pytest.mark.parametrize("how", UNREPEATABLE)
def test_data_that_differs_at_each_call_is_refused_before_any_trial(tmp_path, how):
    top, body = UNREPEATABLE[how]
    assert "gives other data each time" in refusal_of(write_task(tmp_path, with_data(body, top), FLAGS))


def test_data_may_depend_on_a_setting_but_not_on_anything_else(tmp_path, monkeypatch):
    body = "return torch.randn(500, 3)[PART[split]] * (1 + self.flag) + float(os.environ['SHIFT'])"
    monkeypatch.setenv("SHIFT", "0")
    sweep = trials_of(write_task(tmp_path, with_data(body), FLAGS, search={"trials": 2}))
    monkeypatch.setenv("SHIFT", "1")
    done = command("resume", sweep.path, "--trials", 3, *HERE)
    assert (done.returncode, "train has other items" in done.stderr) == (2, True)
    assert statuses(sweep.path) == ["completed"] * 2


READS = """
class Task(Base):
    def data(self, split):
        x = torch.ones(4000, 1)
        return TensorDataset(x, torch.tensor(np.loadtxt("y.txt"), dtype=torch.float32).view(-1, 1))

    def after_step(self, step):
        if self.flag == 1 and Path("edited.txt").exists():
            Path("edited.txt").replace("y.txt")
"""


def test_a_file_that_is_edited_stops_the_sweep_until_it_is_put_back(tmp_path):
    """One value of 4,000 changes, which no sample would find, and the file's size does not."""
    original = "2\n" * 4000
    (tmp_path / "y.txt").write_text(original)
    (tmp_path / "edited.txt").write_text(original[:-2] + "0\n")
    done, sweep = launched(write_task(tmp_path, READS, FLAGS, train={"batch_size": 4000})), tmp_path / "sweep"
    assert (done.returncode, "y.txt has other contents" in done.stdout) == (1, True)
    assert statuses(sweep) == ["completed", "completed", "interrupted"]
    assert "y.txt has other contents" in command("resume", sweep, *HERE).stderr
    (tmp_path / "y.txt").unlink()
    assert "y.txt is gone" in command("resume", sweep, *HERE).stderr
    (tmp_path / "y.txt").write_text(original)
    assert command("resume", sweep, *HERE).returncode == 0
    assert len({trial["val"]["loss"] for trial in sweeps.open_sweep(sweep).status()["trials"]}) == 1


def test_a_large_file_is_known_by_its_size_and_time_and_a_log_is_no_data(tmp_path):
    with (tmp_path / "large.bin").open("wb") as file:
        file.truncate(1 << 30)
    os.utime(tmp_path / "large.bin", (1e9, 1e9))
    body = "open('large.bin').close(); open('log', 'a').write('.'); open('log').read(); return super().data(split)"
    sweep = trials_of(write_task(tmp_path, with_data(body), FLAGS, search={"trials": 2}))
    assert statuses(sweep.path) == ["completed"] * 2
    (tmp_path / "large.bin").touch()
    assert "touch -d @1000000000" in command("resume", sweep.path, "--trials", 3, *HERE).stderr


def test_a_cache_that_torch_writes_at_each_reading_is_no_changed_data(tmp_path):
    body = "torch.save(os.urandom(8), 'cache.pt'); open('cache.pt', 'rb').close(); return super().data(split)"
    assert statuses(trials_of(write_task(tmp_path, with_data(body), FLAGS)).path) == ["completed"] * 3


def test_a_sparse_item_is_not_made_dense(tmp_path):
    item = "torch.sparse_coo_tensor([[n], [n]], [1.0], (10**6, 10**6), check_invariants=True)"
    body = f"return [{item} for n in range(500)[PART[split]]]"
    assert statuses(trials_of(write_task(tmp_path, with_data(body))).path) == ["completed"]


def test_what_data_makes_of_a_seeds_weights_is_no_changed_data(tmp_path):
    body = "self.start = torch.ones(2) * self.luck * self.flag; return super().data(split)"
    top = "class Base(Base):\n    def __init__(self, flag): super().__init__(flag); self.luck = torch.rand(()).item()"
    sweep = trials_of(write_task(tmp_path, with_data(body, top), FLAGS, search={"repeats": 2}))
    assert [len(trial["repeats"]["scores"]) for trial in sweep.status()["trials"]] == [2] * 3


def test_a_large_tensor_that_data_fills_in_place_reaches_validation_and_the_module(tmp_path):
    code = """
    class Task(Base):
        def __init__(self):
            super().__init__()
            self.table = torch.zeros(500_000)
            self.register_buffer("saved", torch.zeros(500_000))

        def data(self, split):
            self.table.fill_(3)
            self.saved = torch.ones(500_000)
            return super().data(split)

        def evaluate(self, batches):
            return {"loss": self.table[-1] + self.saved[-1]}
    """
    sweep = trials_of(write_task(tmp_path, code))
    assert (sweep.status()["best"]["val"]["loss"], sweep.module().evaluate(None)["loss"]) == (4, 4)
    assert (sweep.path / "trials/0001/from-data.pt").stat().st_size < 3_000_000


MADE_AGAIN = {
    "a closure": "self.kept = lambda: scale",
    "a dataset that the model reads": "self.kept = Scaled(x)",
}


@pytest.mark.parametrize("how", MADE_AGAIN)
def test_a_module_that_needs_its_data_again_gets_the_same_or_is_refused(tmp_path, monkeypatch, how):
    code = f"""
    class Scaled(TensorDataset):
        def __call__(self): return self.tensors[0].max().item()

    class Task(Base):
        def data(self, split):
            x = torch.ones(8, 1) * (scale := float(os.environ["SCALE"]))
            {MADE_AGAIN[how]}
            return TensorDataset(x, x)

        def scale(self):
            return self.kept()
    """
    monkeypatch.setenv("SCALE", "3")
    sweep = trials_of(write_task(tmp_path, code))
    assert sweep.module().scale() == 3
    monkeypatch.setenv("SCALE", "4")
    with pytest.raises(sweeps.InputError, match="train has other items"):
        sweep.module()


EDITED = """
import sys, sweeps
sys.path.insert(0, sys.argv[2])
import constants
print(sweeps.open_sweep(sys.argv[1]).module().scale, constants.SCALE, sys.modules["constants"] is constants)
"""


def test_a_module_is_built_with_the_sweeps_copy_though_the_caller_has_imported_an_edited_one(tmp_path):
    for folder in ("library", "project"):
        (tmp_path / folder).mkdir()
    (tmp_path / "library/constants.py").write_text("SCALE = 2")
    code = f"sys.path.append('{tmp_path}/library')\nimport constants\nclass Task(Base): scale = constants.SCALE"
    sweep = trials_of(write_task(tmp_path / "project", code))
    (tmp_path / "library/constants.py").write_text("SCALE = 30")
    assert subprocess.check_output([sys.executable, "-c", EDITED, sweep.path, tmp_path / "library"]) == b"2 30 True\n"


IMPORTS = """
import importlib
sys.path.insert(0, os.path.abspath("../library"))
from beside_the_spec import SCALE
import far.away

class Task(Base):
    def loss(self, batch, step):
        late = importlib.import_module("by_" + "name")
        return super().loss(batch, step) * SCALE * far.away.SCALE * late.SCALE * float(far.away.NOTE.read_text())
"""


def test_every_local_module_that_a_task_imports_is_kept_as_it_was(tmp_path):
    for folder in ("project/source", "library/far"):
        (tmp_path / folder).mkdir(parents=True)
    files = [tmp_path / name for name in ("project/beside_the_spec.py", "project/by_name.py", "library/far/away.py")]
    for file in files:
        file.write_text("SCALE = 2\nimport pathlib\nNOTE = pathlib.Path(__file__).with_name('note.txt')")
    (tmp_path / "library/far/note.txt").write_text("1")
    project = tmp_path / "project"
    spec = json.loads(write_task(project / "source", IMPORTS, FLAGS, train={"lr": 1e-9}).read_text())
    spec["models"]["m"]["task"] = "source/task.py:Task"
    (project / "spec.yaml").write_text(json.dumps(spec))
    assert cli("launch", "spec.yaml", "--trials", 1, "--out", "sweep", *HERE, cwd=project).returncode == 0
    for file in files[::2]:
        file.write_text(file.read_text().replace("2", "0.5"))
    files[1].unlink()
    assert cli("resume", "sweep", "--trials", 2, *HERE, cwd=project).returncode == 0
    scores = [trial["val"] for trial in sweeps.open_sweep(project / "sweep").status()["trials"]]
    assert scores == [{"loss": pytest.approx(4 * 2**3)}] * 2


WORDS = """
class Task(nn.Module):
    def __init__(self, flag=0):
        super().__init__()

    def data(self, split):
        words = Path("words.txt").read_text().split()
        if split == "train":
            self.vocabulary = {word: number for number, word in enumerate(set(words))}
            self.table = nn.Embedding(len(self.vocabulary), 2)
        self.everything = TensorDataset(torch.zeros(1_000_000))
        return [(self.vocabulary[word], int(word[1:]) % 2) for word in words]

    def loss(self, batch, step):
        return nn.functional.cross_entropy(self.table(batch[0]), batch[1])
"""
GUESSES = """
import sys, sweeps
module = sweeps.open_sweep(sys.argv[1]).module()
print(sum(module.table.weight[module.vocabulary[f"w{n}"]].argmax().item() == n % 2 for n in range(40)))
"""


def words_task(folder, **search):
    (folder / "words.txt").write_text(" ".join(f"w{n}" for n in range(40)))
    return write_task(folder, WORDS, FLAGS, train={"lr": 0.5, "epochs": 3}, search=search)


@pytest.mark.cold_start
def test_a_vocabulary_from_a_set_resumes_and_comes_with_the_module_when_its_source_is_gone(tmp_path):
    def hashed(seed):
        return os.environ | {"PYTHONHASHSEED": seed}

    sweep = tmp_path / "sweep"
    assert fresh_cli("launch", words_task(tmp_path, trials=1), "--out", sweep, *HERE, env=hashed("1")).returncode == 0
    assert fresh_cli("resume", sweep, "--trials", 2, *HERE, env=hashed("2")).returncode == 0
    (tmp_path / "words.txt").unlink()
    assert int(subprocess.check_output([sys.executable, "-c", GUESSES, sweep], env=hashed("3"))) == 40
    assert len({trial["val"]["loss"] for trial in sweeps.open_sweep(sweep).status()["trials"]}) == 1
    stored = sorted(sweep.glob("trials/*/*.pt"))
    assert all(torch.load(file, weights_only=True) and file.stat().st_size < 50_000 for file in stored)
    assert [b"w39" in file.read_bytes() for file in stored] == [False, True] * 2


@pytest.mark.cold_start
def test_a_vocabulary_from_a_set_is_the_same_on_every_worker(cluster, tmp_path):
    sweep = sweeps.launch(words_task(tmp_path, trials=1), out=tmp_path / "sweep", address=cluster.address, quiet=True)
    trials = sweep.resume(2, address=cluster.address, quiet=True).status()["trials"]
    assert len({trial["attempts"][0]["places"][0]["pid"] for trial in trials}) > 1
    assert len({trial["val"]["loss"] for trial in trials}) == 1


def test_an_object_that_data_left_is_made_again_and_gets_the_values_that_it_had(tmp_path, monkeypatch):
    code = """
    class Words:
        def __init__(self):
            self.order = list(os.environ["ORDER"])

    class Task(Base):
        def data(self, split):
            self.words = Words()
            return super().data(split)
    """
    monkeypatch.setenv("ORDER", "abc")
    sweep = trials_of(write_task(tmp_path, code))
    monkeypatch.setenv("ORDER", "cab")
    assert sweep.module().words.order == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("steps", "wanted"), [(None, [[0, 1, 2], [3, 4, 5], [6, 7]] * 2), (2, [[0, 1, 2], [3, 4, 5], [6, 7], [0, 1, 2]])]
)
def test_without_shuffling_the_items_come_in_order(tmp_path, steps, wanted):
    code = """
    class Task(Base):
        def data(self, split):
            return torch.arange(8)

        def loss(self, batch, step):
            if self.training:
                print(batch.tolist())
            return self.weight.sum()
    """
    sweep = trials_of(write_task(tmp_path, code, train={"shuffle": False, "batch_size": 3, "steps_per_epoch": steps}))
    assert list(map(json.loads, (sweep.path / "trials/0001/output.log").read_text().splitlines())) == wanted
