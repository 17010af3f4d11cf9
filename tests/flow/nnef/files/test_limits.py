"""Past a limit, the refusal is short. Below the limits, work is linear."""

import cProfile
import gzip
import pstats
import tarfile
import zipfile

import pytest
from nnef_text import document, model, save

from nnef_fpga.flow.nnef import read
from nnef_fpga.flow.nnef.files import limits
from nnef_fpga.quant.errors import InputError

F = "fragment f(a: tensor<scalar>, n: integer = 0) -> (b: tensor<scalar>)"


def doubling(first, rule):
    steps = (f"a{n + 1} = {rule.replace('a', f'a{n}')};" for n in range(60))
    return f"a0 = {first}; {' '.join(steps)} y = x;"


def refusal(path):
    with pytest.raises(InputError, match="limit") as caught:
        read(path)
    assert len(str(caught.value)) < 500
    return str(caught.value)


CASES = {
    "brackets": ("", "y = " + "(" * 100_000 + "x" + ")" * 100_000 + ";", "nested"),
    "signs": ("", "y = " + "-" * 20_000 + "x;", "deeper"),
    "sum": ("", "y = x" + " + x" * 20_000 + ";", "deeper"),
    "recursion": (f"{F} {{ b = f(a); }}", "y = f(x);", "recurse"),
    "default": (f"{F.replace('= 0', '= f(1.0)')} {{ b = a; }}", "y = f(x);", "deeper"),
    "tree": (
        f"{F} {{ b = f(f(a, n = n - 1), n = n - 1) if n > 0 else -a; }}",
        "y = f(x, n = 50);",
        "steps",
    ),
    "repetition": ("", "y = add_n([x] * 2000000000);", "steps"),
    "loops": ("", "a = [0] * 5000; b = [for i in a yield [for j in a yield j]]; y = x;", "steps"),
    "shared arrays": ("", doubling("[1.0]", "[a, a]"), "steps"),
    "strings": ("", doubling("'text'", "a + a"), "steps"),
    "deep arrays": ("", "a0 = 1; " + " ".join(f"a{n + 1} = [a{n}];" for n in range(99)), "nested"),
    "results": ("", "a = unstack(tile(x, repeats = [1, 1000000]), axis = 1);", "steps"),
    "copies": ("", "a = copy_n(x, times = 2000000000);", "steps"),
    "tensor": ("", "y = tile(x, repeats = [100000, 100000]);", "items"),
    "constant": ("", "y = constant(shape = [100000, 100000], value = [0.0]);", "items"),
    "constants": (
        "",
        "a = [for i in [0] * 9 yield constant(shape = [99999999], value = [0]) ];",
        "items",
    ),
    "rank": ("", "y = reshape(x, shape = [1] * 20 + [4]);", "rank"),
    "name": ("", "a" * 5000 + " = x;", "name"),
    "tokens": ("", "y = x" + "+x" * limits.TOKENS + ";", "tokens"),
    "text": ("", "#" * limits.TEXT_BYTES, "16 MiB"),
}


@pytest.mark.parametrize("case", CASES)
def test_texts_past_a_limit(tmp_path, case):
    head, body, word = CASES[case]
    assert word in refusal(model(tmp_path, body, head=head))


def test_a_tensor_file_is_measured_before_it_is_read(tmp_path):
    with open(tmp_path / "w.dat", "wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    assert "512 MiB" in refusal(model(tmp_path, "y = variable(shape = [1], label = 'w');"))


def test_archives_past_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 4 << 20)
    monkeypatch.setattr(limits, "ARCHIVE_MEMBERS", 100)
    assert "unpacked" in refusal(save(tmp_path, {"m.tgz": gzip.compress(bytes(5 << 20))}) / "m.tgz")
    empty = tarfile.TarInfo("a").tobuf()
    assert "members" in refusal(save(tmp_path, {"m.tar": empty * 101}) / "m.tar")
    for count, size, word in [(101, 0, "members"), (5, 1 << 20, "unpacked")]:
        with zipfile.ZipFile(tmp_path / "m.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for index in range(count):
                archive.writestr(str(index), bytes(size))
        assert word in refusal(tmp_path / "m.zip")


@pytest.mark.slow
@pytest.mark.parametrize("statement", ["t{1} = relu(t{0}) + x;", "t{1} = t{0};"])
def test_ten_times_the_graph_takes_ten_times_as_many_calls(tmp_path, statement):
    def calls(count):
        body = "\n".join(statement.format(n, n + 1) for n in range(count))
        save(tmp_path, {"graph.nnef": document(f"t0 = x; {body} y = t{count};")})
        with cProfile.Profile() as profile:
            assert f"t{count}" in read(tmp_path).tensors
        return pstats.Stats(profile).total_calls

    calls(1)  # The first reading also builds the parser.
    assert calls(1000) < 11 * calls(100)
