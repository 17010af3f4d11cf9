"""`simulate` must judge the files on disk, so most of these tests damage them first."""

import json
import re
import shutil

import numpy as np
import pytest
import tiny_models
from command_line import cli, cli_json

from nnef_fpga import flow
from nnef_fpga.flow.folder.opened import open_folder
from nnef_fpga.hw.engine import serial
from nnef_fpga.quant.errors import CheckError, InputError
from nnef_fpga.sim.rtl import verilator
from nnef_fpga.sim.rtl.harness import Harness

pytestmark = pytest.mark.slow

WIDTH, HEIGHT = 22, 4


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model") / "tiny"
    return tiny_models.encoder_decoder(folder, width=WIDTH, height=HEIGHT)


@pytest.fixture(scope="module")
def original(model):
    """With every layer's weights in a memory file, which tests can change."""
    options = {"board": "pynq-z2", "fps": 40_000, "clock_mhz": 100}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(serial, "suits", lambda layer: False)
        return flow.build(model, model.parent / "plain", **options).path


@pytest.fixture(scope="module")
def original_tiled(model, original):
    """As strips, with the weights of `b` in DDR."""
    plan = json.loads((original / "plan.json").read_text())
    plan["strip_width"] = 18
    plan["layers"]["b"] |= {"weights": "ddr", "pixels": 1}
    edited = model.parent / "edited.json"
    edited.write_text(json.dumps(plan))
    return flow.build(model, model.parent / "tiled", board="pynq-z2", plan=edited).path


@pytest.fixture
def built(original, tmp_path):
    return shutil.copytree(original, tmp_path / "a moved $folder")


@pytest.fixture
def tiled(original_tiled, tmp_path):
    return shutil.copytree(original_tiled, tmp_path / "a moved $folder")


def samples(count):
    return np.random.default_rng(1).integers(-128, 128, (count, 1, HEIGHT, WIDTH))


def weights_file(built, layer):
    (path,) = (built / "rtl").glob(f"nnef_{layer}_layer.store.*.mem")
    return path


def change_a_weight(built, layer):
    path = weights_file(built, layer)
    first, *rest = path.read_text().split()
    path.write_text("\n".join([f"{int(first, 16) ^ 0x10:0{len(first)}x}", *rest]) + "\n")


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text(), count=1)
    assert count
    path.write_text(text)


def silence(built, module):
    """Ties the module's `o__valid` low."""
    path = built / "rtl" / f"nnef_{module}.v"
    name = f"nnef_{module}"
    ports = re.search(rf"module {name}\((.*?)\);", path.read_text(), re.DOTALL)[1]
    body = path.read_text().partition(f"module {name}(")[2].partition("endmodule")[0]
    declarations = "".join(re.findall(r"^ *(?:input|output) .*;\n", body, re.MULTILINE))
    nets = ", ".join(f".{p}({'' if p == 'o__valid' else p})" for p in re.findall(r"\w+", ports))
    edit(
        path,
        rf"module {name}\(",
        f"module {name}({ports});\n{declarations}inside_it it({nets});\n"
        "assign o__valid = 0;\nendmodule\nmodule inside_it(",
    )


@pytest.mark.parametrize("stall", [0, 0.5, 0.9])
@pytest.mark.parametrize("which", ["built", "tiled"])
def test_outputs_equal_the_reference(request, model, which, stall):
    x = samples(11)
    result = flow.simulate(request.getfixturevalue(which), x, codes=True, stall=stall)
    assert (result.frames, result.mismatches, result.first_mismatch) == (11, 0, None)
    np.testing.assert_array_equal(result.outputs["y"], flow.run(model, x, codes=True).outputs["y"])


def test_real_values_go_in_and_come_out(built, model):
    x = samples(2) / 17
    np.testing.assert_array_equal(
        flow.simulate(built, x).outputs["y"], flow.run(model, x).outputs["y"]
    )


@pytest.mark.parametrize("which", ["built", "tiled"])
def test_cycles_do_not_depend_on_the_number_of_frames(request, which):
    folder = request.getfixturevalue(which)
    one, many = (flow.simulate(folder, samples(count), codes=True) for count in (1, 40))
    assert one.latency_cycles == many.latency_cycles
    assert one.interval_cycles == pytest.approx(many.interval_cycles, rel=0.002)
    stored = json.loads((folder / "simulation.json").read_text())
    assert stored["interval_cycles"] == many.interval_cycles
    assert stored["design_hash"] == open_folder(folder).manifest.design_hash


def test_cycles_agree_with_the_counters_in_the_hardware(built):
    folder, result = open_folder(built), flow.simulate(built)
    counted = {}
    with Harness(verilator.library(folder.rtl, folder.manifest), folder.rtl) as harness:
        for frames in (1, 20, 30):
            harness.feed(bytes(frames * HEIGHT * WIDTH))
            harness.write(0x0C, frames)
            harness.write(0x04, 1)
            harness.run(1_000_000, until_last=True)
            assert harness.collect()["last"].sum() == 1
            harness.run(1)  # The counters are a cycle behind the ports.
            counted[frames] = harness.read(0x20)
    assert result.latency_cycles == counted[1] + 1
    assert result.interval_cycles == (counted[30] - counted[20]) / 10


def test_stalled_cycles_replace_no_stored_figures(built):
    free = flow.simulate(built)
    assert flow.simulate(built, stall=0.995).interval_cycles > free.interval_cycles
    stored = json.loads((built / "simulation.json").read_text())
    assert (stored["interval_cycles"], stored["stall"]) == (free.interval_cycles, 0)


def test_the_profile_shows_the_bottleneck(built):
    result, summary = flow.simulate(built, profile=True), open_folder(built).summary
    for layer in result.profile.values():
        assert layer.working + layer.starved + layer.blocked == result.interval_cycles
        assert all(0 < fifo.peak <= fifo.depth for fifo in layer.fifos)
    assert result.profile[summary.bottleneck].working >= 0.99 * result.interval_cycles
    assert result.profile["x"].blocked > result.profile["x"].starved == 0
    assert result.profile["%out"].starved > result.profile["%out"].blocked == 0
    assert any(fifo.peak > 2 for fifo in result.profile["sum"].fifos)


@pytest.mark.parametrize("layer", ["a", "b", "y"])
def test_a_changed_weight_is_found_in_its_layer_without_compiling(built, layer):
    assert flow.simulate(built).mismatches == 0
    change_a_weight(built, layer)
    steps = []
    result = flow.simulate(built, progress=steps.append)
    wrong = result.first_mismatch
    assert result.mismatches and wrong.layer == layer and wrong.hardware != wrong.reference
    assert not any("Compiling" in step for step in steps)
    assert re.search(
        rf"{layer}: frame 0, row \d+, column \d+, channel \d+: .*-?\d+.* -?\d+",
        " ".join(cli("simulate", built, status=1).output.split()),
    )


def test_a_mismatch_gives_the_true_position_and_codes(built, model):
    change_a_weight(built, "y")
    x = samples(3)
    result, reference = (
        flow.simulate(built, x, codes=True),
        flow.run(model, x, codes=True).outputs["y"],
    )
    frame, channel, row, column = at = tuple(np.argwhere(result.outputs["y"] != reference)[0])
    wrong = result.first_mismatch
    assert (wrong.frame, wrong.position) == (
        frame,
        f"row {row}, column {column}, channel {channel}",
    )
    assert (wrong.hardware, wrong.reference) == (result.outputs["y"][at], reference[at])


def test_a_changed_weight_in_ddr_is_found(tiled):
    path = tiled / "deploy" / "weights.bin"
    path.write_bytes(bytes([path.read_bytes()[0] ^ 0x10]) + path.read_bytes()[1:])
    wrong = flow.simulate(tiled).first_mismatch
    assert wrong.layer == "b" and wrong.position.startswith("strip 0, ")


def test_a_fault_after_the_last_layer_is_found(built):
    edit(built / "rtl/nnef_accelerator.v", r"\.sent__payload\((\w+)\)", r".sent__payload(\1 ^ 1)")
    assert "at the output port" in str(flow.simulate(built).first_mismatch)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (
            "a_layer",
            "^a has stalled in frame 0, after 0 of .*: it has its input, and sends nothing",
        ),
        ("sum_resample_layer", "^sum_resample has stalled"),
        ("sum_fifo0", "^sum has stalled .* waits for a"),
    ],
)
def test_a_stall_names_the_layer(built, module, message):
    silence(built, module)
    with pytest.raises(CheckError, match=message):
        flow.simulate(built)


def test_a_read_error_is_never_a_result(tiled, monkeypatch):
    map_ddr = Harness.map

    def map_and_fail(harness, address, memory):
        map_ddr(harness, address, memory)
        harness.fail()

    monkeypatch.setattr(Harness, "map", map_and_fail)
    with pytest.raises(CheckError, match="reading weights from DDR"):
        flow.simulate(tiled)


@pytest.mark.parametrize(("rate", "latency"), [(0.05, 40), (7, 3000)])
def test_the_ddr_is_as_slow_as_the_board_says(tiled, rate, latency):
    before, summary = flow.simulate(tiled), json.loads((tiled / "summary.json").read_text())
    summary["board"]["ddr"] = {"megabytes_per_second": rate * 100, "latency_ns": latency * 10}
    summary["interval_cycles"] *= 20
    (tiled / "summary.json").write_text(json.dumps(summary))
    after = flow.simulate(tiled, profile=True)
    assert after.mismatches == 0 and after.latency_cycles > before.latency_cycles + latency / 2
    if rate < 1:
        assert after.interval_cycles == pytest.approx(summary["ddr_bytes"] / rate, rel=0.05)
        assert after.profile["b"].starved > after.profile["b"].working


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "no such file"),
        (lambda path: path.write_text(path.read_text().split()[0]), "holds 1 words"),
        (lambda path: path.write_text("00\nzz\n"), ":2: this is not a hexadecimal word"),
    ],
)
def test_a_damaged_memory_file_is_refused(built, damage, message):
    path = weights_file(built, "b")
    damage(path)
    with pytest.raises(InputError, match=f"{re.escape(path.name)}.*{message}"):
        flow.simulate(built)


def test_a_memory_file_as_an_editor_saves_it(built):
    path = weights_file(built, "b")
    path.write_bytes(b"// b\r\n" + path.read_bytes().upper().replace(b"\n", b"\r\n") + b"\r\n")
    (built / "rtl" / "._nnef_b_layer.v").write_bytes(b"\0\5\26\7")
    assert flow.simulate(built).mismatches == 0


def test_bad_verilog_is_refused_with_its_line(built):
    edit(built / "rtl/nnef_b_layer.v", "endmodule", "nonsense !")
    with pytest.raises(InputError, match=r"nnef_b_layer\.v:\d+"):
        flow.simulate(built)


@pytest.mark.parametrize("name", ["weights.bin", "accelerator.json"])
def test_a_truncated_deploy_file_is_refused(tiled, name):
    (tiled / "deploy" / name).write_bytes(b"{")
    with pytest.raises(InputError, match=name):
        flow.simulate(tiled)


@pytest.mark.parametrize("stall", [-0.1, 1, float("nan")])
def test_a_stall_that_is_no_probability_is_refused(built, stall):
    with pytest.raises(InputError, match="--stall"):
        flow.simulate(built, stall=stall)


def test_every_layer_passes_alone(tiled):
    checks = cli_json("simulate", tiled, "--layer", "all")["layers"]
    assert {"a", "b", "sum", "y"} <= {check["layer"] for check in checks}
    assert all(check["beats"] and not check["failure"] for check in checks)


def test_one_layer_fails_alone(tiled):
    change_a_weight(tiled, "a")
    (check,) = flow.simulate_layers(tiled, "a")
    assert check.mismatches and check.failure.startswith("a: frame 0, ")
    assert flow.simulate_layers(tiled, "y")[0].failure is None
    silence(tiled, "sum_layer")
    assert "sum has stalled after 0 of" in flow.simulate_layers(tiled, "sum")[0].failure
    with pytest.raises(InputError, match=r'no layer "c".* a, b'):
        flow.simulate_layers(tiled, "c")


def test_waves(built):
    (check,) = flow.simulate_layers(built, "sum", waves=True)
    waves = check.waves.read_text()
    assert check.failure is None and check.waves.is_relative_to(built)
    assert "$scope module sum_layer" in waves and waves.count("\n#") > check.beats


def test_a_pruned_stream_is_compared_by_the_models_channels(tmp_path):
    model = tiny_models.classifier(tmp_path / "model")
    with (model / "f.dat").open("r+b") as file:
        file.seek(128)  # Past the header: the first of the two filters becomes zero.
        file.write(bytes(18))
    built = flow.build(model, tmp_path / "out", board="pynq-z2", fps=50_000)
    assert built.manifest.layers["c"].output.kept == (1,)
    assert flow.simulate(built.path).mismatches == 0
    change_a_weight(built.path, "c")
    assert flow.simulate(built.path).first_mismatch.position.endswith("channel 1")


def test_compressed_weights_are_smaller_and_exact_at_the_predicted_rate(tmp_path):
    model = tiny_models.write_model(
        tmp_path / "model", (1, 64, 2, 2), {"f": (64, 64, 3, 3)}, {"y": "conv(x, f)"}, spread=25
    )
    plan = flow.build(model, tmp_path / "build", board="pynq-z2", fps=100).plan.model_dump()
    sizes = []
    for compressed in (False, True):
        fold = {"pe": 2, "simd": 4, "tile": 4, "weights": "ddr", "compressed": compressed}
        plan["layers"]["y"] = fold | {"buffer_pixels": 16}
        (tmp_path / "plan.json").write_text(json.dumps(plan))
        built = flow.build(model, tmp_path / "build", board="pynq-z2", plan=tmp_path / "plan.json")
        sizes.append((built.deploy / "weights.bin").stat().st_size)
        assert built.summary.ddr_bytes == pytest.approx(sizes[-1], rel=0.01)
    assert sizes[1] < 0.86 * sizes[0]
    assert flow.simulate(built.path, stall=0.5).mismatches == 0
    result = flow.simulate(built.path)
    assert (result.mismatches, result.interval_cycles) == (0, built.summary.interval_cycles)
