"""Any text as LaTeX that prints it, and that pdfLaTeX compiles with no package."""

import re
import unicodedata

from tokwm_jax.analysis.tables import printable

_MATHEMATICS = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi "
    "chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega pm leq geq approx infty"
)
_COMMANDS = {
    **{char: "\\" + char for char in "&%$#_{}"},
    **{
        char: f"$\\{name}$"
        for char, name in zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ±≤≥≈∞", _MATHEMATICS.split(), strict=True)
    },
    "\N{MINUS SIGN}": "$-$",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # after \\ it would open an argument
    "*": "{*}",
}
_KNOWN = "ßæÆøØœŒłŁ°µ×·–—‘’“”…→"  # noqa: RUF001


def _character(char: str) -> str:
    if char in _COMMANDS:
        return _COMMANDS[char]
    parts = unicodedata.normalize("NFD", char)
    latin = parts[0].isascii() and ord(char) < 0x180 and "\N{COMBINING OGONEK}" not in parts
    if latin or char in _KNOWN:
        return char
    for tag, command in {"<super>": "textsuperscript", "<sub>": "textsubscript"}.items():
        if unicodedata.decomposition(char).startswith(tag):
            return f"\\{command}{{{escaped(unicodedata.normalize('NFKC', char))}}}"
    # LuaLaTeX and XeLaTeX take any character. pdfLaTeX would stop, so it gets the character's number.
    return rf"\ifdefined\Umathchar{{}}{char}\else{{[U+{ord(char):04X}]}}\fi{{}}"


def escaped(text: str) -> str:
    plain = "".join(map(_character, unicodedata.normalize("NFC", printable(text))))
    return re.sub("-(?=-)", "-{}", plain)  # two hyphens would become a dash
