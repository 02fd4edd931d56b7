"""PyTorch in: a callable is traced, translated to terms, cut into regions, and compared with them.

Importing this package imports PyTorch.
"""

from cotensor.importers.pytorch.importing import Imported, import_callable

__all__ = ["Imported", "import_callable"]
