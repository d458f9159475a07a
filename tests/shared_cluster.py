"""The one Ray cluster that the tests of Ray share."""

import contextlib

import ray
from ray.cluster_utils import Cluster

from sweeps.cluster.private import quiet_home
from sweeps.cluster.runner import environment


class SharedCluster:
    def __init__(self, variables):
        self.variables = variables
        with environment(variables):
            self.cluster = Cluster()
        self.head = self.add_node(num_cpus=3, num_gpus=0, include_dashboard=True, dashboard_host="127.0.0.1")
        self.address = self.cluster.address

    def add_node(self, without=(), **options):
        """Its GPUs are logical. They have ids that no machine has, so that a real one is never touched."""
        variables = {name: value for name, value in self.variables.items() if name not in without}
        with environment(variables | {"CUDA_VISIBLE_DEVICES": "90,91"}):
            return self.cluster.add_node(resources={"TPU": 0}, include_log_monitor=False, **options)


@contextlib.contextmanager
def shared_cluster():
    with quiet_home() as variables:
        shared = SharedCluster(variables)
        ray.init(shared.address, log_to_driver=False)
        yield shared
        ray.shutdown()
        shared.cluster.shutdown()
