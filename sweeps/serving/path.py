import sys
from pathlib import Path


def hide_other_copies() -> None:
    """MLflow puts an export's part of this package first on the path, where a child process would find it."""
    own = Path(__file__).parents[1].resolve()
    copies = {path for path in sys.path if (Path(path).parent / "MLmodel").exists()}
    sys.path[:] = [
        path
        for path in sys.path
        if path not in copies or Path(path, "sweeps").resolve() == own or not Path(path, "sweeps").exists()
    ]
