#!/bin/bash
# Trains examples/train.py on several nodes. Each node caches its own share of the files, so the
# cluster reads the dataset from the server once. Submit it from the project's directory:
#
#     sbatch --nodes=4 --gpus-per-node=8 examples/train.sbatch DATA [OPTION FOR train.py...]
#
#SBATCH --job-name=train
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0

train_on_node() {
    # If the warm fails, or the share does not fit, training still works. It fetches what it needs.
    featurectl warm --shard "$SLURM_NODEID/$SLURM_NNODES" "$1"
    exec torchrun --nnodes "$SLURM_NNODES" --node-rank "$SLURM_NODEID" \
        --nproc-per-node "${RANKS_PER_NODE:-gpu}" \
        --master-addr "$FIRST_NODE" --master-port $((20000 + SLURM_JOB_ID % 10000)) \
        examples/train.py --shard node "$@"
}

FIRST_NODE=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export FIRST_NODE
export -f train_on_node

# Warm and train in one step. When a step ends, Slurm kills the daemon that the step started.
srun --kill-on-bad-exit bash -c 'train_on_node "$@"' bash "$@"
