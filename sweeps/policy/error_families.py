"""The families of errors that are known, in the order in which they are tried."""

from sweeps.policy.family import Family
from sweeps.policy.pitfalls import LIMITS, MISTAKES

UNKNOWN = Family(
    "user_code",
    "No rule knows this error, so its text does not say whether the GPU or the code is at fault. Run the same step on "
    "the CPU, as `sweeps.check` does.",
    (),
)
BUG = Family(
    "user_code",
    "This looks like an ordinary bug. Read the traceback's last lines, and step through it on the CPU.",
    (
        r"^(Type|Value|Assertion|NotImplemented|FileNotFound|ModuleNotFound|Import|Pickling|Unpickling)Error\b",
        r"\b(shapes?|sizes?|dimensions?|dtypes?|scalar type)\b|out of (range|bounds)|must be smaller|non-empty",
        r"in-?place operation|require grad|requires grad|graph a second time|only for scalar outputs|is ambiguous",
        r"has no attribute|state_dict|recursion depth|DataLoader worker process",
    ),
)
OFF_THE_GRID = Family(
    "user_code",
    "torchsde was probably given times that rounding puts off its dt grid, as linspace with dt=1/n does. The solve "
    "then takes steps of almost no length, which can slow it tenfold or stall it, and the adjoint no longer retraces "
    "it. Use times and a dt that are exact in floating point, such as multiples of 1/64, or call sweeps.sdeint.",
    (r"not an integer multiple of the time step|should have t[ab]? ?[<>]= ?t[01]|must respect ta <= tb",),
)
LIBRARY_ALLOCATION = Family(
    "out_of_memory",
    "A GPU library could not set itself up. Memory may have run out, but this is also how an earlier bad index shows, "
    "such as a token past an embedding's size. Run the same step on the CPU before you shrink the batch.",
    (r"(?<![a-z])(cu|hip|roc|miopen)\w*alloc_?failed|(cublas|cudnn).{0,40}allocation failed",),
)
# After one of these, every later call on the device fails until the process ends.
FATAL_KERNEL = Family(
    "gpu_kernel",
    "A GPU kernel failed, most often on an index out of range. Kernels run late, so the traceback may point at "
    "an innocent line. Run the same step on the CPU, or with CUDA_LAUNCH_BLOCKING=1.",
    (
        r"device-side assert|illegal (memory|instruction|address)|misaligned address|launch (failure|timed out)",
        r"memory access fault|HSA_STATUS_ERROR_(MEMORY|EXCEPTION|ILLEGAL)|GPU Hang|\.cuh?:\d+.*Assertion .* failed",
        r"thread: \[[\d,]+\] Assertion|^\W*Assertion [`'].*[`'] failed|device.{0,3}assert",
    ),
)
NUMERICAL = Family(
    "numerical",
    "A value overflowed or became NaN. `sweeps check` names the operation that made it, or the item of the data that "
    "holds it. If the loss had been rising, lower the learning rate and clip the gradients.",
    (
        r"\bnans?\b|\binf\b(?! checks)|\binfinity\b|non-?finite|not finite|(under|over)flow in|FloatingPointError",
        r"positive.definite|singular|ill-conditioned|failed to converge|minimum allowed step size",
        r"\bdiverg(ed|es|ing)\b|(loss|gradients?).{0,20}\b(explod|blew up|blows up)|\bis_?(nan|inf|finite)\b",
    ),
)
INSTALL = Family(
    "infrastructure",
    "The driver, a shared library or the card itself failed, not the model. Compare nvidia-smi with "
    "torch.version.cuda, look for a second copy of CUDA or cuDNN on LD_LIBRARY_PATH, and check the node with `sweeps "
    "doctor`.",
    (
        r"\bECC\b|\bXid\b|fallen off the bus|\bNVML|(nvidia|cuda|display|amd) driver|busy or unavailable",
        r"no (cuda|hip) gpus|(cuda|rocm).capable|GetDeviceCount|invalid device ordinal|cuda unknown error",
        r"initialization error|system not yet initiali[sz]ed|forward compatibility|MPS (client|server|control)",
        r"version (mismatch|incompat)|not (compiled|linked) with|unsupported toolchain|forked subprocess",
        r"cannot open shared object|undefined symbol|DLL load failed|could not load library|GLIBC\w*_\d",
        r"\blib[\w+-]+\.so\b.{0,40}(not|cannot) f[io]u?nd|find (a )?C compiler|working triton|\d active drivers",
        r"(GPU|device) (is |was |has been )?(lost|removed|reset)|DEVICE_(LOST|REMOVED)|determine the device handle",
        r"(error|fail\w*|unable|cannot|could ?n[o']t) (to )?(load|open|find)\w* .{0,60}(\.(so|dll|dylib)\b|\blibcu)",
        r"library not loaded|no (xpu|mps) devices|(cuda|xpu|mps) is not available",
    ),
)
LOST_PROCESS = Family(
    "infrastructure",
    "A process or a node was lost, or the machine ran out of something, and the model may have no part in it. Look in "
    "that process's own log, and in dmesg for the out-of-memory killer. Check the node with `sweeps doctor`.",
    (
        r"Ray(Actor|System)Error|(Died|Crashed|ObjectLost|Unavailable|Unschedulable|OutOfDisk)Error|raylet|\bGCS\b",
        r"actor (died|is dead)|worker.{0,40} (died|killed|lost)|no space left|disk quota|stale file handle",
    ),
)

# The first that matches wins, so a cause stands before the library that happens to report it.
FAMILIES = (
    Family("user_code", "The task cannot be swept as it is written. The error says what to change.", (r"^TaskError",)),
    Family(
        "user_code",
        "torchsde's own Brownian motion recursed too deeply. Its tree grows deep in a long solve with small steps, and "
        "without end where rounding puts a time off the dt grid. Use times that are exact in floating point, and pass "
        "bm=step.brownian(...) in a task, or a BrownianInterval that is given dt. For a long solve, a higher "
        "sys.setrecursionlimit also helps.",
        (r"RecursionError|recursion depth",),
        frames=r"_brownian|brownian_interval|Brownian(Interval|Tree|Path)",
    ),
    OFF_THE_GRID,
    *MISTAKES,
    Family(
        "user_code", BUG.advice, (r"^(Attribute|Name|Key|Index|Syntax|Recursion|ZeroDivision|UnboundLocal)Error\b",)
    ),
    FATAL_KERNEL,
    Family(
        "gpu_kernel",
        "A kernel asks for more threads, registers or shared memory than this GPU has. Use smaller blocks or fewer "
        "stages in a Triton kernel, and otherwise a smaller batch.",
        (r"out of resource|too many resources requested|invalid configuration argument",),
    ),
    LIBRARY_ALLOCATION,
    Family(
        "out_of_memory",
        "The host's shared memory ran out, not the GPU's. DataLoader workers and Ray's object store both use /dev/shm: "
        "enlarge it (--shm-size in Docker), or use fewer workers and smaller objects.",
        (r"shared memory|\bshm\b|write to file </torch_|ObjectStoreFull|object store.{0,30} full|signal: Bus error",),
    ),
    Family(
        "out_of_memory",
        "Memory ran out. Use a smaller batch or model, fewer paths, or for an SDE backprop: checkpoint, and check "
        "what else is using the device or the host.",
        (
            r"out ?of ?memory|\bOOM\b|MemoryError|low on memory|(not enough|insufficient) memory|signal: Killed",
            r"% of the memory on node|OUT_OF_\w*MEMORY|could not allocate",
            r"alloc\w*[ _]fail|(can't|cannot|failed to|unable to) allocate|bad_alloc|Invalid buffer size",
        ),
    ),
    Family(
        "numerical",
        "A constant does not fit the tensor's type, as -1e9 does not fit float16. Use torch.finfo(x.dtype).min.",
        (r"cannot be converted to type \S+ without overflow",),
        bug="a constant is too large for reduced precision",
    ),
    Family(
        "numerical",
        "The gradients overflowed at every loss scale, so the loss itself is probably exploding. Lower the learning "
        "rate, or train in bfloat16 or float32.",
        (r"loss.scal(e|er|ing)|gradient overflow",),
    ),
    Family(
        "numerical",
        "A distribution got an argument outside its range, most often a NaN from earlier in the model or a scale that "
        "reached zero. Find the first layer that is not finite, keep scales above a floor, and pass logits.",
        (
            r"(satisfy|within) the (constraint|support)|has invalid values|invalid multinomial|probability tensor",
            r"\bstd >=? 0|should be between 0 and 1|probabilities (do not|don't|must) sum",
        ),
    ),
    NUMERICAL,
    Family(
        "device_mismatch",
        "Pass .cpu() of that tensor, or .detach().cpu() if it has a gradient. NumPy and the lengths of a packed "
        "sequence take only tensors on the host, and only those can be pinned.",
        (r"device type tensor to numpy|CUDA tensor to numpy|be an? .{0,9}CPU .{0,9}tensor|only dense CPU tensors",),
        bug="a tensor is on the device where one on the host is needed",
    ),
    Family(
        "device_mismatch",
        "Move the model to the device before you make its optimiser, and load the optimiser's state after that.",
        (r"same device|(two|different) devices|expected (device|backend)",),
        frames=r"torch/optim/(?!optimizer)\w+\.py\", line \d+, in _\w*(tensor|fused)",
        bug="the optimiser's state is not on the device that its weights are on",
    ),
    Family(
        "device_mismatch",
        "Make new tensors beside the input, as in x.new_zeros(...), and move the batch. `.to()` moves neither a plain "
        "attribute nor a list of layers, so use register_buffer and nn.ModuleList. Nor does it update a self.device.",
        (
            r"same device|(two|different) (devices|GPUs)|is on (cpu|cuda).* on (cpu|cuda)",
            r"expected an? \S+ (generator )?device|must be (an? )?CUDA (tensor|and)",
            r"(expected|backend type).{0,30} (device|backend) (type )?\W?(cpu|cuda|mps)|is on CPU, but expected",
            r"type \(?torch\.cuda\.(\w+Tensor).* type \(?torch\.\1",
            r"type \(?torch\.(\w+Tensor).* type \(?torch\.cuda\.\1",
            r"not been allocated on MPS|accessed from Triton",
        ),
        bug="a tensor was left on the host",
    ),
    Family(
        "infrastructure",
        "The ranks lost one another, or never met. This is often only the echo of another rank's error, so find the "
        "earliest one. Otherwise check the address, the port and the interface, and run with NCCL_DEBUG=INFO.",
        (
            r"nccl|rccl|gloo|Dist\w+Error|watchdog|connection (closed|reset|refused|timed out)|broken pipe",
            r"rendezvous|TCPStore|store.based barrier|address already in use|EADDRINUSE|(server|client) socket",
            r"socket timeout|connect\(\) timed out|ChildFailedError",
        ),
    ),
    INSTALL,
    Family(
        "infrastructure",
        "A DataLoader's worker died or ran out of open files. With num_workers=0 its own error shows. For open files, "
        'raise ulimit -n, or call torch.multiprocessing.set_sharing_strategy("file_system").',
        (r"DataLoader (worker \(pid|timed out)|too many open files|ancdata|pin memory thread",),
    ),
    LOST_PROCESS,
    *LIMITS,
    Family(
        "gpu_library",
        "This build has no code for this GPU, or its backend or compiler cannot do the operation. Install a torch "
        "build for the card, run without torch.compile, or do that operation in float32 or on the CPU.",
        (
            r"no kernel image|kernel image is invalid|invalid device function|NoBinaryForGpu",
            r"\bMPS(\b|NDArray|Graph)|\bMetal\b|\bptxas|triton\.compiler|CompilationError|nvrtc",
            r"(not (currently |yet )?(implemented|supported)|unsupported|could not run).{0,120}\b(xpu|xla|cuda)\b",
            r"_(cuda|xpu|mps)\W* not implemented for|\bxpu\b.{0,60}(not|n't) (support|implement)|aspect fp64",
        ),
    ),
    Family(
        "gpu_library",
        "A GPU library refused the call. That can be the library, but it often hides an ordinary bug, such as a bad "
        "index or a backward pass through an RNN in eval mode. Run the same step on the CPU. If it passes there, "
        "try torch.backends.cudnn.enabled = False, then float32, and check the install with `sweeps doctor`.",
        (
            r"(?<![a-z])(cudnn|cublas|cusolver|cusparse|cufft|curand|miopen|(roc|hip)(blas|solver|sparse|fft))",
            r"find an engine|\brnn: ",
        ),
    ),
    Family(
        "gpu_kernel", FATAL_KERNEL.advice, (r"(cuda|hip) (runtime )?error|AcceleratorError|Triton Error|HSA_STATUS",)
    ),
    Family(
        "user_code",
        "torchsde refused the equation. Each solver takes either Ito or Stratonovich SDEs, and only some noise types. "
        "The state and the drift are [batch, state], and so is a diagonal diffusion; any other is [batch, state, "
        "noise].",
        (
            r"but solver (is for|only supports)|levy_area|has not been provided, but",
            r"sizes not consistent|\bsde (must|does)|(drift|diffusion) must be of shape",
        ),
    ),
    BUG,
)
