"""The running service."""

from contextlib import AbstractContextManager

from cotensor.campaigns import Campaigns
from cotensor.service.access import AccessRole, Principal
from cotensor.service.conductor import Conductor
from cotensor.service.histories import Histories
from cotensor.service.lanes import Lanes
from cotensor.service.session import Session
from cotensor_store.tokens import Tokens


class Service:
    def __init__(self, campaigns: Campaigns) -> None:
        self.campaigns, self.tokens = campaigns, Tokens(campaigns.database)
        self._histories, self._conductor = Histories(campaigns.reader), Conductor(campaigns)
        self._lanes = Lanes()

    def conducting(self) -> AbstractContextManager[None]:
        """While this lasts, the ledger's served campaigns run here. Afterwards any server can take them up."""
        return self._conductor.running()

    def authenticate(self, secret: str) -> Principal | None:
        row = self.tokens.find(secret)
        return Principal(row.user, frozenset(map(AccessRole, row.roles.split()))) if row else None

    def session(self, principal: Principal) -> Session:
        return Session(self.campaigns, self._histories, self._conductor, self._lanes, principal)

    def local(self) -> Session:
        """For whoever runs this process, and so can write the ledger anyway."""
        return self.session(Principal(self.campaigns.user, frozenset(AccessRole), operator=True))
