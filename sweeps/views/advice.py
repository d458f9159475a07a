"""What to try after a failure. What an experiment or a trace has shown comes before what the error's text suggests."""

from collections.abc import Iterable

from sweeps.policy.errors import family_of
from sweeps.policy.triage import diagnosis
from sweeps.record.folder import Folder
from sweeps.record.trial import AttemptState, Trial
from sweeps.trainers.reports import Alert, Failure
from sweeps.views.triage_summary import cure, replay_of
from sweeps.views.wording import command, located

_BY_CURE = {
    "repeat": "If it comes back on the same node, suspect that node's hardware.",
    "other_gpu": (
        "Look for Xid errors in that node's kernel log, and compare the card's model and driver with the others'."
    ),
    "single_rank": "The fault needs several ranks: check NCCL, and that every rank takes the same branches.",
    "kernels_off": "Please report it to sde-sweeps, with this note.",
    "cudnn_off": (
        "The fault is in cuDNN's path, and torch.backends.cudnn.enabled = False avoids it. Try another torch or cuDNN "
        "version, and report it with this note."
    ),
    "full_precision": (
        "The fault needs reduced precision, and float16 ends at 65,504. Run that part outside autocast, on .float() "
        "of its inputs, or keep this model in float32."
    ),
    "micro_batch": "The fault depends on the batch's size. Try a smaller batch or another torch version.",
}
_UNEXPLAINED = (
    "Passing on the CPU does not clear the code, so look first for a branch that it takes only on the device. If there "
    "is none, try another torch version, and run `sweeps doctor` on that node."
)
_BY_DIAGNOSIS = {
    "data": "Fill in or leave out such items, before the data is scaled. No learning rate will help.",
    "weights": "Lower the learning rate, and clip the gradients. At the first step, look at how the weights are made.",
    "overflow": (
        "Lower the learning rate, and clip the gradients. At the first step, scale the inputs down, bound the "
        "argument of an exp, or give a solver smaller steps."
    ),
    "domain": (
        "Keep that operation's argument away from where it or its gradient is undefined: clamp it, pass it through "
        "softplus, or add a small epsilon. A torch.where after it does not protect the gradient."
    ),
    "growth": (
        "A smaller batch would only put it off. Keep .item() or .detach().cpu() of a step's tensors, and do not store "
        "an adjoint's solution on the module that it solves."
    ),
    "graphs": "Validate under torch.no_grad().",
}
_BY_OPERATION = {
    "ctc_loss": "A target is longer than its input allows. Give it more output steps, or pass zero_infinity=True.",
    "masked_fill": "A row is probably masked whole. Leave one place open, or mask with torch.finfo(x.dtype).min.",
    "mean": "It is the mean of nothing. Skip a batch in which the mask selects no item.",
    "nll_loss_forward": "Every label of the batch is ignored. Skip such a batch.",
    **dict.fromkeys(
        ("std", "var"), "It needs two values that differ. Skip a batch of one, or use (var + 1e-6).sqrt()."
    ),
}
_BY_WARNING = {  # for those whose own message has none
    "transfer": (
        "A transfer makes the host wait. Keep that line's tensors on the device: create them with "
        "device=x.device, and move .item(), .cpu() and .numpy() out of the step."
    ),
    "zero_gradient": "Look for a detach, a dead ReLU, or a layer that the loss does not use.",
    "vanishing_gradient": "Look for a saturated activation, or a sequence or a solve that is too long.",
    "exploding_gradient": "Lower the learning rate, and clip the gradients.",
}


def warning_texts(alerts: Iterable[Alert]) -> list[str]:
    """The first of each kind has its advice."""
    unsaid = dict(_BY_WARNING)
    return [f"{located(one.message, one.where, 400)} {unsaid.pop(one.kind, '')}".rstrip() for one in alerts]


def rerun_command(folder: Folder, trial: Trial) -> str:
    """On the CPU if it fails there too, since a debugger sees more."""
    failed = trial.failed[-1]
    on_cpu = failed.verdict in ("reproduces_on_cpu", "different_error_on_cpu")
    return command("rerun", folder, trial.id, "--device", "cpu" if on_cpu else failed.plan.device)


def advice(trial: Trial, failed: AttemptState) -> str:
    failure, replay, change = failed.failure, replay_of(trial, failed), cure(trial, failed)
    assert failure
    on_cpu = replay.failure if replay else None
    if change == "other_gpu":
        return _BY_CURE[change]
    if failed.verdict == "accelerator_only":
        if ((family := family_of(failure)).bug or family.limit) and change != "repeat":
            return family.advice
        return _BY_CURE.get(change or "", _UNEXPLAINED)
    if (found := diagnosis(trial, failed)) and found.kind in _BY_DIAGNOSIS:
        by_operation = _BY_OPERATION.get(found.operation) if found.kind == "domain" else None
        return by_operation or _BY_DIAGNOSIS[found.kind]
    if failed.verdict != "inconclusive":
        return _of_the_code(on_cpu if on_cpu and failed.verdict else failure, shown=bool(failed.verdict))
    if on_cpu and on_cpu.cause == "no_replay":
        return f"Run it with `sweeps rerun --pdb` to look at that step. {family_of(failure).advice}"
    if on_cpu:
        return "If it ran out of time, raise triage.time_limit. If the model names its device, use the input's."
    return "Look for what a seed does not fix: the clock, files, threads, or a generator of the code's own."


def _of_the_code(failure: Failure, shown: bool) -> str:
    """`shown` is whether the CPU has failed too."""
    family = family_of(failure)
    if failure.cause in ("hang", "crash"):
        return "The traceback shows where it stopped. If a step is only slow, raise resources.step_time_limit."
    if shown and (family.kind in ("gpu_library", "gpu_kernel") or not family.recognised):
        unknown = "" if family.recognised else "The error is not one that is recognised. "
        return f"{unknown}It needs no GPU, so step through it on the CPU, from the traceback's last lines."
    return family.advice
