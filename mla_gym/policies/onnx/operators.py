"""The ONNX operators, up to opset 9, that Unity's engines lack.

Barracuda's are those for which its converter 3.0 has no importer. The later engines' are those for
which Sentis 2.1 and Inference Engine 2.2 have no layer.
"""

import onnx

_IN_NO_ENGINE = frozenset({
    "EyeLike", "GRU", "GlobalLpPool", "If", "Loop", "LpNormalization", "LpPool", "MaxRoiPool",
    "MaxUnpool", "MeanVarianceNormalization", "RNN", "Scan", "TfIdfVectorizer",
})  # fmt: skip
_NOT_IN_BARRACUDA = _IN_NO_ENGINE | {
    "Compress", "Hardmax", "IsNaN", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp",
    "ReduceSumSquare", "Scatter", "Shrink", "Size", "Softsign",
}  # fmt: skip


def unsupported(source: onnx.GraphProto, for_barracuda: bool) -> list[str]:
    """Return the operators of a graph that an engine cannot import. No engine has custom ones."""
    lacking = _NOT_IN_BARRACUDA if for_barracuda else _IN_NO_ENGINE
    standard = ("", "ai.onnx")
    return sorted(
        {n.op_type for n in source.node if n.op_type in lacking or n.domain not in standard}
    )
