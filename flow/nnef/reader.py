"""Reads a model: expands its graph statement by statement, and gives tensors names and formats."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from os import PathLike
from pathlib import Path

from nnef_fpga.flow.nnef import names, ties, unrolling
from nnef_fpga.flow.nnef.files import limits
from nnef_fpga.flow.nnef.files.source import GRAPH, QUANT, Source, open_source
from nnef_fpga.flow.nnef.meaning import quantizers, standard, tract
from nnef_fpga.flow.nnef.meaning.builder import COPY, Builder
from nnef_fpga.flow.nnef.meaning.call import Call
from nnef_fpga.flow.nnef.meaning.evaluator import Evaluator
from nnef_fpga.flow.nnef.meaning.values import Budget, Draft, Fault, Value
from nnef_fpga.flow.nnef.syntax import tree as syntax
from nnef_fpga.flow.nnef.syntax.parser import parse_document, parse_quantizations
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.graph import Graph, Position, Update

_FRAMES_PER_EXPRESSION = 6


def read(path: str | PathLike[str], *, data: bool = True) -> Graph:
    """The model in a folder, at a `graph.nnef`, or in a tar, gzipped tar or zip archive.

    Without `data`, variables hold None and no `.dat` file needs to be there.
    """
    with open_source(Path(path)) as source:
        return _Reader(source, data).read()


def model_files(path: str | PathLike[str]) -> dict[str, bytes]:
    """The files that the model uses, by their names in a plain folder that reads the same.

    It does not check the tensor files: `read` does.
    """
    with open_source(Path(path)) as source:
        reader = _Reader(source, data=False)
        reader.read()
        files = {name: text.encode() for name in (GRAPH, QUANT) if (text := source.text(name))}
        return files | {name: source.read(name) or b"" for name in reader.tensor_files()}


def read_files(files: Mapping[str, bytes]) -> Graph:
    """The model that a folder of these files would hold."""
    return _Reader(_InMemory(files), data=True).read()


class _InMemory(Source):
    def __init__(self, files: Mapping[str, bytes]) -> None:
        super().__init__(Path("model"))
        self._files = files

    def read(self, name: str, limit: int = limits.FILE_BYTES) -> bytes | None:
        return self._files.get(name)


@contextmanager
def _room_to_recurse() -> Iterator[None]:
    """Lets our own limits, not the interpreter's, decide how deep a model may be."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(before + _FRAMES_PER_EXPRESSION * limits.EXPRESSION_DEPTH)
    try:
        yield
    finally:
        sys.setrecursionlimit(before)


def _suggestion(name: str, known: Iterable[str]) -> str:
    close = get_close_matches(name[:80], [each for each in known if len(each) < 80][:2000], 1)
    return f" Did you mean {close[0]}?" if close else ""


def _formats_by_tensor(entries: Iterable[syntax.Quantization]) -> dict[str, syntax.Quantization]:
    found: dict[str, syntax.Quantization] = {}
    for entry in entries:
        if found.setdefault(entry.tensor, entry) is not entry:
            raise InputError(
                f"{QUANT}:{entry.line}: {entry.tensor} already has a format, "
                f"on line {found[entry.tensor].line}. Remove one."
            )
    return found


def _fragments_by_name(fragments: Iterable[syntax.Fragment]) -> dict[str, syntax.Fragment]:
    found: dict[str, syntax.Fragment] = {}
    for fragment in fragments:
        place = f"{GRAPH}:{fragment.line}: the fragment {fragment.name}"
        if found.setdefault(fragment.name, fragment) is not fragment:
            raise InputError(f"{place} is defined twice. Remove one.")
        if len({parameter.name for parameter in fragment.parameters}) < len(fragment.parameters):
            raise InputError(f"{place} has two parameters of one name.")
    return found


class _Reader:
    def __init__(self, source: Source, data: bool) -> None:
        text = source.text(GRAPH)
        if text is None:
            raise InputError(
                f"{source.path}: has no {GRAPH}. Pass the folder that holds that file."
            )
        text, formats_text, self._in_cells = unrolling.rolled(text, source.text(QUANT) or "")
        document = parse_document(GRAPH, text)
        self._text = text
        self._graph = replace(document.graph, body=())
        self._statements = deque(document.graph.body)  # Each is freed once it is expanded.
        self._outputs = set(document.graph.outputs)
        self._formats = _formats_by_tensor(parse_quantizations(QUANT, formats_text))
        self._fragments = _fragments_by_name(document.fragments)
        budget = Budget(document.tokens + formats_text.count(","))
        self._builder = Builder(source, budget, data=data, tract=tract.wrote(document))
        self._evaluator = Evaluator(self._builder, self._fragments, tract.symbols(document))
        self._scope: dict[str, Value] = {}

    def read(self) -> Graph:
        graph = self._graph
        with _room_to_recurse():
            while self._statements:
                statement = self._statements.popleft()
                with self._at(Position(GRAPH, statement.line)):
                    self._assign(statement)
        for name, entry in self._formats.items():
            if name not in self._scope:
                raise InputError(
                    f"{QUANT}:{entry.line}: the graph has no tensor {name}."
                    + (_suggestion(name, self._scope) or " Remove its format.")
                )
        with self._at(Position(GRAPH, graph.line)):
            self._check_interface()
            quantizers.carry_across_casts(self._builder)
        for draft in self._builder.drafts:
            draft.name = f"%{draft.name}" if draft.name in self._in_cells else draft.name
        finished = self._builder.finish(graph.name, graph.inputs, graph.outputs)
        return ties.folded(names.restore(finished, self._text))

    def tensor_files(self) -> list[str]:
        return [draft.file for draft in self._builder.drafts if draft.file]

    @contextmanager
    def _at(self, position: Position, subject: str = "") -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            raise InputError(f"{position}: {subject}{fault}{self._evaluator.within}.") from None

    def _assign(self, statement: syntax.Assignment) -> None:
        builder = self._builder
        builder.position, builder.spelling = Position(GRAPH, statement.line), "copy"
        first = len(builder.drafts)
        value = self._evaluator.evaluate(statement.value, self._scope)
        name = ""
        for name, part in self._evaluator.unpack(statement.target, value):
            if len(name) > limits.NAME_CHARACTERS:
                raise Fault(f"a name is longer than the limit of {limits.NAME_CHARACTERS:,}")
            if name in self._scope:
                raise Fault(f"{name} is assigned twice")
            # A literal stays one while it can, since it may yet serve as an attribute.
            if isinstance(part, Draft) or name in self._formats or name in self._outputs:
                part = self._name(builder.tensor(part), name)
            self._scope[name] = part
        for index, draft in enumerate(builder.drafts[first:], 1):
            draft.name = draft.name or f"%{name}.{index}"

    def _name(self, draft: Draft, name: str) -> Draft:
        entry = self._formats.get(name)
        if draft.name:
            draft = self._builder.cast(draft)
        elif entry and draft.format is not None and draft.operation is not None:
            draft = self._builder.emit(COPY, [draft], draft.shape)  # It is rounded twice.
        if entry:
            with self._at(Position(QUANT, entry.line), f"the format of {name}: "):
                draft = self._quantized(draft, entry.quantizer)
        draft.name = name
        return draft

    def _quantized(self, draft: Draft, quantizer: syntax.Invocation) -> Draft:
        """Gives `draft` a format, or applies a quantizer that is one of the model's fragments."""
        builder, name = self._builder, quantizer.name
        if name in quantizers.QUANTIZERS:
            given = [(key, self._evaluator.evaluate(x, {})) for key, x in quantizer.arguments]
            arguments = self._evaluator.bind(standard.fragments()[name], [("x", draft), *given])
            draft.format = quantizers.format_of(Call(builder, name, None, arguments))
            return draft
        if name not in self._fragments:
            raise Fault(f"{name} is no fragment, nor one of {', '.join(quantizers.STANDARD)}")
        arguments_with_tensor = ((None, syntax.Name("%")), *quantizer.arguments)
        result = self._evaluator.evaluate(
            replace(quantizer, arguments=arguments_with_tensor), {"%": draft}
        )
        if not isinstance(result, Draft):
            raise Fault(f"{name} must return one tensor")
        if result.operation == COPY and result.inputs == (draft,) and result is builder.drafts[-1]:
            draft.format = builder.drafts.pop().format  # It only wraps a standard quantizer.
            return draft
        if draft.operation is None and not draft.constant:
            raise Fault(
                f"an input's quantizer must come to one of {', '.join(quantizers.STANDARD)}"
            )
        return result

    def _check_interface(self) -> None:
        graph, drafts = self._graph, self._builder.drafts
        externals = {d.name: d for d in drafts if d.operation is None and not d.constant}
        for kind, port in (("input", graph.inputs), ("output", graph.outputs)):
            if not port:
                raise Fault(f"the graph has no {kind}")
            if len(set(port)) != len(port):
                raise Fault(f"the graph lists an {kind} twice")
        for name in graph.inputs:
            if externals.pop(name, None) is None:
                raise Fault(f"the input {name} is not made by `external`")
        for name, draft in externals.items():
            raise InputError(f"{draft.position}: {name} is external, but no input of the graph.")
        for name in graph.outputs:
            if name not in self._scope:
                raise Fault(f"the output {name} is never assigned")
        updated = set()
        for draft in drafts:
            if isinstance(draft.operation, Update):
                if draft.inputs[0] in updated:
                    raise InputError(f"{draft.position}: {draft.inputs[0].name} is updated twice.")
                updated.add(draft.inputs[0])
