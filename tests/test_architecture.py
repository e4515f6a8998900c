"""Imports point one way, heavy libraries load late, and the public names are documented."""

import ast
import graphlib
import inspect
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import mla_gym

ROOT = Path(__file__).parents[1]
LAYERS = [
    "version errors specs steps spaces",
    "files",
    "protocol",
    "side_channels analytics",
    "policies",
    "options session",
    "unity",
    "scenes demos ipc",
    "envs compat",
    "trajectories",
    "evaluation",
    "diagnosis",
    "inspection",
    "wrappers export",
    "sb3 rllib",
    "training",
    "experiments",
    "cli",
    "__init__ __main__",
]
WITH_TORCH = ("export", "sb3", "training", "rllib")
OF_OTHER_LIBRARIES = {"_replace", "_fields", "_make", "_last_original_obs", "_exit"}
TRAINERS_NAMES = ROOT / "mla_gym/training/__init__.py"  # which shows the experiments too
RANK = {name: rank for rank, layer in enumerate(LAYERS) for name in layer.split()}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)


def test_imports_point_one_way():
    for path in [*ROOT.glob("mla_gym/**/*.py"), *ROOT.glob("wrappers/*.py")]:
        home = (
            Path(path.relative_to(ROOT).as_posix().removeprefix("mla_gym/"))
            .with_suffix("")
            .parts[0]
        )
        for package, *rest in imports_of(path):
            assert package != "mlagents_envs" and (package != "gym" or home == "compat")
            assert package not in ("torch", "ray") or home in WITH_TORCH, path
            if package == "mla_gym" and path != TRAINERS_NAMES:
                assert RANK[rest[0]] <= RANK[home], f"{path} imports {rest}"
                assert rest[0] != "wrappers" or home == "sb3", path


TRAINER_LAYERS = [
    "config",
    "models",
    "data",
    "rewards",
    "algorithms",
    "workers",
    "checkpoints",
    "reports",
]


def test_the_trainers_packages_import_one_way_and_no_stable_baselines():
    for path in ROOT.glob("mla_gym/training/**/*.py"):
        home = path.relative_to(ROOT).parts[2]
        for package, *rest in imports_of(path):
            assert package not in ("stable_baselines3", "sb3_contrib") and rest[:1] != ["sb3"], path
            if home in TRAINER_LAYERS and rest[:1] == ["training"] and rest[1] != "legacy":
                assert rest[1] in TRAINER_LAYERS[: TRAINER_LAYERS.index(home) + 1], path


def test_only_legacy_compares_the_name_of_an_algorithm():
    names = {"ppo", "poca", "sac", "dqn"}
    for path in ROOT.glob("mla_gym/**/*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Compare | ast.Match) and "legacy" not in path.parts:
                constants = [part for part in ast.walk(node) if isinstance(part, ast.Constant)]
                assert not names & {constant.value for constant in constants}, path


def test_the_core_knows_no_view():
    for path in ROOT.glob("mla_gym/envs/core/*.py"):
        inside = [parts[2] for parts in imports_of(path) if parts[:2] == ["mla_gym", "envs"]]
        assert set(inside) <= {"core"}, path


def test_no_modules_import_each_other_in_a_circle():
    def name_of(path):
        parts = path.relative_to(ROOT).with_suffix("").parts
        return ".".join(parts).removesuffix(".__init__")

    paths = {name_of(path): path for path in ROOT.glob("mla_gym/**/*.py")}
    del paths[name_of(TRAINERS_NAMES)]
    # `from package import module` needs the module, and `from module import name` its home.
    graph = {
        name: {
            ".".join(parts if ".".join(parts) in paths else parts[:-1])
            for parts in imports_of(path)
        }
        for name, path in paths.items()
    }
    graphlib.TopologicalSorter(graph).prepare()


def test_no_module_reaches_into_anothers_private_names():
    for path in [*ROOT.glob("mla_gym/**/*.py"), *ROOT.glob("wrappers/*.py")]:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        own = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
        own |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        foreign = {node.attr for node in attributes if ast.unparse(node.value) != "self"} - own
        foreign |= {parts[-1] for parts in imports_of(path)}
        private = {name for name in foreign if name.startswith("_") and not name.endswith("__")}
        assert private <= OF_OTHER_LIBRARIES or path.stem == "wire_pb2", path


def test_dir_lists_every_export():
    assert set(mla_gym.__all__) <= set(dir(mla_gym))


def test_import_loads_nothing_heavy():
    loaded = subprocess.check_output(
        [sys.executable, "-c", "import sys, mla_gym; print(*sys.modules)"], text=True
    )
    heavy = {"grpc", "h2", "onnx", "onnxruntime", "pydantic", "torch", "ray"}
    assert not heavy & set(loaded.split())


REPORT_AT_IMPORT = """
import os, sys
class Watch:
    def find_spec(self, name, *_):
        if name == "onnxruntime":  # the process ends here, so the library never loads
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)
sys.meta_path.insert(0, Watch())
from mla_gym import OnnxPolicy
"""


@pytest.mark.parametrize(("users", "expected"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_telemetry_is_off_before_onnxruntime_loads_unless_the_user_chose(users, expected):
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"} | users
    command = [sys.executable, "-c", REPORT_AT_IMPORT]
    assert subprocess.check_output(command, env=environment, text=True).strip() == expected


@pytest.mark.parametrize(("users", "expected"), [({}, "off"), ({"ORT_DISABLE_TELEMETRY": "0"}, "")])
def test_telemetry_is_turned_off_in_an_onnxruntime_that_was_imported_first(users, expected):
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"} | users
    script = (
        "import sys, types\n"
        "sys.modules['onnxruntime'] = stand_in = types.ModuleType('onnxruntime')\n"
        "stand_in.disable_telemetry_events = lambda: print('off')\n"
        "import mla_gym"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == expected


@pytest.mark.parametrize(
    ("code", "extra"),
    [
        ("import mla_gym.sb3", "sb3"),
        ("import mla_gym.rllib", "rllib"),
        ("main(['train', 'Arena'])", "train"),
        ("main(['train', 'Arena', '--ray=local'])", "ray"),
        ("sys.modules['optuna'] = None; main(['tune', 'Arena'])", "tune"),
    ],
)
def test_a_missing_extra_names_its_install_command(code, extra):
    hide = "import sys; sys.modules.update(torch=None, stable_baselines3=None, ray=None)"
    script = f"{hide}; from mla_gym.cli import main; {code}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert f'pip install ".[{extra}]"' in done.stderr


def test_workers_and_the_readers_of_runs_need_no_extra():
    extras = "torch safetensors tensorboard matplotlib platformdirs psutil optuna cloudpickle"
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({extras.split()}))\n"
        "import mla_gym.training.workers.worker, mla_gym.training.inference\n"
        "from mla_gym.training import compare, summarize_run"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def own_docstring(value):
    """Return a docstring that is neither inherited nor made up by `dataclass` or `NamedTuple`."""
    text = vars(value).get("__doc__") if inspect.isclass(value) else value.__doc__
    return None if not text or text.startswith(f"{value.__name__}(") else text


@pytest.mark.parametrize(
    "name",
    [
        "",
        ".wrappers",
        ".scenes",
        ".side_channels",
        ".analytics",
        ".compat",
        ".export",
        ".sb3",
        ".training",
        ".rllib",
    ],
)
def test_public_names_have_docstrings_of_their_own(name):
    module = pytest.importorskip(f"mla_gym{name}", exc_type=mla_gym.MissingExtraError)
    names = set(module.__all__) - {"__version__"}
    assert [name for name in names if not own_docstring(getattr(module, name))] == []


def test_every_error_has_its_cure_in_the_manual():
    troubleshooting = (ROOT / "docs/troubleshooting.md").read_text("utf-8")
    errors = [name for name in mla_gym.__all__ if name.endswith("Error")]
    assert [name for name in errors if f"`{name}`" not in troubleshooting] == []


def test_a_wheel_holds_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]
    folders = [path.parent.relative_to(ROOT) for path in ROOT.glob("mla_gym/**/__init__.py")]
    found = {".".join(folder.parts) for folder in folders} | {"mla_gym.wrappers"}
    assert set(listed["packages"]) == found


def test_no_test_imports_another_or_the_benchmarks():
    for path in ROOT.glob("tests/**/*.py"):
        modules = [parts[0] for parts in imports_of(path)]
        assert not [name for name in modules if name.startswith(("test_", "benchmarks"))], path
