"""Seeds the global generators of a script's processes, so that a script without a seed of its own can be replayed."""

import atexit
import os
import random
from collections.abc import Callable
from functools import cache
from typing import Any

from sweeps.trainers.scripts.inside.link import Link
from sweeps.trainers.scripts.inside.patching import on_import, wrap


def install(link: Link) -> None:
    """Seed each generator where it would take the system's entropy: once, in the process that imports it."""

    @cache
    def get_seed(process_id: int) -> int:
        seed, process_index = link.attempt.seed + link.rank, link.channel.allocate_process_index(link.rank)
        return random.Random(f"{seed}/{process_index}").getrandbits(32) if process_index else seed

    def seed_generator(module: Any, function_name: str, get_state: Callable[[], object]) -> None:
        """Report it if the script draws from that seed, before it has set one of its own."""
        getattr(module, function_name)(get_seed(os.getpid()))
        initial_state = get_state()

        @cache
        def check_unused() -> None:
            if get_state() != initial_state:
                link.report_dependency()

        def seed_again(seed: Any, *args: Any, **kwargs: Any) -> Any:
            if not link.muted:
                check_unused()
            return seed(*args, **kwargs)

        wrap(module, function_name, seed_again)
        atexit.register(check_unused)

    def seed_numpy(module: Any) -> None:
        seed_generator(module, "seed", lambda: (module.get_state()[1].tobytes(), module.get_state()[2]))

    seed_generator(random, "seed", random.getstate)
    on_import("numpy.random", seed_numpy)
    on_import("torch", lambda module: seed_generator(module, "manual_seed", lambda: module.get_rng_state().tolist()))
