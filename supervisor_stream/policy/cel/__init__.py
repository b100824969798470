"""The expression language: CEL with one decimal number type, compiled to closures.

`parser` turns source into `syntax.Node`s, and `compiler` checks those and builds closures from `access`,
`operators` and `calls`. Two things must stay true of every closure: it fails with `ExpressionError`
rather than guess, and work that grows with the data is paid for through `Scope.spend`.
"""

from supervisor_stream.policy.cel.display import to_json
from supervisor_stream.policy.cel.expression import Expression, Template, compile_expression, compile_template
from supervisor_stream.policy.cel.syntax import CompileError
from supervisor_stream.policy.cel.values import equal, type_name

__all__ = [
    "CompileError",
    "Expression",
    "Template",
    "compile_expression",
    "compile_template",
    "equal",
    "to_json",
    "type_name",
]
