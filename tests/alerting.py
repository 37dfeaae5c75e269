"""The shipped Prometheus rules, run by promtool on what the exporter serves."""

import subprocess
from pathlib import Path

import yaml
from programs import require

RULES_FILE = Path(__file__).parents[1] / "deploy" / "prometheus" / "rules.yml"


def assert_answers(folder, scrapes, minutes_apart, answers, metrics):
    """`scrapes` are bodies of `/metrics`, of which the named `metrics` are kept.

    Each of `answers` is a query, the minute at which it is asked, and the value for each set of labels.
    """
    series = {}
    for index, body in enumerate(scrapes):
        for line in body.decode().splitlines():
            if line.partition("{")[0] in metrics:
                name, value = line.rsplit(" ", 1)
                series.setdefault(name, ["_"] * len(scrapes))[index] = f"{float(value):.0f}"
    interval = f"{minutes_apart}m"
    case = {
        "interval": interval,
        "input_series": [{"series": name, "values": " ".join(values)} for name, values in series.items()],
        "promql_expr_test": [
            {
                "expr": query,
                "eval_time": f"{minute}m",
                "exp_samples": [{"labels": labels, "value": value} for labels, value in expected.items()],
            }
            for query, minute, expected in answers
        ],
    }
    content = {"rule_files": [str(RULES_FILE)], "evaluation_interval": interval, "tests": [case]}
    (folder / "case.yml").write_text(yaml.safe_dump(content))
    done = subprocess.run([require("promtool"), "test", "rules", folder / "case.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
