#!/usr/bin/env bash
# Runs a campaign as a Slurm job array, then merges the shards in a job that waits for them all.
#
#   slurm-submit.sh SHARDS DIR --seed S [flags of convfuzz run]...
#
# DIR must be on a file system that the nodes share. The reports go to DIR/merged, and the exit status
# is that of `convfuzz report`. Set SBATCH_PARTITION, SBATCH_TIMELIMIT and the like as usual, and
# CPUS for the cores of each shard. Submitting again with the same flags resumes whatever did not
# finish. With other flags it ends with status 2, so give each night its own DIR.
set -euo pipefail

shard() {
  local shards=$1 dir=$2 status=0
  # Slurm may requeue a task, which then goes on from its journal.
  convfuzz run --shard "$SLURM_ARRAY_TASK_ID/$shards" --out "$dir/shard-$SLURM_ARRAY_TASK_ID" --resume \
    --jobs "${SLURM_CPUS_PER_TASK:-1}" "${@:3}" || status=$?
  echo "$status" >"$dir/logs/shard-$SLURM_ARRAY_TASK_ID.status"
  exit "$status"
}

# A shard that refused its flags, or never ran, leaves an earlier night's results where they were.
merge() {
  local shards=$1 dir=$2 index ended unsure=() status=0
  for index in $(seq "$shards"); do
    ended=$(cat "$dir/logs/shard-$index.status" 2>/dev/null || echo none)
    if [ "$ended" = 2 ]; then
      tail -n 5 "$dir/logs/shard-$index.log"
      exit 2
    fi
    # Status 3 may also be a shard that supports too little, which the report judges for all together.
    if [ "$ended" != 0 ] && [ "$ended" != 1 ] && [ ! "$dir/shard-$index/run.json" -nt "$dir/logs/submitted" ]; then
      unsure+=("$index")
    fi
  done
  convfuzz report "$dir"/shard-*/ --out "$dir/merged" || status=$?
  if [ "$status" -eq 0 ] && [ ${#unsure[@]} -gt 0 ]; then
    echo "error: shard ${unsure[*]} did not run this time, so the report above is an earlier run's; see $dir/logs"
    exit 3
  fi
  exit "$status"
}

case ${1:-} in
  --shard) shard "${@:2}" ;;
  --merge) merge "${@:2}" ;;
esac

if [ $# -lt 3 ]; then
  echo "usage: $0 SHARDS DIR --seed S [flags of convfuzz run]..." >&2
  exit 2
fi
shards=$1 dir=$2
mkdir -p "$dir/logs"
rm -f "$dir"/logs/shard-*.status
touch "$dir/logs/submitted"
array=$(sbatch --parsable --job-name convfuzz --array "1-$shards" --cpus-per-task "${CPUS:-1}" \
  --output "$dir/logs/shard-%a.log" "$0" --shard "$shards" "$dir" "${@:3}")
# afterany, since a shard with a finding exits 1.
status=0
sbatch --wait --job-name convfuzz-merge --dependency "afterany:${array%%;*}" \
  --output "$dir/logs/merge.log" "$0" --merge "$shards" "$dir" || status=$?
cat "$dir/logs/merge.log"
exit "$status"
