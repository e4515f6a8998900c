"""What every export must pass before it is written."""

import numpy as np
import onnx
import onnxruntime
import torch

from mla_gym.errors import ExportError, warn
from mla_gym.export.actor import Choice, masked
from mla_gym.export.interface import UnityInterface
from mla_gym.policies.onnx import operators, unity_rules
from mla_gym.policies.onnx.layouts import as_input, has_barracuda
from mla_gym.policies.telemetry import silence_onnxruntime
from mla_gym.specs import ActionSpec, BehaviorSpec
from mla_gym.steps import Array

_AGENTS = 5  # not the number that was traced, so that a fixed batch size shows
_DECISIONS = 2
_TOLERANCE = 2e-3


def check_operators(model: onnx.ModelProto, package: str | None) -> None:
    """Refuse an operator that the package's engine cannot import."""
    for_barracuda = has_barracuda(package)
    if refused := operators.unsupported(model.graph, for_barracuda):
        engine = f"ML-Agents {package}" if package else "Unity"
        raise ExportError(
            f"The policy needs the ONNX operator {' and '.join(refused)}, which {engine} cannot "
            "import. Build it from simpler layers."
        )
    if package is None and (refused := operators.unsupported(model.graph, for_barracuda=True)):
        warn(f"The model needs ML-Agents 3.0 or later, for the operator {' and '.join(refused)}.")


def check_form(model: onnx.ModelProto) -> None:
    """Refuse a graph whose inferred types and shapes are not those that Unity reads."""
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ExportError(
            f"The policy gives no valid ONNX model. Keep all its tensors float32. {error}"
        ) from error
    if problems := unity_rules.objections(model, None):
        raise ExportError(f"Unity would not load this model: {'; '.join(problems)}.")


def check_play(model: onnx.ModelProto, interface: UnityInterface, device: torch.device) -> None:
    """Play a few random decisions with the model and with the actor, and refuse a difference.

    Tracing records one run. It misses a branch on the data, and may fix the size of the batch.
    """
    actor = interface.actor
    rng = np.random.default_rng(0)
    memory = np.zeros((_AGENTS, actor.memory_size), np.float32)
    for _ in range(_DECISIONS):
        sensors, masks = random_decisions(actor.spec, rng)
        feeds = {"action_masks": masks, "recurrent_in": memory[:, None]}
        for position, values in enumerate(sensors):
            feeds[f"obs_{position}"] = as_input(values, for_barracuda=interface.for_barracuda)
        outputs = run_model(model, {name: feeds[name] for name in interface.inputs})
        given = [torch.tensor(each, device=device).float() for each in (*sensors, masks, memory)]
        choice = actor(given[:-2], *given[-2:])
        _compare(outputs, choice, given[-2], actor.spec.action_spec)
        if actor.memory_size:
            memory = outputs["recurrent_out"][:, 0]


def random_decisions(spec: BehaviorSpec, rng: np.random.Generator) -> tuple[list[Array], Array]:
    """Return made-up sensors as envs give them, and float masks that allow something."""
    sensors: list[Array] = []
    for sensor in spec.observation_specs:
        shape = (_AGENTS, *sensor.shape)
        values = rng.uniform(0 if len(shape) == 4 else -1, 1, shape).astype(np.float32)
        if len(shape) == 3:  # each buffer is filled to another depth, but none is empty
            values[np.arange(shape[1]) > rng.integers(shape[1] or 1, size=(_AGENTS, 1))] = 0
        sensors.append((values * 255).astype(np.uint8) if sensor.dtype == "uint8" else values)
    masks = rng.random((_AGENTS, spec.action_spec.mask_size)) < 0.7
    for branch in spec.action_spec.branch_slices:
        masks[np.arange(_AGENTS), rng.integers(branch.start, branch.stop, _AGENTS)] = True
    return sensors, masks.astype(np.float32)


def run_model(model: onnx.ModelProto, feeds: dict[str, Array]) -> dict[str, Array]:
    """Run a model once, and return its outputs by name."""
    silence_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    try:
        data = model.SerializeToString()
        session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise ExportError(f"The exported model does not load: {error}") from error
    names = [output.name for output in session.get_outputs()]
    try:
        return dict(zip(names, session.run(names, feeds), strict=True))
    except Exception as error:
        raise ExportError(
            "The exported model fails on another number of agents. Let the policy take any "
            f"number of them: reshape with -1, and not with len(). {error}"
        ) from error


def _compare(
    outputs: dict[str, Array], choice: Choice, masks: torch.Tensor, actions: ActionSpec
) -> None:
    advice = (
        "An export records one run, so the policy must not branch on its data with `if`, pass "
        "through NumPy, keep state of its own, or draw random numbers."
    )
    if choice.continuous is not None:
        found = outputs["deterministic_continuous_actions"]
        check_close("continuous actions", found, choice.continuous.cpu().numpy(), advice)
    if choice.memory is not None:
        check_close("memory", outputs["recurrent_out"][:, 0], choice.memory.cpu().numpy(), advice)
    if choice.logits is not None:
        logits = masked(choice.logits, masks).cpu().numpy()
        check_best(outputs["deterministic_discrete_actions"], logits, actions, advice)


def check_best(indices: Array, logits: Array, actions: ActionSpec, advice: str) -> None:
    """Refuse choices that lack the highest logit of their branch. Rounding may settle a tie."""
    starts = [branch.start for branch in actions.branch_slices]
    chosen = np.take_along_axis(logits, indices + starts, 1)
    check_close("discrete actions", chosen, np.maximum.reduceat(logits, starts, axis=1), advice)


def check_close(what: str, found: Array, expected: Array, advice: str) -> None:
    """Refuse values that differ from the policy's by more than rounding."""
    if not np.isfinite(expected).all():
        raise ExportError(f"The policy gives NaN or infinity in its {what}. It may have diverged.")
    if found.shape != expected.shape or not np.allclose(found, expected, _TOLERANCE, _TOLERANCE):
        raise ExportError(f"The exported model would give other {what} than the policy. {advice}")
