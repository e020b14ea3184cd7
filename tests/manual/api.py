"""The public API: its names, and the reference page that is rendered from their numpydoc docstrings."""

import inspect
import re
import textwrap
from functools import cache, cached_property
from importlib import import_module

from docstring_parser import DocstringStyle, parse

from tests.manual.pages import PAGES

# The public names of each public module. None stands for its whole `__all__`.
PUBLIC_NAMES = {
    "cleverly": None,
    "cleverly.learners": "CellMeans Constant GAM GLM Lasso MARS SuperLearner default_library lasso_path",
    "cleverly.interventions": "DynamicRegimen Incremental JointPolicy ModifiedPolicy Piece Piecewise Randomizer "
    "RiskRatioTilt Scale Shift Stochastic Support each_node",
    "cleverly.point": "GComputation IPW Predictions TMLE TMLEResult",
    "cleverly.collaborative": "CTMLE CTMLEResult PropensityArrays Selection SupportVerdict logistic_plugin "
    "per_arm_parametric_support uncorrected",
    "cleverly.longitudinal": "Convergence DynamicRegimen IPSI Incremental IncrementalResult LTMLE LongitudinalData "
    "LongitudinalResult MSM MSMResult Repeated SDR SequentialGComputation SequentialIPW constant_node_parameters "
    "each_node",
    "cleverly.inference": "Band Contrast Estimate Estimates EstimatorResult Interval",
    "cleverly.diagnostics": "Diagnostics Report",
    "cleverly.availability": None,
    "cleverly.datasets": None,
    "cleverly.sensitivity": "EValue OmittedVariableBound Refutation TippingPoint e_value",
    "cleverly.evidence": None,
}
# Classes that users receive and do not construct.
RETURNED_CLASSES = re.compile(
    r"\w*Result|Band|Estimates?|Interval|Availability|Methods|Selection|Convergence|LongitudinalData"
    r"|EValue|OmittedVariableBound|Refutation|TippingPoint|Diagnostics|Report|Sensitivity"
)
# Fields that the harness fills in, which are not part of a declaration.
INTERNAL_FIELDS = {
    "Study": "name file aim sources replication_override",
    "Cell": "table family count failure_budget reporting",
}
# Internal members whose names the manual uses for something else.
INTERNAL_MEMBERS = re.compile(
    r"(C?TMLE|IPW|GComputation)\.estimate|Piece\.apply|Cell\.\w+|Study\.cells|\w+\.(about|pair)"
)


def iter_public_names():
    """Yield (module name, name, object) in the order of the reference."""
    for module_name, names in PUBLIC_NAMES.items():
        module = import_module(module_name)
        for name in sorted(names.split() if names else module.__all__, key=str.lower):
            yield module_name, name, getattr(module, name)


def is_called_by_users(name, value):
    if inspect.isclass(value) and issubclass(value, Exception):
        return False
    return callable(value) and not (RETURNED_CLASSES.fullmatch(name) and "evidence" not in value.__module__)


@cache
def find_documented_members():
    """Return the identifiers that the manual shows as an attribute, or at the start of a code span."""
    text = " ".join(path.read_text("utf-8") for page, path in PAGES.items() if page not in ("api", "architecture"))
    return set(re.findall(r"[.`]([a-z_]\w*)", text))


def get_public_members(cls):
    """Return the methods and properties that the package defines and the manual mentions."""
    members = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("cleverly."):
            members |= {
                name: getattr(cls, name)
                for name, member in vars(base).items()
                if name in find_documented_members() and not name.startswith("_")
                if not INTERNAL_MEMBERS.fullmatch(f"{cls.__name__}.{name}")
                if inspect.isroutine(member) or isinstance(member, property | cached_property)
            }
    return dict(sorted(members.items()))


def get_parameters(name, function):
    hidden_names = {"self", *INTERNAL_FIELDS.get(name, "").split()}
    parameters = inspect.signature(function).parameters.values()
    return [p.replace(annotation=p.empty) for p in parameters if p.name not in hidden_names]


def parse_docstring(value):
    return parse(inspect.getdoc(value) or "", DocstringStyle.NUMPYDOC)


def render_reference():
    parts, anchors_by_id, current_module = [], {}, None
    for module_name, name, value in iter_public_names():
        if module_name != current_module:
            parts.append(f"## {(current_module := module_name)}")
        parts.append(f"### {module_name}.{name}")
        if id(value) in anchors_by_id:
            parts.append(f"See {anchors_by_id[id(value)]}.")
            continue
        anchors_by_id[id(value)] = f"[`{module_name}.{name}`](#{module_name.replace('.', '')}{name.lower()})"
        parts += render_docstring(name, value, is_called_by_users(name, value))
        inherited = {}
        for member_name, member in get_public_members(value).items() if inspect.isclass(value) else ():
            if (owner := anchors_by_id.setdefault(id(member), anchors_by_id[id(value)])) != anchors_by_id[id(value)]:
                inherited.setdefault(owner, []).append(f"`{member_name}`")
            else:
                parts += [f"#### {name}.{member_name}", *render_docstring(member_name, member, callable(member))]
        parts += [f"As for {owner}: {', '.join(names)}." for owner, names in inherited.items()]
    return "\n\n".join(parts)


def render_docstring(name, value, with_signature):
    docstring, parts = parse_docstring(value), []
    if with_signature:
        signature = re.sub(r"<[^<>]*>", "...", str(inspect.Signature(get_parameters(name, value))))
        lines = textwrap.fill(name + signature, 100, subsequent_indent="    ", break_on_hyphens=False)
        parts.append(textwrap.indent(lines, "    "))
    parts += [to_markdown(text) for text in (docstring.short_description, docstring.long_description) if text]
    sections = {}
    for item in docstring.meta:
        label = getattr(item, "arg_name", None) or getattr(item, "return_name", None)
        type_name = getattr(item, "type_name", None)
        heading = " ".join(
            filter(None, [label and f"`{label}`", type_name and f"({type_name})" if label else type_name])
        )
        text = ": ".join(filter(None, [heading, " ".join((item.description or "").split())]))
        sections.setdefault(item.args[0], []).append(f"- {to_markdown(text)}")
    titles = {"param": "Parameters", "attribute": "Attributes"}
    return parts + [f"{titles.get(key, key.title())}:\n\n" + "\n".join(items) for key, items in sections.items()]


def to_markdown(text):
    """Convert reST literals to code spans, and escape markup outside them."""
    spans = text.replace("``", "`").split("`")
    spans[::2] = [re.sub(r"([*\[\]])", r"\\\1", span).replace("<", "&lt;") for span in spans[::2]]
    return "`".join(spans)
