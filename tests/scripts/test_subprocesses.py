"""Scripts that start other Python processes, under Python's default start method unless a test names one."""

import multiprocessing

import pytest

from tests.scripts.kit import launched, losses, output, result, spec_file, swept, trials

pytestmark = pytest.mark.slow

FAILS_IN_BACKWARD = """
    import multiprocessing, time, torch

    class Items(torch.utils.data.Dataset):
        transform = torch.nn.Identity()
        def __len__(self):
            return 4
        def __getitem__(self, index):
            time.sleep(0.1)
            return self.transform(torch.ones(1))

    def raise_after_workers_ran(gradient):
        time.sleep(0.5)
        pool.apply(Items().__getitem__, (0,))
        raise RuntimeError("in backward")

    if __name__ == "__main__":
        multiprocessing.set_start_method({start_method!r}, force=True)
        model, step, pool = torch.nn.Linear(1, 1), 0, multiprocessing.Pool(1)
        for epoch in range(2):
            for batch in torch.utils.data.DataLoader(Items(), num_workers=1):
                step += 1
                loss = model(batch).sum()
                if step == {failing_step}:
                    loss.register_hook(raise_after_workers_ran)
                loss.backward()
"""


@pytest.mark.parametrize(("start_method", "failing_step"), [(None, 5), ("fork", 1)])
def test_workers_that_call_modules_do_not_change_the_step_or_phase_of_a_failure(tmp_path, start_method, failing_step):
    source = FAILS_IN_BACKWARD.format(start_method=start_method, failing_step=failing_step)
    error = trials(swept(tmp_path, source))[0]["error"]
    assert (error["message"], error["phase"], error["step"]) == ("RuntimeError: in backward", "backward", failing_step)


DRAWS_IN_WORKERS = """
    import json, multiprocessing, random, subprocess, sys

    def draw_numbers(_=None):
        import numpy
        return [random.random(), numpy.random.random()]

    if sys.argv[1:] == ["child"]:
        print(json.dumps(draw_numbers()))
    elif __name__ == "__main__":
        draws = [json.loads(subprocess.check_output([sys.executable, __file__, "child"])) for _ in range(2)]
        for start_method in (None, "fork", "spawn"):
            with multiprocessing.get_context(start_method).Pool(1, maxtasksperchild=1) as pool:
                draws += pool.map(draw_numbers, range(2), chunksize=1)
        json.dump([draw_numbers(), *draws], open("result.json", "w"))
        print("loss 1")
"""


@pytest.mark.cold_start
def test_each_process_draws_other_random_numbers_and_the_main_process_is_reproducible(tmp_path):
    first_run, second_run = (result(swept(tmp_path / name, DRAWS_IN_WORKERS)) for name in ("first", "second"))
    assert len({number for draws in first_run for number in draws}) == 2 * len(first_run) == 18
    assert first_run[:3] == second_run[:3]


@pytest.mark.skipif(multiprocessing.get_all_start_methods()[0] == "fork", reason="fork needs no guard")
@pytest.mark.parametrize("statement", ["multiprocessing.Pool(1).map(abs, [1])", "multiprocessing.Process().start()"])
def test_a_script_without_a_main_guard_stops_the_sweep_with_the_line_and_the_fix(tmp_path, statement):
    source = f"import multiprocessing, time\n{statement}\ntime.sleep(20)"
    completed = launched(spec_file(tmp_path, source, {"resources": {"step_time_limit": 10}}))
    message = " ".join(completed.stderr.split())
    assert completed.returncode == 2, completed.stdout
    assert "train.py:2" in message and 'if __name__ == "__main__":' in message


def test_a_worker_receives_the_wandb_run_and_its_config(tmp_path):
    source = """
        import multiprocessing, wandb

        def log_score(run, config, image):
            run.log({"loss": config.rate + run.config.offset, "image": image})

        if __name__ == "__main__":
            run = wandb.init(config={"offset": 1})
            worker = multiprocessing.Process(target=log_score, args=(run, wandb.config, wandb.Image(0)))
            worker.start()
            worker.join()
    """
    sweep = swept(tmp_path, source, printed={}, rate=0.5)
    assert losses(sweep) == [1.5], output(sweep)
