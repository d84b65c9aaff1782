import pytest

from tests.chaos import checker, rates
from tests.chaos.rig import Rig
from tests.chaos.run import Run


@pytest.mark.timeout(240)
def test_the_guarantees_hold_under_random_faults(tmp_path):
    with Rig(tmp_path, seed=1) as rig:
        run = Run(rig)
        run.play_round(seconds=20)
    assert not run.findings.violations, run.report()
    # A round would prove little if it filled no limit, judged no progress or never made Redis forget.
    assert run.findings.tallies["admissions that filled a cap"], run.report()
    assert run.findings.tallies["admissions that filled a key cap"], run.report()
    assert run.findings.tallies[rates.NEARLY_FULL], run.report()
    assert run.findings.tallies[rates.PAUSES_JUDGED], run.report()
    assert run.findings.tallies[checker.JUDGED_UNDER_FAULT], run.report()
    assert rig.history.recoveries, run.report()
    assert run.faults["resize"], run.report()
