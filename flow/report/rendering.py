"""The templates' environment. All text is escaped, so a tensor's name stays text."""

import jinja2
from markupsafe import Markup

from nnef_fpga.flow.figures import number, size
from nnef_fpga.flow.folder.summary import describe_fold

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("nnef_fpga.flow.report"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_ENVIRONMENT.filters.update(number=number, size=size, fold=describe_fold)


def render(template: str, **values: object) -> Markup:
    return Markup(_ENVIRONMENT.get_template(template).render(values) + "\n")
