#!/usr/bin/env bash
# Runs a campaign as a Slurm job array, then merges the shards in a job that waits for them all.
#
#   slurm-submit.sh SHARDS DIR --seed S [flags of convfuzz run]...
#
# DIR must be on a file system that the nodes share. The reports go to DIR/merged, and the exit status
# is that of `convfuzz report`. Set SBATCH_PARTITION, SBATCH_TIMELIMIT and the like as usual, and
# CPUS for the cores of each shard. Submitting again resumes whatever did not finish.
set -euo pipefail

case ${1:-} in
  --shard)
    # Slurm may requeue a task, which then goes on from its journal.
    exec convfuzz run --shard "$SLURM_ARRAY_TASK_ID/$2" --out "$3/shard-$SLURM_ARRAY_TASK_ID" --resume \
      --jobs "${SLURM_CPUS_PER_TASK:-1}" "${@:4}"
    ;;
  --merge)
    # A shard that never started has no directory, and the report names it as missing.
    exec convfuzz report "$2"/shard-*/ --out "$2/merged"
    ;;
esac

if [ $# -lt 3 ]; then
  echo "usage: $0 SHARDS DIR --seed S [flags of convfuzz run]..." >&2
  exit 2
fi
shards=$1 dir=$2
mkdir -p "$dir/logs"
array=$(sbatch --parsable --job-name convfuzz --array "1-$shards" --cpus-per-task "${CPUS:-1}" \
  --output "$dir/logs/shard-%a.log" "$0" --shard "$shards" "$dir" "${@:3}")
# afterany, since a shard with a finding exits 1.
status=0
sbatch --wait --job-name convfuzz-merge --dependency "afterany:${array%%;*}" \
  --output "$dir/logs/merge.log" "$0" --merge "$dir" || status=$?
cat "$dir/logs/merge.log"
exit "$status"
