import re
import subprocess
from pathlib import Path

import yaml
from programs import require

from cpmonitor.service.telemetry.metrics import MONITOR_SCOPES, SERVICE_SCOPES

FOLDER = Path(__file__).parents[2] / "deploy" / "prometheus"
RULES = [rule for group in yaml.safe_load((FOLDER / "rules.yml").read_text())["groups"] for rule in group["rules"]]


def test_promtool_accepts_the_config_and_the_rules_pass_their_cases():
    subprocess.run([require("promtool"), "check", "config", "prometheus.yml"], cwd=FOLDER, check=True)
    subprocess.run([require("promtool"), "test", "rules", "rules.test.yml"], cwd=FOLDER, check=True)


def test_every_alert_has_a_summary_a_remedy_a_case_and_a_place_in_the_docs():
    cases, docs = (FOLDER / "rules.test.yml").read_text(), (FOLDER.parents[1] / "docs" / "deployment.md").read_text()
    for alert in (rule for rule in RULES if "alert" in rule):
        assert alert["annotations"].keys() == {"summary", "remedy"}
        assert alert["labels"]["severity"] in ("warning", "critical")
        assert alert["alert"] in cases
        assert f"`{alert['alert']}`" in docs


def test_rules_read_only_what_the_daemon_exports_or_a_rule_records():
    exported = {f"cpmonitor_{name}" for scope in MONITOR_SCOPES + SERVICE_SCOPES for name, *_ in scope.metrics}
    recorded = {rule["record"] for rule in RULES if "record" in rule}
    read = {name for rule in RULES for name in re.findall(r"[\w:]*cpmonitor_[\w:]+", rule["expr"])}
    assert read - exported == recorded
