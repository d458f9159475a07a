"""Errors whose text gives their cause: common mistakes, and limits of a GPU that the CPU does not have."""

from sweeps.policy.family import Family

MISTAKES = (
    Family(
        "user_code",
        "A worker process imports the script, and so runs it again: Python 3.14 no longer forks by default. Put the "
        'code that trains under `if __name__ == "__main__":`.',
        (r"An attempt has been made to start a new process",),
    ),
    Family(
        "user_code",
        "A tensor from an earlier step is still tied to that step's graph, most often an RNN's state. Call .detach() "
        "on what you keep between steps. retain_graph=True would only turn this into a leak.",
        (r"graph a second time",),
    ),
    Family(
        "user_code",
        "A tensor that the backward pass needs was changed in place. Pass a .clone() of a state that is overwritten "
        "later, and write x = x + y for x += y. If it is a weight, an earlier step's graph is in use: .detach() "
        "what you keep between steps.",
        (r"modified by an in-?place operation",),
    ),
    Family(
        "user_code",
        "An RNN's state is [layers * directions, batch, hidden], also with batch_first. If only the batch differs, "
        "make the state from the input's size, or set drop_last=True for a short last batch.",
        (r"Expected hidden(\[\d\])? size",),
    ),
    Family(
        "user_code",
        "A sequence is empty, and packing needs one step at least. Leave it out, or use lengths.clamp(min=1).",
        (r"Length of all samples has to be greater than 0",),
    ),
    Family(
        "user_code",
        "A token is outside its embedding. Make num_embeddings the size of the whole vocabulary, with its padding "
        "and unknown tokens, and look for negative ids.",
        (r"index out of range in self",),
        frames=r"embedding",
    ),
    Family(
        "user_code",
        "A label is outside 0 to classes - 1. Size the last layer from the labels, or pass ignore_index.",
        (r"Target -?\d+ is out of bounds",),
    ),
    Family(
        "user_code",
        "The adjoint's forward solve runs without gradients. If the drift takes a derivative itself, put that under "
        "torch.enable_grad(), on y.requires_grad_().",
        (r"does not require grad",),
        frames=r"adjoint\.py\", line \d+, in forward",
    ),
)
LIMITS = (
    Family(
        "gpu_library",
        "Call .contiguous() on each part of the RNN's first state, after it is sliced, transposed or expanded.",
        (r"\b[hc]x is not contiguous",),
        bug="cuDNN needs an RNN's state to be contiguous",
    ),
    Family(
        "gpu_library",
        "Call .train() on the RNN before its forward pass, and again after any sampling or validation. If you need "
        "gradients in eval mode, run it under torch.backends.cudnn.flags(enabled=False).",
        (r"RNN backward can only be called in training mode",),
        bug="an RNN is in eval mode, in which cuDNN has no backward pass",
    ),
    Family(
        "gpu_library",
        "Run the RNN's forward pass under torch.backends.cudnn.flags(enabled=False). No other version has it.",
        (r"derivative for '?_?(cudnn|miopen)_rnn_backward|double backwards? is not supported for",),
        limit="cuDNN's RNN has no second derivative",
    ),
    Family(
        "gpu_library",
        "An RNN takes fewer than 65,536 steps, so split a longer sequence and carry the state over. Otherwise make the "
        "input contiguous, try a smaller batch, or run that layer under torch.backends.cudnn.flags(enabled=False).",
        (r"CUDNN_STATUS_NOT_SUPPORTED",),
        limit="cuDNN does not take that input's size or layout",
    ),
    Family(
        "user_code",
        "Leave out the sigmoid, and use binary_cross_entropy_with_logits or BCEWithLogitsLoss.",
        (r"unsafe to autocast",),
        bug="autocast refuses binary cross-entropy on probabilities",
    ),
)
