"""Text to syntax tree, with an LALR grammar of NNEF 1.0.5."""

import re
import sys
from functools import cache, lru_cache
from typing import Any

import numpy as np
from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from nnef_fpga.flow.nnef.files import limits
from nnef_fpga.flow.nnef.syntax import tree as syntax
from nnef_fpga.flow.nnef.syntax.tree import Expression
from nnef_fpga.quant.errors import InputError

_NUMBER = r"(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?+"
_STRING = r"""(?:"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')"""
_TYPE = r"(?:scalar|integer|logical|string|\?)"

# NUMBERS takes a whole array as one token: scales by channel are most of a quantized model's text.
_GRAMMAR = rf"""
document: "version" NUMBER ";" extensions fragments graph
extensions: EXTENSION* -> sequence
fragments: fragment* -> sequence
fragment: "fragment" NAME [generic] "(" parameters ")" "->" "(" parameters ")" (body | no_body)
no_body: ";"
generic: GENERIC | "<" "?" "=" NAME ">"
parameters: _list{{parameter}}? -> sequence
parameter: NAME ":" type ["=" expression]
type: (NAME | ANY) (GENERIC | "<" ">")? -> named_type
    | "(" _list{{type}} ")" -> tuple_type
    | type "[" "]" -> array_type
graph: "graph" NAME "(" names ")" "->" "(" names ")" body
names: _list{{NAME}}? -> sequence
body: "{{" assignment* "}}" -> sequence
assignment: targets EQUALS expressions ";"
?targets: target | target ("," target)+ -> tuple
?target: NAME -> name | "[" _list{{target}} "]" -> array | "(" targets ")"

quantizations: quantization* -> sequence
quantization: STRING ":" invocation ";"

?expressions: expression | expression ("," expression)+ -> tuple
?expression: membership | membership "if" membership "else" expression -> choice
?membership: logic | membership IN logic -> binary
?logic: comparison | logic LOGIC comparison -> binary
?comparison: sum | comparison COMPARE sum -> binary
?sum: product | sum SIGN product -> binary
?product: unary | product TIMES unary -> binary
?unary: power | (SIGN | NOT) unary -> prefix
?power: postfix | power POWER exponent -> binary
?exponent: postfix | (SIGN | NOT) exponent -> prefix
?postfix: atom
    | postfix "[" expression "]" -> index
    | postfix "[" [expression] ":" [expression] "]" -> span
?atom: NAME -> name
    | NUMBER -> number
    | NUMBERS -> numbers
    | STRING -> string
    | "[" _list{{expression}}? "]" -> array
    | "[" "for" loops ["if" membership] "yield" expression "]" -> comprehension
    | "(" expressions ")"
    | invocation
loops: loop ("," loop)* -> sequence
loop: target IN logic -> sequence
invocation: NAME [GENERIC] "(" _list{{argument}}? ")"
argument: [NAME "="] expression
_list{{item}}: item ("," item)* ","?

EXTENSION.2: /extension\s(?:[^;#]|#[^\n]*+)*+;/
GENERIC.2: /<\s*+{_TYPE}\s*+>/
NUMBERS.2: /\[\s*+-?{_NUMBER}(?:\s*+,\s*+-?{_NUMBER})*+\s*+\]/
NUMBER: /{_NUMBER}/
STRING: /{_STRING}/
NAME: /i"[^"\n]*+"|[A-Za-z_][A-Za-z0-9_]*+/
ANY: "?"
EQUALS: "="
IN: "in"
LOGIC: "&&" | "||"
COMPARE: /[<>]=?|[=!]=/
SIGN: "+" | "-"
TIMES: "*" | "/"
NOT: "!"
POWER: "^"
%ignore /[\s\ufeff\x1a]++/
%ignore /#[^\n]*+/
"""

_TOKEN = re.compile(rf"#[^\n]*+|{_STRING}|[\"'][^\n]*+|[\w.]++|([(\[{{])|([)\]}}])|\S")
_WORDS = {"true": True, "false": False}
_EXPECTED = {"NAME": "a name", "NUMBER": "a number", "STRING": "a string", "$END": "the end"}


def single(value: float) -> float:
    """The nearest float32, which is what NNEF's literals denote."""
    with np.errstate(over="ignore"):
        return float(np.float32(value))


def _number(text: str) -> int | float:
    digits = text.lstrip("-")
    return int(text) if digits.isdigit() and len(digits) < 20 else single(float(text))


@lru_cache(maxsize=256)
def _short_literal(text: str) -> syntax.Literal:
    """A long graph repeats a few strides, sizes and paddings, which thus take memory once."""
    return _literal(text)


def _literal(text: str) -> syntax.Literal:
    if text.startswith("["):
        return syntax.Literal([_number(item.strip()) for item in text[1:-1].split(",")])
    return syntax.Literal(_number(text))


def _identifier(token: Token) -> str:
    """tract writes a name that NNEF does not allow as `i"name"`. Only our own start with `%`."""
    return sys.intern(re.sub("^%|^$", "_", token[2:-1]) if token.endswith('"') else str(token))


def _text(token: Token) -> str:
    return sys.intern(re.sub(r"""\\(["'\\])""", r"\1", token[1:-1]))


@v_args(inline=True)
class _Tree(Transformer[Token, Any]):
    """Builds the tree as the parser reduces, so that depth costs no recursion."""

    def sequence(self, *items: Any) -> Any:
        return items

    document = sequence

    def fragment(self, name: Token, *parts: Any) -> syntax.Fragment:
        generic, parameters, results, body = parts
        return syntax.Fragment(str(name), generic, parameters, results, body, name.line or 0)

    def no_body(self) -> None:
        return None

    def generic(self, token: Token) -> str | None:
        return str(token) if token.type == "NAME" else None

    def parameter(self, name: Token, type: str, default: Expression | None) -> syntax.Parameter:
        return syntax.Parameter(str(name), type, default)

    def named_type(self, name: Token, item: Token | None = None) -> str:
        return str(name)

    def tuple_type(self, *items: str) -> str:
        return f"({','.join(items)})"

    def array_type(self, item: str) -> str:
        return item if item.endswith("[]" * limits.NESTING) else f"{item}[]"

    def graph(self, name: Token, inputs: Any, outputs: Any, body: Any) -> syntax.GraphDefinition:
        inputs, outputs = (tuple(map(_identifier, names)) for names in (inputs, outputs))
        return syntax.GraphDefinition(_identifier(name), inputs, outputs, body, name.line or 0)

    def assignment(self, target: Expression, equals: Token, value: Expression) -> Any:
        return syntax.Assignment(target, value, equals.line or 0)

    def quantization(self, tensor: Token, quantizer: syntax.Invocation) -> syntax.Quantization:
        return syntax.Quantization(_text(tensor), quantizer, tensor.line or 0)

    def name(self, token: Token) -> Expression:
        return syntax.Literal(_WORDS[token]) if token in _WORDS else syntax.Name(_identifier(token))

    def number(self, token: Token) -> Expression:
        return (_short_literal if len(token) < 40 else _literal)(str(token))

    numbers = number

    def string(self, token: Token) -> Expression:
        return syntax.Literal(_text(token))

    def array(self, *items: Expression) -> Expression:
        return syntax.Items(list, items)

    def binary(self, left: Expression, symbol: Token, right: Expression) -> Expression:
        return syntax.Operator(str(symbol), (left, right))

    def prefix(self, symbol: Token, operand: Expression) -> Expression:
        return syntax.Operator(str(symbol), (operand,))

    def choice(self, *parts: Expression) -> Expression:
        return syntax.Choice(*parts)

    def index(self, *parts: Expression) -> Expression:
        return syntax.Index(*parts)

    def span(self, *parts: Expression) -> Expression:
        return syntax.Span(*parts)

    def comprehension(self, loops: Any, condition: Any, item: Expression) -> Expression:
        pairs = tuple((target, items) for target, _, items in loops)
        return syntax.Comprehension(pairs, condition, item)

    def invocation(self, name: Token, generic: Token | None, *arguments: Any) -> Expression:
        item = sys.intern(generic[1:-1].strip()) if generic else None
        return syntax.Invocation(sys.intern(str(name)), item, arguments)

    def argument(self, name: Token | None, value: Expression) -> Any:
        return (sys.intern(str(name)) if name else None), value

    def tuple(self, *items: Expression) -> Expression:
        return syntax.Items(tuple, items)


@cache
def _parser() -> Lark:
    starts = ["document", "fragments", "quantizations"]
    return Lark(_GRAMMAR, parser="lalr", start=starts, transformer=_Tree())


def _count_tokens(file: str, text: str) -> int:
    """Holds the text to the limits in one pass that is much faster than parsing."""
    count = depth = 0
    for count, match in enumerate(_TOKEN.finditer(text), 1):
        if count > limits.TOKENS:
            raise InputError(f"{file}: is longer than the limit of {limits.TOKENS:,} tokens.")
        if match.lastindex:
            depth += 1 if match.lastindex == 1 else -1
            if depth > limits.NESTING:
                line = text.count("\n", 0, match.start()) + 1
                raise InputError(
                    f"{file}:{line}: brackets are nested deeper than the limit of {limits.NESTING}."
                )
    return count


def _syntax_error(file: str, text: str, error: UnexpectedInput) -> InputError:
    expected: set[str] = set()
    if isinstance(error, UnexpectedToken):
        found = "the end of the file" if error.token.type == "$END" else repr(error.token[:40])
        expected = error.accepts or error.expected
    else:
        found = repr(text[error.pos_in_stream or 0])
    patterns = {terminal.name: terminal.pattern for terminal in _parser().terminals}
    words = {
        _EXPECTED.get(name) or repr(patterns[name].value)
        for name in expected
        if name in _EXPECTED or (name in patterns and patterns[name].type == "str")
    }
    if len(words) > 3:  # After an operand, any operator may follow: name what would end it.
        words &= {"';'", "','", "')'", "']'", "'}'", "a name"}
    hint = f" Expected {' or '.join(sorted(words))}." if words else ""
    return InputError(f"{file}:{max(error.line, 1)}: syntax error at {found}.{hint}")


def _parse(file: str, text: str, start: str) -> Any:
    try:
        return _parser().parse(text, start=start)
    except UnexpectedInput as error:
        raise _syntax_error(file, text, error) from None


def parse_document(file: str, text: str) -> syntax.Document:
    tokens = _count_tokens(file, text)
    version, extensions, fragments, graph = _parse(file, text, "document")
    if version.partition(".")[0] != "1":
        raise InputError(f"{file}:{version.line}: this is NNEF {version}, and only 1.0 is read.")
    words = (re.findall(r"\w+", re.sub("#.*", "", extension))[1:] for extension in extensions)
    return syntax.Document(tuple(map(tuple, words)), fragments, graph, tokens)


def parse_fragments(file: str, text: str) -> dict[str, syntax.Fragment]:
    return {fragment.name: fragment for fragment in _parse(file, text, "fragments")}


def parse_quantizations(file: str, text: str) -> tuple[syntax.Quantization, ...]:
    _count_tokens(file, text)
    return tuple(_parse(file, text, "quantizations"))
