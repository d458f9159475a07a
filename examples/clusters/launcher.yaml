# Ray's cluster launcher: a small head that keeps the sweep's folder, and two spot nodes of four GPUs.
# It fits Ray's schema for this file, but has not been run. For YOUR_AMI, take a current Deep Learning Base AMI for
# Ubuntu in your region: Ray's default, on Ubuntu 18.04, predates the driver that torch needs. From the project's folder:
#
#     ray up examples/clusters/launcher.yaml
#     ray rsync-up examples/clusters/launcher.yaml load.csv load.csv
#     ray exec --tmux examples/clusters/launcher.yaml \
#         'python -m sweeps launch --data load.csv --out runs/load --address auto --set resources.device=cuda \
#          --set resources.ranks=2 --set resources.autoscale=true --set search.concurrency=4'
#     ray rsync-down examples/clusters/launcher.yaml runs/ runs/
#     ray down examples/clusters/launcher.yaml
cluster_name: sweeps
max_workers: 2
provider: {type: aws, region: us-west-2}
auth: {ssh_user: ubuntu}
docker:
  image: rayproject/ray:2.61.0-py314-gpu
  container_name: ray
  run_options: [--shm-size=8g]
head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: m6i.xlarge
      ImageId: YOUR_AMI
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
  gpus:
    min_workers: 0
    max_workers: 2
    resources: {}
    node_config:
      InstanceType: g5.12xlarge
      ImageId: YOUR_AMI
      InstanceMarketOptions: {MarketType: spot}   # a lost node costs its trials at most an epoch
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
file_mounts: {~/sde-sweeps: .}
rsync_exclude: ["**/.git", "**/.venv", "**/runs"]
rsync_filter: [.gitignore]
setup_commands:
  - pip install --constraint ~/sde-sweeps/constraints.txt ~/sde-sweeps
