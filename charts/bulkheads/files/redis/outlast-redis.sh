# Runs before Sentinel is stopped, and keeps it running for as long as hand-over.sh may need it.
. "$(dirname "$0")/common.sh"

deadline=$(($(date +%s) + 15))
while redis_answers && [ "$(date +%s)" -lt "$deadline" ]; do
  sleep 0.2
done
