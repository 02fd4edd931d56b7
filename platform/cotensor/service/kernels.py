"""Takes in an outsider's foreign kernel."""

from cotensor.service.messages import NewKernel
from cotensor_world.campaign_file.document import entry_of
from cotensor_world.campaign_file.kernel import MAX_KERNELS, read_kernel, require_foreign
from cotensor_world.contract import Contract
from cotensor_world.errors import CotensorError, InputError
from cotensor_world.foreign import SOURCE, Foreign
from cotensor_world.targets import TARGETS

EVERY_LANGUAGE = frozenset(target.language for target in TARGETS.values())
SHARED_LANGUAGES = frozenset({"CUDA"})
"""C would run as native code in a worker's process, so it is for one's own machine only."""


def require_welcome(contract: Contract, languages: frozenset[str]) -> None:
    """`languages` are those whose foreign kernels may run here."""
    language = TARGETS[contract.target].language
    if contract.policy.foreign and language and language not in languages:
        if language in SHARED_LANGUAGES:
            cause, remedy = "this server takes no foreign kernels", "Ask whoever runs it for cotensor serve --foreign"
        else:
            cause, remedy = f"foreign {language} is for local use only", "Run it with no server and no broker"
        raise InputError(cause, remedy, code="forbidden", key=("policy",))


def kernel_of(request: NewKernel, contract: Contract, languages: frozenset[str]) -> Foreign:
    require_foreign(contract)
    require_welcome(contract, languages)
    if contract.kernels and SOURCE in contract.space:
        raise CotensorError(f"this campaign is for {contract.kernels[0].name} alone", "Create another")
    kernel = read_kernel(entry_of(request.model_dump(exclude={"rationale"}), None, ()), contract)
    if kernel in contract.kernels:
        cause = f"this is kernel {kernel.name}, which the space has already"
        raise CotensorError(cause, "Read its candidates, or change it", code="repeated")
    if len(contract.kernels) >= MAX_KERNELS:
        raise InputError(f"the space has {MAX_KERNELS} foreign kernels", "Create another campaign", code="limit")
    return kernel
