"""Refusals are underlined once."""

import pytest

from bgam import BgamError
from bgam.formula.parser import parse_expression


@pytest.mark.parametrize("message", ["No such level.", "No such level as x^"])
def test_the_innermost_piece_is_underlined_whatever_the_message(message):
    outer = parse_expression("log(x)")
    with pytest.raises(BgamError) as caught, outer.blamed(), outer.args[0].blamed():
        raise BgamError(message)
    assert str(caught.value).splitlines() == [message, "    log(x)", "        ^"]
