"""The alerts with their real windows, under promtool. test_monitoring.py shows that they fit the metrics."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.chart.release import CHART, ROOT
from tests.support.promtool import promtool

CASES = Path(__file__).with_name("alerts_test.yaml")


@pytest.mark.timeout(300)  # the first run fetches promtool
def test_each_alert_fires_in_its_time_and_none_in_a_healthy_installation():
    result = subprocess.run([promtool(), "test", "rules", CASES], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_a_case_and_is_documented():
    alerts = set(re.findall(r"alert: (\w+)", (CHART / "files" / "alerts.yaml").read_text()))
    assert set(re.findall(r'alertname(?:="|: )(\w+)', CASES.read_text())) == alerts
    assert set(re.findall(r"^\| `(Bulkhead\w+)`", (ROOT / "docs" / "metrics.md").read_text(), re.M)) == alerts
