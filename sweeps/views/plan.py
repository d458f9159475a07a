"""What a dry run shows."""

from rich.console import Console

from sweeps.record.folder import Folder
from sweeps.spec.blocks import Block
from sweeps.spec.schema import Spec
from sweeps.spec.space import Choice
from sweeps.views.console import plain_table, print_pairs
from sweeps.views.wording import counted, duration, printable


def print_plan(console: Console, folder: Folder, spec: Spec, blocks: dict[str, Block], about: dict[str, str]) -> None:
    """`about` is what the task says of itself."""
    search, resources = spec.search, spec.resources
    trials = counted(search.trials or 0, "trial")
    aim = f"to {spec.ranking.goal} val {spec.ranking.metric.label}"
    seeds = f", then {search.repeats} seeds for the best" if search.repeats > 1 else ""
    limit = f", for at most {duration(search.time_limit)}" if search.time_limit else ""
    pairs = {
        "search": f"{trials} by {search.method}, scheduler {search.scheduler}, {aim}{seeds}{limit}",
        "resources": f"device {resources.device}, {counted(resources.ranks, 'rank')} a trial",
        "folder": str(folder.path),
    }
    print_pairs(console, {name: text for name, text in about.items() if text} | pairs)
    for block in blocks.values():
        for warning in block.warnings:
            console.print(printable(f"warning: {warning}"), style="yellow", soft_wrap=True)
    table = plain_table("model", "setting", "values")
    for name, block in blocks.items():
        for place, (axis, space) in enumerate(block.spaces.items() or [("", Choice(("the defaults",)))]):
            values = (", " if isinstance(space, Choice) else " to ").join(map(str, space.extremes()))
            table.add_row("" if place else name, axis, printable(values))
    console.print("", table, "\nThis was a dry run: nothing was started or written.", sep="")
