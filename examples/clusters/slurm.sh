#!/usr/bin/env bash
# One Ray node on each Slurm node, and the sweep on the first. It has not been run under Slurm.
# With the project's environment active:  sbatch slurm.sh sweep.yaml runs/load
# Submit the same line again to go on after the time limit.
#SBATCH --job-name=sweep
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-task=4
#SBATCH --time=12:00:00
#SBATCH --signal=B:TERM@60
set -euo pipefail
spec=$1 out=$2

# srun hands the environment on, so every node gets this job's own token.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((6379 + SLURM_JOB_ID % 1000))  # below the ports that Ray's workers take
address="${nodes[0]}:$port"

start_ray() {
  srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="$1" \
    ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="$SLURM_GPUS_PER_TASK" "${@:2}" &
}
start_ray "${nodes[0]}" --head --port="$port"
for _ in {1..30}; do ray health-check --address "$address" 2>/dev/null && break; sleep 2; done
for node in "${nodes[@]:1}"; do start_ray "$node" --address="$address"; done

# Nodes that join late are used as they come. With exec, Slurm's SIGTERM reaches the sweep, which stops cleanly.
if [ -e "$out/journal.jsonl" ]; then
  exec python -m sweeps resume "$out" --address "$address"
fi
exec python -m sweeps launch "$spec" --out "$out" --address "$address" \
  --set resources.device=cuda --set resources.autoscale=true
