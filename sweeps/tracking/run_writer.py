"""Writes to MLflow's runs. What a server rejects is left out and reported once, so that the rest still arrives."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from sweeps.tracking.runs import Logged
from sweeps.tracking.store import get_http_status

_CONTENT_REJECTED = (400, 413, 415, 422)  # sending the same content again cannot succeed


class RunWriter:
    def __init__(self, client: Any, report_rejection: Callable[[str, Exception], None]) -> None:
        """`report_rejection` gets a description of what was left out, and the server's error."""
        self.client, self.report_rejection = client, report_rejection

    def log_batch(
        self, run_id: str, points: list[tuple[float, Logged]], parameters: dict[str, str], tags: dict[str, str]
    ) -> None:
        """Log `points`, each with its time in seconds, and `parameters` and `tags`."""
        from mlflow.entities import Metric, Param, RunTag

        entities: dict[tuple[str, str], list[Any]] = defaultdict(list)
        for seconds, (key, value, step) in points:
            entities["metric", key].append(Metric(key, value, int(seconds * 1000), step))
        entities.update({("parameter", key): [Param(key, value)] for key, value in parameters.items()})
        entities.update({("tag", key): [RunTag(key, value)] for key, value in tags.items()})

        def send_keys(keys: list[tuple[str, str]]) -> None:
            """Bisect a rejected batch. The client itself splits a long one into requests of a legal size."""
            batch: dict[str, list[Any]] = {"metric": [], "parameter": [], "tag": []}
            for kind, key in keys:
                batch[kind] += entities[kind, key]
            try:
                self.client.log_batch(run_id, *batch.values())
            except Exception as error:
                if not self._is_content_rejected(run_id, error):
                    raise
                if len(keys) == 1:
                    self.report_rejection('the {} "{}"'.format(*keys[0]), error)
                    return
                send_keys(keys[: len(keys) // 2])
                send_keys(keys[len(keys) // 2 :])

        if entities:
            send_keys(list(entities))

    @contextlib.contextmanager
    def skip_if_rejected(self, run_id: str, file_name: str) -> Iterator[None]:
        """Guard the upload of one artifact."""
        try:
            yield
        except Exception as error:
            if not self._is_content_rejected(run_id, error):
                raise
            self.report_rejection(file_name, error)

    def _is_content_rejected(self, run_id: str, error: Exception) -> bool:
        """A deleted run also answers 400, but its content is valid, and goes to the run that replaces it."""
        if get_http_status(error) not in _CONTENT_REJECTED:
            return False
        return self.client.get_run(run_id).info.lifecycle_stage == "active"
