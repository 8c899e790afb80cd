"""PSI/J finds its plug-ins in a directory of this name, anywhere on `sys.path`."""

from packaging.version import Version
from psij.descriptor import Descriptor

# PSI/J loads the module by its file, so this must be its real place and not a fixed name.
_MODULE, _VERSION = "ccs.executors.psij_executor", Version("0.1.0")

__PSI_J_EXECUTORS__ = [Descriptor(name="ccs", version=_VERSION, cls=f"{_MODULE}.CcsJobExecutor")]
__PSI_J_LAUNCHERS__ = [Descriptor(name="ccs", version=_VERSION, cls=f"{_MODULE}.CcsLauncher")]
