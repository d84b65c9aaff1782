"""The other tests would prove nothing if one version could pass for the other."""

import pytest

from tests.upgrade.side_by_side.versions import NEW, RELEASED


@pytest.mark.parametrize(("version", "other"), [(NEW, RELEASED), (RELEASED, NEW)], ids=["new", "released"])
def test_a_process_passes_only_for_the_version_that_it_runs(tmp_path, version, other):
    with version.process("operator", tmp_path, "bulkheads_operator", "--help", env={}) as process:
        version.assert_run_by(process)
        with pytest.raises(AssertionError, match="runs"):
            other.assert_run_by(process)
