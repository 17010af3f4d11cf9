"""What is measured, and the figures that each job must reach."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from bench import deep, networks
from bench.transformer import Transformer

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
MLPERF = SHARED / "models" / "mlperf-tiny"
ZOO = SHARED / "models" / "zoo"
ONNX = ROOT / "tests" / "flow" / "readers" / "onnx" / "models"
EXPORTERS = SHARED / "models" / "exporters"

_QUICK = ("build", "simulate")
_COUNTED = (*_QUICK, "synth")
_TIME_AND_MEMORY = {"build_seconds": 60, "build_megabytes": 2000, "simulate_seconds": 180}
_PREDICTION = {
    **{"interval_error": 0.01, "latency_error": 0.1, "dsp_error": 0, "lut_error": 0.15},
    **{"lut_sites_error": 0.1, "carry4_error": 0.1},
}


@dataclass(frozen=True)
class Job:
    """One build. `options` go to `build`; `limits` and `floors` bound the figures, by key."""

    name: str
    group: str
    model: Path | networks.Made | Literal["resnet18"]
    options: tuple[str, ...] = ()
    steps: tuple[str, ...] = _QUICK
    board: str = "pynq-z2"
    limits: dict[str, float] = field(default_factory=dict)
    floors: dict[str, float] = field(default_factory=dict)
    calibration: Path | None = None
    samples: int | None = None
    """How many of the model's samples to simulate; by default all."""

    @property
    def folder_name(self) -> str:
        return self.name.replace("/", "-")


_ZYNQ_HZ, _ULTRASCALE_HZ = 1e9 / 7, 250e6
"""The default clocks."""


def _times(fps: float, latency_ms: float, hz: float = _ZYNQ_HZ) -> dict[str, float]:
    return {"interval_cycles": hz / fps, "latency_cycles": hz * latency_ms / 1e3}


def _mlperf(name: str, fps: float, latency_ms: float, *more_steps: str) -> Job:
    limits = {**_times(fps, latency_ms), "logic_delay_ns": 3.2}
    return Job(
        name,
        "mlperf",
        MLPERF / name,
        steps=(*_QUICK, "stall", "synth", *more_steps),
        limits={**limits, **_TIME_AND_MEMORY, **_PREDICTION, "bram36_error": 0.15},
    )


def _routed(name: str) -> Job:
    options = "--budget", "dsp=64,lut=16000"
    steps = (*_QUICK, "route")
    return Job(f"{name}-ecp5", "routed", MLPERF / name, options, steps, floors={"fmax_mhz": 75})


def _open(name: str, model: Path, interval: float, mhz: int, *steps: str, fps: int = 0) -> Job:
    """To a bitstream that meets `mhz` with the open tools, within 45 minutes and 6 GB."""
    return Job(
        f"{name}-open",
        "open",
        model,
        ("--toolchain", "open", *["--fps", str(fps)] * bool(fps)),
        ("build", "bitstream", *steps),
        limits={"predicted_interval_cycles": interval}
        | {"bitstream_seconds": 45 * 60, "bitstream_megabytes": 6000},
        floors={"routed_fmax_mhz": mhz},
    )


_DEEP_LATENCIES = {
    "pynq-z2": [_ZYNQ_HZ * ms / 1e3 for ms in (16, 45, 120, 70)],
    "kv260": [_ULTRASCALE_HZ * ms / 1e3 for ms in (3.4, 4.4, 10.4, 8)],
}
"""In cycles, of the networks in `DPU_NETWORKS`. On the KV260, these pass the DPU's speed."""
DPU_NETWORKS = "mobilenet-v2", "resnet-18", "resnet-50", "yolov3-tiny"
_DEEP_TOOLS = {"build_seconds": 120, "build_megabytes": 2000, "latency_error": 0.05}


def _deep(name: str, board: str, latency: float) -> Job:
    return Job(
        f"deep/{name}-{board}",
        "deep",
        deep.NETWORKS[name],
        (),
        _COUNTED,
        board,
        {"latency_cycles": latency, "logic_delay_ns": 4.0, "simulate_seconds": 1200, **_DEEP_TOOLS},
    )


def _deep_file(folder: Path) -> Job:
    """A TFLite file that only a shared engine fits, with its case's outputs."""
    described = folder / "case.json"
    case = json.loads(described.read_text()) if described.exists() else {}
    return Job(
        f"shared/{folder.name}",
        "shared",
        folder / "model.tflite",
        ("--until", ",".join(case["until"])) if case.get("until") else (),
        limits=_DEEP_TOOLS,
        samples=1,
    )


def _hls(model: Path, *options: str) -> Job:
    """The frame rate sets only the reuse factors, and a given one is quick to plan."""
    options = "--backend", "hls4ml", "--fps", "1000", *options
    return Job(f"hls4ml/{model.name}", "hls4ml", model, options, ("hls",))


def _exported(model: Path) -> Job:
    """A folder or an archive. Expected codes mean that it is quantized already."""
    case = model if model.is_dir() else model.parent
    with np.load(case / "expected.npz") as expected:
        quantized = all(array.dtype.kind in "iu" for array in expected.values())
    return Job(
        f"exporters/{model.relative_to(EXPORTERS).as_posix()}",
        "exporters",
        model,
        ("--fps", "20000"),
        floors={"same_top_class": 0.97, "signal_to_error_db": 25},
        calibration=None if quantized else EXPORTERS / "calibration.npy",
    )


def _source(model: Path, fps: int = 300, limits: dict[str, float] | None = None) -> Job:
    """A TFLite or ONNX file as it is. A float one has samples for calibration beside it."""
    case, samples = model.with_name("case.json"), model.with_name("calibration.npz")
    asked = json.loads(case.read_text()) if case.exists() else {"least_db": {"": 0}}
    return Job(
        f"sources/{model.parent.name}",
        "sources",
        model,
        ("--fps", str(fps), *["--reset-state"] * asked.get("reset_state", False)),
        limits={"interval_cycles": _ZYNQ_HZ / fps, **(limits or {})},
        floors={"signal_to_error_db": min(asked["least_db"].values())},
        calibration=samples if samples.exists() else None,
    )


def _recurrent(model: Path, interval: int, *steps: str) -> Job:
    """As `_source`, but the fastest design."""
    name, limits = f"recurrent/{model.parent.name}", {"interval_cycles": interval}
    changes = {"options": (), "steps": (*_QUICK, "stall", *steps, "synth"), "limits": limits}
    return replace(_source(model), name=name, group="recurrent", **changes)


def all_jobs() -> list[Job]:
    """Those whose model is absent are left out."""
    tiled = (*_COUNTED, "stall", "emulate")
    cases = sorted(path.parent for path in ROOT.glob("tests/conformance/*/*/expected.npz"))
    exported = sorted(path.parent for path in EXPORTERS.glob("*/expected.npz"))
    jobs = [
        _mlperf("resnet8", 10_000, 0.147, "logits", "layers"),
        _mlperf("kws", 45_000, 0.032, "logits", "layers", "emulate"),
        _mlperf("vww", 25_000, 0.1, "logits"),
        _mlperf("ad", 450_000, 0.016, "emulate"),
        Job(
            "resnet8-kv260",
            "variants",
            MLPERF / "resnet8",
            steps=_COUNTED,
            board="kv260",
            limits=_times(60_000, 0.03, _ULTRASCALE_HZ),
        ),
        Job("vww-kv260", "variants", MLPERF / "vww", board="kv260"),
        Job(
            "resnet8-500fps",
            "variants",
            MLPERF / "resnet8",
            ("--fps", "500", "--clock", "100"),
            _COUNTED,
            limits={"interval_cycles": 200_000, "dsp": 60, "lut": 15_000},
        ),
        Job(
            "perceptron-kv260",
            "variants",
            networks.Perceptron((16, 64, 32, 32, 5)),
            steps=(*_COUNTED, "alkaid"),
            board="kv260",
            limits={"interval_cycles": 2, "latency_cycles": 40},
        ),
        Job(
            "tfc-2w2a", "variants", ZOO / "tfc-2w2a" / "model.onnx", limits={"interval_cycles": 98}
        ),
        Job("resnet8-4-bits", "variants", networks.Narrowed(MLPERF / "resnet8", 4), steps=_COUNTED),
        Job("kws-unoptimized", "variants", MLPERF / "kws-unoptimized"),
        Job("two-outputs", "variants", networks.TWO_OUTPUTS),
        _routed("resnet8"),
        _routed("kws"),
        _open("demo", ROOT / "flow" / "demo_model", _ZYNQ_HZ / 100_000, 180, fps=100_000),
        _open("kws-3000fps", MLPERF / "kws", _ZYNQ_HZ / 3000, 160, fps=3000),
        _open("resnet8", MLPERF / "resnet8", 40_000, 125, "simulate"),
        _open("kws", MLPERF / "kws", 8_000, 125, "simulate"),
        _open("vww", MLPERF / "vww", 25_000, 125, "simulate"),
        _open("ad", MLPERF / "ad", 1_200, 125, "simulate"),
        _open("mobilenet-v2", ZOO / "mobilenet-v2" / "model.tflite", _ZYNQ_HZ / 31.25, 100),
        Job(
            "kws-gates",
            "gates",
            MLPERF / "kws",
            ("--toolchain", "open", "--fps", "500"),
            ("build", "gates"),
        ),
        Job(
            "resnet8-large",
            "tiled",
            MLPERF / "resnet8-large",
            ("--budget", "bram=40", "--clock", "100"),
            tiled,
            limits={"interval_cycles": 240_000},
        ),
        *(
            _deep(name, board, latency)
            for board, latencies in _DEEP_LATENCIES.items()
            for name, latency in zip(DPU_NETWORKS, latencies, strict=True)
        ),
        *(_deep_file(ZOO / name) for name in ("mobilenet-v2", "posenet", "deeplab")),
        Job("shared/chain-200", "shared", deep.NETWORKS["chain-200"], limits=_DEEP_TOOLS),
        Job(
            "shared/kwt-1",
            "shared",
            Transformer(),
            steps=_COUNTED,
            limits={"latency_cycles": 0.004 * _ZYNQ_HZ, "logic_delay_ns": 4.0, **_DEEP_TOOLS},
        ),
        Job(
            "shared/resnet18",
            "shared",
            "resnet18",
            steps=("build", "agreement", "simulate"),
            limits={"latency_cycles": 0.045 * _ZYNQ_HZ, **_DEEP_TOOLS},
            floors={"float_same_top_class": 0.95},
            samples=1,
        ),
        Job("wide-image", "tiled", networks.WIDE_IMAGE),
        Job(
            "wide-image-strips",
            "tiled",
            networks.WIDE_IMAGE,
            ("--architecture", "layers", "--budget", "bram=30"),
            _COUNTED,
            floors={"strips": 2},
        ),
        Job(
            "stride-and-skip-strips",
            "tiled",
            networks.STRIDE_AND_SKIP,
            ("--architecture", "layers", "--budget", "dsp=32,bram=10,lut=12000"),
            (*_QUICK, "emulate"),
            floors={"strips": 2},
        ),
        Job(
            "full-hd", "scale", networks.FULL_HD, steps=("build",), limits={"build_megabytes": 1500}
        ),
        *(
            Job(f"chain-{n}", "scale", networks.chain(n), ("--fps", "1000"), ("build",), "zcu104")
            for n in (125, 500)
        ),
        *(Job(f"{case.parent.name}/{case.name}", "conformance", case) for case in cases),
        *map(_exported, [*exported, *sorted(EXPORTERS.glob("*/model.nnef.tgz"))]),
        Job("heavy", "scale", networks.HEAVY, steps=("build",), limits={"build_megabytes": 1200}),
        *(
            Job(name, "scale", model, steps=("inspect",), limits={"inspect_megabytes": 200})
            for name, model in (
                ("at-the-limits", networks.AT_THE_LIMITS),
                ("long-text", networks.LONG_TEXT),
            )
        ),
        Job(
            "mobilenet-v2-run",
            "scale",
            ZOO / "mobilenet-v2" / "model.tflite",
            steps=("reference",),
            limits={"run_seconds_a_frame": 1},
        ),
        *(
            _source(ZOO / name / "model.tflite")
            for name in ("micro-speech", "person-detect", "mcunet-vww")
        ),
        *(_source(ZOO / name / "model.onnx") for name in ("resnet8-qdq", "tfc-2w2a")),
        *(
            _source(ONNX / name / "model.onnx")
            for name in ("binary-cnn", "causal-tcn", "yolo5-head")
        ),
        *(
            _source(ONNX / name / "model.onnx", 1000)
            for name in ("conv-3d", "embedding", "keyword-transformer")
        ),
        *(
            replace(
                _source(ONNX / name / "model.onnx", 1000, {"lut": 6000, "bram36": 8}),
                steps=_COUNTED,
            )
            for name in ("layer-norm", "group-norm")
        ),
        replace(
            _source(ONNX / "keyword-transformer" / "model.onnx"),
            name="sources/keyword-transformer-fastest",
            options=(),
            steps=(*_COUNTED, "stall"),
            limits={"interval_cycles": 4000, "logic_delay_ns": 4.0, **_PREDICTION},
        ),
        *(_source(ZOO / name / "model.tflite", 1000) for name in ("mnist-lstm", "dtln-int8")),
        *(_source(ONNX / name / "model.onnx", 1000) for name in ("gru", "crnn-lstm")),
        _recurrent(ONNX / "gru" / "model.onnx", 3000),
        _recurrent(ZOO / "dtln-int8" / "model.tflite", 3000, "stream"),
        *(
            Job(f"recurrent/lstm-{n}", "recurrent", networks.Lstm(n), steps=_COUNTED)
            for n in (10, 1000)
        ),
        _hls(MLPERF / "resnet8", "--until", "linear1"),
        _hls(MLPERF / "kws", "--until", "linear1"),
        _hls(MLPERF / "ad"),
        *(_hls(case) for case in cases if case.parent.name == "core"),
    ]
    sources = (getattr(job.model, "model", job.model) for job in jobs)
    pairs = zip(jobs, sources, strict=True)
    return [job for job, source in pairs if not isinstance(source, Path) or source.exists()]


SLOWDOWNS = {
    "kws-unoptimized": ("kws", 1.05),
    "wide-image-strips": ("wide-image", 1.15),
    "resnet8-4-bits": ("resnet8", 0.5),
}
"""A job's interval may be at most so many times another's."""

LOGIC_GROWTH = {"recurrent/lstm-1000": ("recurrent/lstm-10", 1.1)}
"""A job may take at most so many times another's LUT sites."""

BUILD_GROWTH = {"chain-500": ("chain-125", 5), "recurrent/lstm-1000": ("recurrent/lstm-10", 2)}
"""A job's build may take at most so many times as long as another's."""
