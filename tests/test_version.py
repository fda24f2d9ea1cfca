import re

import yaml

import rdzv
from tests.support.processes import ROOT


def test_the_library_the_package_and_the_chart_have_one_version():
    package = re.search(r'^version = "(.+)"', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)
    chart = yaml.safe_load((ROOT / "deploy/helm/rdzv/Chart.yaml").read_text())
    assert rdzv.__version__ == package[1] == chart["appVersion"]
