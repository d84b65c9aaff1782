"""Reading Bulkheads from users' YAML or JSON, and refusing what kubectl and the CRD refuse.

`reader` goes through the files. `documents` turns one file into plain data, within the limits of `budget`,
and `resources` checks what that data declares.
"""

from bulkheads.manifests.budget import MAX_BYTES
from bulkheads.manifests.errors import ManifestError
from bulkheads.manifests.reader import Manifests, read_manifests

__all__ = ["MAX_BYTES", "ManifestError", "Manifests", "read_manifests"]
