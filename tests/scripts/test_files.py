"""A script sees its project, and changes nothing in it."""

import os
import random
import subprocess
from functools import partial

import pytest

import sweeps
from sweeps.trainers.scripts.sandbox import mirror
from sweeps.trainers.scripts.sandbox.project import MAX_DIRECTORY_ENTRIES, find_project_root
from tests.scripts.kit import call_on_kernel, contents, describe_tree, losses, result, spec_of, swept, trials, written
from tests.sweeping import run_sweep

pytestmark = pytest.mark.slow
LARGE = b"0" * (mirror.MAX_COPIED_FILE_BYTES + 1)  # so that a mirror links it
TWO_TRIALS = {"n": {"values": [1, 2]}}
PRINT_N = "import sys; print('loss', sys.argv[-1][4:])"


@pytest.fixture(params=["full", "docker"])
def kernel(request):
    return request.param


@pytest.fixture
def sweep_project(kernel, tmp_path):
    """Return a function that sweeps `project/src/train.py`, and checks that the project is unchanged."""

    def sweep_script(text, sections=None, **block):
        spec = spec_of(written(tmp_path, text, "project/src/train.py"), sections, **block)
        before = describe_tree(tmp_path / "project")
        try:
            return call_on_kernel(kernel, run_sweep, spec, tmp_path / "sweep")
        finally:
            assert describe_tree(tmp_path / "project") == before

    return sweep_script


def test_whatever_a_trial_does_to_files_it_does_to_its_own(sweep_project, tmp_path):
    for name in ("written", "appended", "patched", "removed", "renamed", "cut", ".cache/held", "logs/old", "runs/1"):
        written(tmp_path / "project/src", "", name).write_bytes(LARGE)
    written(tmp_path / "project", "beside", "data/rows")
    text = f"""
        import json, os, pathlib, shutil, sys, tempfile
        seen = [os.path.getsize(name) for name in ("written", "appended", ".cache/held", "logs/old")]
        seen += [open("../data/rows").read(), (pathlib.Path(__file__).resolve().parent / "removed").exists()]
        open("written", "w").write(sys.argv[1])
        open("appended", "a").write("more")
        open("patched", "r+b").write(b"1")
        open("../data/rows", "w").write("changed")
        os.remove("removed"), os.rename("renamed", "moved"), os.truncate("cut", 1), os.rename("runs", "old-runs")
        shutil.rmtree("logs"), shutil.rmtree(".cache"), os.replace(tempfile.mkstemp()[1], "replaced")
        json.dump(seen, open("result.json", "w"))
        {PRINT_N}
    """
    sweep = sweep_project(text, **TWO_TRIALS)
    for number, trial in enumerate(("0001", "0002"), 1):
        assert result(sweep, trial) == [*[len(LARGE)] * 4, "beside", True]
        files = contents(sweep.files(trial))
        assert (files["written"], files["appended"]) == (b"--n=%d" % number, LARGE + b"more")
        assert (files["patched"], files["cut"], "train.py" in files) == (b"1" + LARGE[1:], b"0", False)
        assert (files["replaced"], files[f"_outside{tmp_path}/project/data/rows"]) == (b"", b"changed")


@pytest.mark.parametrize("directory", ["../checkpoints", ".checkpoints"])
def test_libraries_and_programs_write_their_own_copies(sweep_project, tmp_path, directory):
    names = ["arrow", "copied", "redirected", "saved.pt", "exported.pt2"]
    for name in names:
        written(tmp_path / "project/src", "", "data")
        written(tmp_path / "project/src", "", f"{directory}/{name}").write_bytes(LARGE)
    text = f"""
        import json, os, pyarrow, pyarrow.parquet, torch
        pyarrow.parquet.write_table(pyarrow.table({{"x": [1]}}), "{directory}/arrow")
        os.system("cp train.py {directory}/copied && echo 1 > {directory}/redirected")
        torch.save(7, "{directory}/saved.pt")
        torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(1),)), "{directory}/exported.pt2")
        print("loss", sum(0 < os.path.getsize("{directory}/" + name) < 100_000 for name in {names}))
    """
    sweep = sweep_project(text)
    assert losses(sweep) == [len(names)]
    assert sorted(path.name for path in sweep.files().rglob("*") if path.is_file()) == sorted(names)


def test_a_resolved_directory_is_removed_only_for_the_trial(sweep_project, tmp_path):
    written(tmp_path / "project", "", "outputs/run/model.pt").write_bytes(LARGE)
    text = """
        import pathlib, shutil
        shutil.rmtree(pathlib.Path("../outputs").resolve())
        print("loss", int(pathlib.Path("../outputs").exists()))
    """
    assert losses(sweep_project(text)) == [0]


@pytest.mark.parametrize("line", ["open(PATH, 'w')", "subprocess.run(['cp', 'train.py', PATH], check=True)"])
def test_a_write_by_its_real_path_is_redirected_or_else_stops_the_sweep(sweep_project, kernel, tmp_path, line):
    path = written(tmp_path / "project/src", "weights", "model")
    run = partial(sweep_project, f"import subprocess; PATH = {str(path)!r}; {line}; {PRINT_N}", **TWO_TRIALS)
    if kernel == "full":
        assert (run().files() / "model").read_text() != "weights"
    else:
        with pytest.raises(sweeps.InputError, match=rf"shared: \[{path}\]"):
            run()


def test_a_denied_write_that_the_script_tolerates_stops_nothing(sweep_project, kernel, tmp_path):
    written(tmp_path / "project", "VALUE = 3", "library.py")
    text = f"""
        import os, sys
        sys.dont_write_bytecode = False
        sys.path.append({str(tmp_path / "project")!r})
        import library
        os.system("touch {tmp_path}/project/log")
        print("loss", library.VALUE)
    """
    sweep = sweep_project(text)
    warnings = [warning["message"] for warning in trials(sweep)[0]["warnings"]]
    assert (losses(sweep), ["project/log" in text for text in warnings]) == ([3], [True] * (kernel == "docker"))


def test_a_change_that_no_trial_made_fails_no_trial(kernel, tmp_path):
    (log := written(tmp_path / "work", "", "nohup.out")).write_bytes(LARGE)
    with subprocess.Popen(["sh", "-c", f"while echo line >> {log}; do sleep 0.01; done"]) as writer:
        try:
            sweep = call_on_kernel(kernel, swept, tmp_path, f"import time; time.sleep(0.1); {PRINT_N}", **TWO_TRIALS)
        finally:
            writer.kill()
    assert (losses(sweep), contents(sweep.files()), log.stat().st_size > len(LARGE)) == ([1, 2], {}, True)


def test_a_write_into_a_large_directory_touches_none_of_its_files(sweep_project, kernel, tmp_path):
    (data := tmp_path / "project/data").mkdir(parents=True)
    for number in range(mirror.MAX_EXPANDED_ENTRIES + 1):
        (data / str(number)).touch()
    text = """
        import os
        open("../data/index", "w")
        print("loss", sum(len(files) for *_, files in os.walk(os.environ["SWEEPS_TRIAL"])))
    """
    if kernel == "full":
        assert losses(sweep_project(text))[0] < 50
    else:
        with pytest.raises(sweeps.InputError, match=rf"shared: \[{data}/index\]"):
            sweep_project(text)


def test_a_huge_file_and_a_crowded_directory_are_not_copied(kernel, tmp_path):
    os.truncate(written(tmp_path / "work", "", "huge"), 100 << 30)  # sparse
    for number in range(MAX_DIRECTORY_ENTRIES + 1):
        written(tmp_path / "work", "{}", f"items/{number}.json")
    text = "import os; print('loss', os.path.getsize('huge') + len(os.listdir('items')))"
    sweep = call_on_kernel(kernel, swept, tmp_path, text)
    assert losses(sweep) == [(100 << 30) + MAX_DIRECTORY_ENTRIES + 1]
    assert sum(map(len, contents(sweep.path).values())) < 1 << 20


@pytest.mark.parametrize("shared", ["cache", "cache/count.txt"])
def test_a_shared_path_is_written_in_place(kernel, tmp_path, shared):
    text = """
        import os, sys
        os.makedirs("cache", exist_ok=True)
        with open("cache/count.txt", "a") as file:
            print("loss", 10 * file.tell() + int(sys.argv[1][4:]))
            file.write(".")
    """
    assert losses(call_on_kernel(kernel, swept, tmp_path / "apart", text, **TWO_TRIALS)) == [1, 2]
    assert losses(call_on_kernel(kernel, swept, tmp_path, text, shared=[shared], **TWO_TRIALS)) == [1, 12]
    assert (tmp_path / "work/cache/count.txt").read_text() == ".."


def test_on_a_bare_kernel_a_project_that_is_shared_whole_runs_in_place(tmp_path):
    text = "open('model', 'w'); print('loss 1')"
    sweep = call_on_kernel("bare", swept, tmp_path, text, shared=[str(tmp_path)])
    assert (losses(sweep), (tmp_path / "work/model").exists()) == ([1], True)


def test_two_trials_that_save_to_one_path_outside_the_project_stop_the_sweep(sweep_project, tmp_path):
    with pytest.raises(sweeps.InputError, match=r"both save to .*shared"):
        sweep_project(f"import torch; torch.save(1, '{tmp_path}/model.pt'); {PRINT_N}", n={"values": [1, 2, 3]})
    assert len(trials(sweeps.open_sweep(tmp_path / "sweep"))) == 2


@pytest.mark.parametrize("line", ["open('../../results', 'w')", "import torch; torch.save(1, PATH)"])
def test_a_file_from_before_the_sweep_outside_the_project_is_not_overwritten(tmp_path, line):
    os.utime(outside := written(tmp_path, "mine", "results"), (0, 0))
    with pytest.raises(sweeps.InputError, match="results, which is outside project_root"):
        swept(tmp_path / "project", line.replace("PATH", repr(str(outside))))
    assert outside.read_text() == "mine"


def test_a_link_to_a_device_does_not_protect_the_device(sweep_project, tmp_path):
    written(tmp_path / "project", "", "README").with_name("log").symlink_to(os.devnull)
    assert losses(sweep_project("import os; open(os.devnull, 'w'); print('loss 1')")) == [1]


def test_a_file_larger_than_one_message_comes_back_whole(tmp_path):
    sweep = swept(
        tmp_path, "import random; open('big', 'wb').write(random.Random(0).randbytes(40 << 20)); print('loss 1')"
    )
    assert (sweep.files() / "big").read_bytes() == random.Random(0).randbytes(40 << 20)


def test_the_default_project_root_is_the_git_work_tree_and_never_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    for marker in (".git", "repository/.git"):
        (home / marker).mkdir(parents=True)
    assert find_project_root(home / "repository/a/b") == home / "repository"
    assert find_project_root(home / "a/b/c", home / "a/b/c") == home / "a/b"
    assert find_project_root(home / "a/b/c", home / "a") == home / "a"
    assert find_project_root(home / "a", home) == home / "a"


def test_a_script_in_the_home_directory_changes_only_its_caches(kernel, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "work"))
    (tmp_path / "work/.cache").mkdir(parents=True)
    text = "import os; open('model', 'w'); open(os.path.expanduser('~/.cache/download'), 'w'); print('loss 1')"
    sweep = call_on_kernel(kernel, swept, tmp_path, text)
    assert (set(contents(tmp_path / "work")), set(contents(sweep.files()))) == (
        {"train.py", ".cache/download"},
        {"model"},
    )


def test_a_project_root_that_does_not_contain_the_script_is_refused(tmp_path):
    with pytest.raises(sweeps.InputError, match=r"project_root: .* does not contain"):
        swept(tmp_path, "", {"project_root": str(tmp_path / "other")})
