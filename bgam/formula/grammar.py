"""formulae's operator grammar, loaded without the rest of that package.

``import formulae`` also brings in SciPy's interpolation and optimisation, which takes longer than
all of bgam. Its parser needs neither, so that module is loaded as part of an empty package of
another name. An ordinary ``import formulae``, as by Bambi, is unaffected.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING

__all__ = ["Binary", "Parser", "Unary"]

if TYPE_CHECKING:
    from formulae.expr import Binary, Unary
    from formulae.parser import Parser
else:
    _package = ModuleSpec("_bgam_formulae", None)
    _package.submodule_search_locations = find_spec("formulae").submodule_search_locations
    sys.modules[_package.name] = module_from_spec(_package)
    _parser = import_module(f"{_package.name}.parser")
    Binary, Parser, Unary = _parser.Binary, _parser.Parser, _parser.Unary
