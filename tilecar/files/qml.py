"""Builds QGIS layer styles. All text goes through the XML writer, so users' names stay text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

Colour = tuple[int, int, int, int]
CLEAR: Colour = (0, 0, 0, 0)


def _options(parent: Element, values: Mapping[str, object]) -> None:
    group = SubElement(parent, "Option", type="Map")
    for name, value in values.items():
        text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
        SubElement(group, "Option", type="QString", name=name, value=text)


def _symbol(kind: str, layer_class: str, **values: object) -> Element:
    symbol = Element("symbol", type=kind, name="", alpha="1")
    _options(SubElement(symbol, "layer", {"class": layer_class, "enabled": "1"}), values)
    return symbol


def fill(
    colour: Colour, outline: Colour, width_mm: float = 0.3, *, hatch: str = "solid", line: str = "solid"
) -> Element:
    """Return a symbol for polygons."""
    return _symbol(
        "fill", "SimpleFill", color=colour, style=hatch, outline_color=outline, outline_width=width_mm,
        outline_style=line, joinstyle="miter",
    )  # fmt: skip


def stroke(colour: Colour, width_mm: float, *, line: str = "solid") -> Element:
    """Return a symbol for lines."""
    return _symbol("line", "SimpleLine", line_color=colour, line_width=width_mm, line_style=line, capstyle="flat")


def dot(colour: Colour, size_mm: float, outline: Colour = CLEAR) -> Element:
    """Return a symbol for points."""
    style = "no" if outline == CLEAR else "solid"
    return _symbol(
        "marker",
        "SimpleMarker",
        name="circle",
        color=colour,
        size=size_mm,
        outline_color=outline,
        outline_style=style,
    )


def at_centre(marker: Element) -> Element:
    """Return a symbol that draws a polygon as a marker."""
    symbol = _symbol("fill", "CentroidFill", point_on_surface=0)
    symbol[0].append(marker)
    return symbol


@dataclass(frozen=True)
class Rule:
    """One entry of a legend."""

    label: str
    symbol: Element
    where: str = ""
    """A QGIS expression."""
    scales: tuple[int, int] = (0, 0)
    """The least and greatest scale denominators at which it is drawn. Zero sets no limit."""


def style(rules: Sequence[Rule], checkboxes: Sequence[str] = ()) -> str:
    """Return a QML document. `checkboxes` names the yes-or-no fields that users are to edit."""
    root = Element("qgis", version="3.22.0", styleCategories="Symbology|Fields|Forms")
    renderer = SubElement(root, "renderer-v2", type="RuleRenderer")
    listed, symbols = SubElement(renderer, "rules", key="root"), SubElement(renderer, "symbols")
    for number, rule in enumerate(rules):
        scales = dict(zip(("scalemindenom", "scalemaxdenom"), map(str, rule.scales), strict=True))
        SubElement(
            listed,
            "rule",
            scales,
            key=f"rule{number}",
            symbol=str(number),
            label=rule.label,
            filter=rule.where,
        )
        rule.symbol.set("name", str(number))
        for inner in rule.symbol[0].findall("symbol"):
            inner.set("name", f"@{number}@0")
        symbols.append(rule.symbol)
    fields, defaults = SubElement(root, "fieldConfiguration"), SubElement(root, "defaults")
    for name in checkboxes:
        SubElement(SubElement(SubElement(fields, "field", name=name), "editWidget", type="CheckBox"), "config")
        SubElement(defaults, "default", field=name, expression="false")
    return "<!DOCTYPE qgis>" + tostring(root, encoding="unicode")
