# Runs the scripts that look after the servers. They end with this process, which is the container's first.
. "$(dirname "$0")/common.sh"

sh "$(dirname "$0")/end-long-scripts.sh" &
sh "$(dirname "$0")/reload.sh" &
sh "$(dirname "$0")/calm-sentinels.sh" &
wait
