import pytest

from cpmonitor.errors import ConfigError
from cpmonitor.formats.config.loader import load_config, pick_monitor

PLAIN = "monitors:\n  jets:\n    task: anomaly\n    alpha: 1e-3\n    reference: data/clean.csv\n"


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "config.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path)

    return load


def monitor(keys):
    return f"monitors: {{m: {{{keys}}}}}"


@pytest.mark.parametrize("spelling", ["1e5", "100_000", "100000", "1.0E+5", "'100000'", "0100000"])
def test_spellings_of_a_number(load, spelling):
    assert load(monitor(f"task: anomaly, window: {spelling}")).monitors["m"].window == 100_000


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("[yes, no]", ("yes", "no")),
        ("[0, 1]", (0, 1)),
        ("[007, 7.50, 1_000]", ("007", "7.50", "1_000")),
        ("[false, true]", (False, True)),
        ("[2024-01-01, 12:30, '1']", ("2024-01-01", "12:30", "1")),
    ],
)
def test_classes_are_what_the_user_wrote(load, written, meant):
    classes = load(monitor(f"task: classification, classes: {written}")).monitors["m"].classes
    assert [(type(name), name) for name in classes] == [(type(name), name) for name in meant]


def test_the_same_word_is_a_switch_or_a_name_by_its_place(load):
    keys = "task: anomaly, rolling: no, drift: off, columns: {score: no}, partition: {features: [on, 0]}, group_by: y"
    settings = load(monitor(keys)).monitors["m"]
    assert (settings.rolling, settings.drift) == (False, False)
    assert (settings.columns, settings.features, settings.group_by) == ({"score": "no"}, ("on", "0"), ("y",))


def test_paths_are_relative_to_the_config(load, tmp_path):
    config = load(PLAIN)
    assert config.monitors["jets"].alpha == 0.001
    assert config.monitors["jets"].reference == str(tmp_path / "data" / "clean.csv")
    assert config.state_dir == str(tmp_path / "state")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_saved_on_windows(load, encoding):
    assert load(PLAIN.replace("\n", "\r\n").replace("/", "\\").encode(encoding)) == load(PLAIN)


def test_a_monitor_may_start_from_another(load):
    config = load("monitors:\n  a: &base {task: anomaly, alpha: 0.02, seed: 3}\n  b: {<<: *base, seed: 4}\n")
    assert (config.monitors["b"].alpha, config.monitors["b"].seed) == (0.02, 4)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN + "    alpha: 0.1\n", "line 6: duplicate key 'alpha', first given on line 4"),
        (PLAIN + "    windw: 5\n", "line 6: monitors.jets.windw: unknown key; did you mean 'window'"),
        (PLAIN.replace("1e-3", "1,5"), "line 4: monitors.jets.alpha: '1,5' is not valid"),
        (PLAIN.replace("anomaly", "anomally"), "line 3: .* did you mean 'anomaly'"),
        (PLAIN + "inputs:\n  - {socket: pull}\n", r"line 7: inputs\[0\]: give either bind or connect"),
        (PLAIN.replace("    task", "\ttask"), "line 3 is not valid YAML.*not tabs"),
        (PLAIN + 'state_dir: "C:\\Users"\n', "line 6 is not valid YAML.*single quotes"),
        (PLAIN.encode() + b"# Z\xfcrich\n", "save the config as UTF-8"),
        ("", "holds no settings"),
        ("- a\n", "holds no settings"),
        ("monitors: " + "[" * 5000, "nested too deeply"),
        ("monitors: &m {<<: *m}", "merges a section into itself"),
        ("#" * 2**21, "bytes long"),
    ],
    ids=lambda value: str(value)[-20:],
)
@pytest.mark.usefixtures("deep_stack")
def test_a_mistake_is_named_with_its_place(load, content, message):
    with pytest.raises(ConfigError, match=message):
        load(content)


def test_a_missing_file(tmp_path):
    with pytest.raises(ConfigError, match=r"cannot read the config .*absent\.yaml: No such file"):
        load_config(tmp_path / "absent.yaml")


def test_picking_a_monitor(load):
    assert pick_monitor(load(PLAIN), None)[0] == "jets"
    several = load(PLAIN + "  muons: {task: regression}\n")
    assert pick_monitor(several, "muons")[1].task == "regression"
    with pytest.raises(ConfigError, match="--monitor with one of jets, muons"):
        pick_monitor(several, None)
    with pytest.raises(ConfigError, match="did you mean 'muons'"):
        pick_monitor(several, "muon")


def test_a_config_that_was_copied_from_a_web_page(tmp_path):
    text = "monitors:\n  m:\n    task: classification\n    classes: [a, b]\n"
    (tmp_path / "a.yaml").write_text(text.replace(" ", "\u00a0"), "utf-8")
    assert load_config(tmp_path / "a.yaml").monitors["m"].classes == ("a", "b")
    (tmp_path / "a.yaml").write_text(f"```yaml\n{text}```\n")
    with pytest.raises(ConfigError, match="remove the ``` lines"):
        load_config(tmp_path / "a.yaml")
