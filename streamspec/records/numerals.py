"""Every way in which a written number can be read."""

import re

MARKS = (".", ",")
_SPACERS = "'\u2019 \u00a0\u202f"
_SIGNS = str.maketrans("\u2212\uff0d\uff0e", "--.")  # the true minus, and full-width forms
_BY_MARK = {
    mark: (
        re.compile(
            rf"[-+]?(?=[{mark}]?\d)(\d*|[1-9]\d?\d?([{other}{_SPACERS}])\d{{3}}(\2\d{{3}})*)"
            rf"([{mark}]\d*)?([eE][-+]?\d+)?"
        ),
        str.maketrans(mark, ".", other + _SPACERS),
    )
    for mark, other in (MARKS, MARKS[::-1])
}


def readings(text: str) -> dict[str, float]:
    """By each decimal mark that fits. The other one may group thousands.

    >>> readings("1.234"), readings("1.234,5"), readings("0.125"), readings("1,2,3")
    ({'.': 1.234, ',': 1234.0}, {',': 1234.5}, {'.': 0.125}, {})
    """
    text = text.strip().translate(_SIGNS)
    return {
        mark: float(text.translate(plain))
        for mark, (pattern, plain) in _BY_MARK.items()
        if pattern.fullmatch(text)
    }
