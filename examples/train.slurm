#!/usr/bin/env bash
# Trains on one node of a Slurm cluster, for as many time slices as it takes:
#
#   sbatch examples/train.slurm Soccer.yaml --env builds/Soccer --no-graphics --run-id soccer
#
# Two minutes ahead of the limit, Slurm sends SIGUSR1. The run is then saved, and the job is queued
# again. --continue makes the same command start the run, go on with it, or end if it is done.
#SBATCH --job-name=mla-gym
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

instances=$(((SLURM_CPUS_PER_TASK + 1) / 2))
mla-gym train --continue --instances "$instances" "$@" &
trainer=$!

save() {
  kill -TERM "$trainer"
  wait "$trainer"
}
trap 'save; scontrol requeue "$SLURM_JOB_ID"; exit' USR1
trap 'save; exit' TERM # Slurm itself requeues a job that it preempts

wait "$trainer"
