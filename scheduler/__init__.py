"""The scheduler: the system models, their exact optima, and DDPG-EI."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
