#!/bin/bash
# A job with a server of its own, on its first node. It needs no root and no agreed port:
#   sbatch own-server.sbatch python train.py
# The script uses env:// as ever, in an environment that has rdzv installed.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
set -euo pipefail
: "${1:?Give the training command after the name of this script.}"

# On the node's own disk, since SQLite is not safe on NFS. Only you can read it.
scratch=$(mktemp -d)
trap 'kill "${server:-}" 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT
RDZV_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
echo "$RDZV_TOKEN" >"$scratch/token"

mkfifo "$scratch/ready"
rdzv-server --listen 0.0.0.0:0 --http 127.0.0.1:0 \
  --state "$scratch/state" --token-file "$scratch/token" >"$scratch/ready" &
server=$!
# rdzv-server listening on HOST:PORT, http on HOST:PORT
read -r _ _ _ address _ <"$scratch/ready" || {
  echo "rdzv-server did not start. Its error is above." >&2
  exit 1
}
address=${address%,}

# HOSTNAME is Slurm's name for this node, which need not resolve. NodeAddr is what Slurm dials.
host=$(scontrol show node "$SLURMD_NODENAME" | grep -oP 'NodeAddr=\K\S+')
[[ $host != *:* ]] || host=[$host]

export RDZV_TOKEN RDZV_JOB=${RDZV_JOB:-train}
export RDZV_URL=rdzv://$host:${address##*:}
echo "If it hangs, on $SLURMD_NODENAME:" \
  "RDZV_TOKEN_FILE=$scratch/token rdzv why $RDZV_JOB --endpoint ${RDZV_URL#rdzv://}"

# A failed run is started again in the same allocation, and gets a generation of its own.
for ((run = 1; run < ${RUNS:-3}; run++)); do
  srun --kill-on-bad-exit "$@" && exit
  echo "Run $run has failed. Starting the next." >&2
done
srun --kill-on-bad-exit "$@"
