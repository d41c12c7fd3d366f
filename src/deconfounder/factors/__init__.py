"""Factor models. Each is frozen settings whose ``fit`` returns a frozen fit."""

import lazy_loader

# The names are in the stub beside this file. An analysis that fits no model then loads none.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
