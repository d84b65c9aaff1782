"""Has the kernel kill the container's first process, which ignores a SIGKILL from inside the container."""

import resource
import sys
from urllib.request import urlopen

resource.prlimit(1, resource.RLIMIT_CPU, (1, 1))
while True:
    urlopen(sys.argv[1]).close()
