#!/bin/bash
# A job on the cluster's shared server:
#   RDZV_ENDPOINT=head:29600 sbatch --job-name resnet shared-server.sbatch python train.py
# The script uses env:// as ever, in an environment that has rdzv installed.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
set -euo pipefail
: "${1:?Give the training command after the name of this script.}"
: "${RDZV_ENDPOINT:?Set RDZV_ENDPOINT to the HOST:PORT of the server.}"

export RDZV_TOKEN_FILE=${RDZV_TOKEN_FILE:-$HOME/.config/rdzv/token}
# Two jobs that run at once need two names. A requeued job keeps its own, and its history.
export RDZV_JOB=${RDZV_JOB:-$USER-$SLURM_JOB_NAME-$SLURM_JOB_ID}
export RDZV_URL=rdzv://$RDZV_ENDPOINT
echo "If it hangs: rdzv why $RDZV_JOB --endpoint $RDZV_ENDPOINT"

# The tasks of a node share one connection.
srun --kill-on-bad-exit rdzv relay "$@"
